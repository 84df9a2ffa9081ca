"""Several residual streams side by side. Each starts as a copy of the stack's input."""

from dataclasses import dataclass

from logitry.models.spec.weights import Linear, Norm, Tensor


@dataclass(frozen=True, kw_only=True)
class MixingNorm(Norm):
    """Reads the streams as one. With n the streams side by side, each through the RMS norm by itself:

    the mean over the streams of n * sigmoid(up(silu(down(n))))

    Before an op, it also says how much of the update each stream gains: 2 * sigmoid(shares(n)).
    """

    streams: int
    down: Linear
    up: Linear
    shares: Linear | None


@dataclass(frozen=True, kw_only=True)
class NgramTable:
    """Embeddings of the 2-grams, 3-grams and so on that end at a token, side by side, with as many heads for each.

    An n-gram's hash is the xor of each token times its multiplier. A head takes that modulo its size, and its rows
    follow those of the heads before it. Before the text's start, and from an earlier `boundary` back, every token
    counts as the boundary.
    """

    shards: tuple[Tensor, ...]  # the table's rows in order. Only the last may have fewer than the first
    multipliers: tuple[int, ...]  # the newest token's first
    sizes: tuple[int, ...]  # of each head
    boundary: int

    @property
    def rows(self) -> int:
        return sum(shard.shape[0] for shard in self.shards)

    @property
    def head_width(self) -> int:
        return self.shards[0].shape[1]

    @property
    def heads_per_order(self) -> int:
        return len(self.sizes) // (len(self.multipliers) - 1)


@dataclass(frozen=True, kw_only=True)
class NgramInput:
    """Reads every stream and updates each, so its block has no norms. With e the token's embeddings in `table`:

        agreement = key_norm(the stream's part of key(e)) . query_norm(stream) / sqrt(width)
        gated = value(e) * sigmoid(sign(agreement) * sqrt(|agreement|))
        the stream's update = gated + silu(convolve(value_norm(gated))), causally and channel by channel

    Its state is per token, in the KV store numbered `store`: value(e), and the number by which each stream's input to
    the convolution differs from that.
    """

    table: NgramTable
    key: Linear
    value: Linear
    key_norm: Norm  # these three are RMS norms with one epsilon, and a weight for each stream
    query_norm: Norm
    value_norm: Norm
    weight: Tensor  # [streams * width, ..., taps]
    dilation: int
    store: int

    @property
    def streams(self) -> int:
        return self.key.outputs // self.value.outputs

    @property
    def channels(self) -> int:
        return self.value.outputs + self.streams

    @property
    def taps(self) -> int:
        return self.weight.shape[-1]
