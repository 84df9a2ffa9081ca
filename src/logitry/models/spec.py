"""A model as data. A family's file builds these records, and a backend runs them, so neither knows the other.

A decoder is a list of blocks around one residual stream, and each block holds one op.
"""

import dataclasses
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeVar

import numpy as np

Part = TypeVar("Part")


@dataclass(frozen=True)
class Tensor:
    """Where a weight is stored: a named tensor, or the part of one that `at`, `rows` and `transposed` pick out."""

    name: str
    stored_shape: tuple[int, ...]
    views: tuple[int | range | Literal["transpose"], ...] = ()
    stored_type: str | None = None  # as GGUF names it; None in plain safetensors

    def at(self, index: int) -> "Tensor":
        return replace(self, views=(*self.views, index))

    def rows(self, start: int, stop: int, step: int = 1) -> "Tensor":
        return replace(self, views=(*self.views, range(start, stop, step)))

    def transposed(self) -> "Tensor":
        return replace(self, views=(*self.views, "transpose"))

    def within(self, stored: np.ndarray) -> np.ndarray:
        for view in self.views:
            if isinstance(view, range):
                stored = stored[view.start : view.stop : view.step]
            else:
                stored = stored.T if view == "transpose" else stored[view]
        return stored

    @property
    def shape(self) -> tuple[int, ...]:
        return self.within(np.broadcast_to(0, self.stored_shape)).shape if self.views else self.stored_shape


@dataclass(frozen=True)
class Linear:
    """(x @ weight.T + bias) * scale"""

    weight: Tensor  # [outputs, inputs]
    bias: Tensor | None = None
    scale: float = 1.0

    @property
    def outputs(self) -> int:
        return self.weight.shape[0]

    @property
    def inputs(self) -> int:
        return self.weight.shape[1]

    def rows(self, start: int, stop: int, step: int = 1) -> "Linear":
        """Some of the outputs, where a checkpoint keeps several projections in one tensor."""
        bias = self.bias and self.bias.rows(start, stop, step)
        return replace(self, weight=self.weight.rows(start, stop, step), bias=bias)

    def split(self, *sizes: int) -> list["Linear"]:
        return [self.rows(sum(sizes[:index]), sum(sizes[: index + 1])) for index in range(len(sizes))]


@dataclass(frozen=True)
class Embedding:
    """table[index] * scale"""

    table: Tensor  # [entries, width]
    scale: float = 1.0


@dataclass(frozen=True)
class Sinusoids:
    """Embeddings of positions that are computed: the sines of (position + offset) * frequencies, then the cosines."""

    frequencies: tuple[float, ...]
    offset: int = 0

    def table(self, positions: int) -> np.ndarray:
        angles = np.arange(self.offset, self.offset + positions)[:, None] * np.array(self.frequencies)
        return np.hstack([np.sin(angles), np.cos(angles)]).astype(np.float32)


@dataclass(frozen=True)
class RelativeBias:
    """A score gains weight[bucket, head]. `buckets` lists the key's position less the query's, from -reach to reach,
    and its ends also serve beyond.
    """

    weight: Tensor  # [buckets, heads]
    buckets: tuple[int, ...]

    @property
    def reach(self) -> int:
        return len(self.buckets) // 2


@dataclass(frozen=True)
class Norm:
    """x / sqrt(mean(x * x) + epsilon) * (offset + weight) + bias. A layer norm is `centred`: x first loses its mean."""

    weight: Tensor | None  # None stands for ones
    epsilon: float
    offset: float = 0.0
    bias: Tensor | None = None
    centred: bool = False


@dataclass(frozen=True)
class Rope:
    """With n frequencies, a head's pair (i, i + n) turns by position * frequencies[i] and is scaled by `magnitude`.

    A head's values from 2n on stay as they are. Then a whole query is scaled by `query_factors`.
    """

    frequencies: tuple[float, ...]
    magnitude: float = 1.0
    query_growth: float = 0.0
    growth_period: int = 1

    def angles(self, positions: int) -> np.ndarray:
        """[positions, n], multiplied in float32 as the models were trained."""
        return np.arange(positions, dtype=np.float32)[:, None] * np.array(self.frequencies, np.float32)

    def query_factors(self, positions: int) -> np.ndarray:
        return 1 + self.query_growth * np.log1p(np.arange(positions) // self.growth_period)


@dataclass(frozen=True)
class Activation:
    """f(x), or in a gated unit f(gate) * (up + shift), with the gate at most `limit` and up within ±`limit`.

    `silu` is x * sigmoid(slope * x), and `gelu` has the tanh approximation, which `exact_gelu` has not.
    """

    kind: Literal["silu", "gelu", "exact_gelu", "relu"]
    slope: float = 1.0
    limit: float = math.inf
    shift: float = 0.0


@dataclass(frozen=True, kw_only=True)
class Attention:
    """Causal attention. Its heads are projected, then normalised, then rotated.

    Its state is per token: the keys and values in the KV store numbered `store`. An op with no `key` and `value`
    writes none, and reads those of the earlier op that has the same `store`.

    With `over_source` it sees all of the request's source instead. In an encoder, that is its own input.
    """

    query: Linear
    key: Linear | None
    value: Linear | None
    output: Linear
    store: int
    heads: int
    kv_heads: int
    head_width: int
    scale: float  # of the scores
    sliding_window: int = 0  # a query sees this many positions, its own included; 0 is all of them
    rope: Rope | None = None
    # RMS norms with one epsilon, each over one head, or with `norm_across_heads` over the whole projection.
    query_norm: Norm | None = None
    key_norm: Norm | None = None
    value_norm: Norm | None = None
    norm_across_heads: bool = False
    softcap: float = 0.0  # a scaled score s becomes softcap * tanh(s / softcap); 0 is off
    sinks: Tensor | None = None  # [heads]: one more score in each softmax, whose value is zero
    gated: bool = False  # in `query`, each head is followed by a gate, whose sigmoid multiplies that head's output
    over_source: bool = False
    relative_bias: RelativeBias | None = None  # added to the scaled scores; not with shared keys, a softcap or sinks

    @property
    def token_state(self) -> int:
        """How many numbers it keeps for each token."""
        return 2 * self.kv_heads * self.head_width if self.key else 0

    @property
    def queries(self) -> list[Linear]:
        return self.query.split(*[self.head_width] * 2 * self.heads)[::2] if self.gated else [self.query]

    @property
    def gates(self) -> list[Linear]:
        return self.query.split(*[self.head_width] * 2 * self.heads)[1::2] if self.gated else []


@dataclass(frozen=True, kw_only=True)
class ShortConvolution:
    """output(output_gate(x) * convolve(input_gate(x) * value(x))), causally and channel by channel.

    Its state is per token: the convolution's input, in the KV store numbered `store`.
    """

    input_gate: Linear
    value: Linear
    output_gate: Linear
    output: Linear
    weight: Tensor  # [channels, ..., taps]
    bias: Tensor | None
    store: int

    @property
    def channels(self) -> int:
        return self.value.outputs

    @property
    def taps(self) -> int:
        return self.weight.shape[-1]


@dataclass(frozen=True, kw_only=True)
class GatedDelta:
    """A gated delta net. Queries, keys and values pass through a causal convolution and silu. Then a key head's query
    and key are scaled to the lengths 1 / sqrt(key_width) and 1, and each of its value heads, or members, takes a step:

        S *= exp(rate * softplus(decay + decay_bias))
        S += key * (sigmoid(strength) * (value - S' key))'
        the head's output = norm(S' query) * silu(gate)

    Its state is per row: each head's S, and the convolution's last inputs. A projection may be in equal pieces.
    """

    query: tuple[Linear, ...]
    key: tuple[Linear, ...]
    value: tuple[Linear, ...]
    gate: tuple[Linear, ...]
    strength: tuple[Linear, ...]  # one output for each value head
    decay: tuple[Linear, ...]  # likewise
    output: Linear
    convolution: Tensor  # [channels, ..., taps], over the queries, then the keys, then the values
    rates: Tensor  # [value heads]
    rates_are_logs: bool = True  # of minus the rates
    decay_bias: Tensor
    norm: Norm
    store: int  # its part of a state
    key_heads: int
    value_heads: int
    key_width: int
    value_width: int
    tiled: bool = False  # value heads take the key heads in turn, where otherwise a key head's members are adjacent

    @property
    def members(self) -> int:
        return self.value_heads // self.key_heads

    @property
    def key_head_of_values(self) -> list[int]:
        return [head % self.key_heads if self.tiled else head // self.members for head in range(self.value_heads)]

    @property
    def channels(self) -> int:
        return self.convolution.shape[0]

    @property
    def taps(self) -> int:
        return self.convolution.shape[-1]

    @property
    def row_state(self) -> int:
        """How many numbers it keeps for each row, always in float32."""
        return (self.taps - 1) * self.channels + self.value_heads * self.key_width * self.value_width

    def rates_from(self, stored: np.ndarray) -> np.ndarray:
        return -np.exp(stored) if self.rates_are_logs else stored


@dataclass(frozen=True, kw_only=True)
class Mlp:
    """down(activation(gate(x), up(x))), or with no gate down(activation(up(x)))"""

    gate: Linear | None = None
    up: Linear
    down: Linear
    activation: Activation


@dataclass(frozen=True, kw_only=True)
class Experts:
    """The sum of the `chosen` experts with the highest router logits, each weighted by the softmax of those logits.

    `by_sigmoid`, an expert's weight is the sigmoid of its logit, and they are ranked by that plus `choice_bias`.
    """

    router: Linear
    experts: tuple[Mlp, ...]  # of one shape and activation
    chosen: int
    renormalised: bool = True  # whether the weights of the chosen sum to one
    by_sigmoid: bool = False
    choice_bias: Tensor | None = None  # [experts]
    router_norm: Norm | None = None  # the router reads the stream through this, instead of the block's own norm
    expert_scales: Tensor | None = None  # [experts]: further factors of the weights
    scale: float = 1.0  # and one for all
    shared: Mlp | None = None  # one more expert, which every token takes with the weight sigmoid(shared_gate(x))
    shared_gate: Linear | None = None


@dataclass(frozen=True, kw_only=True)
class PerLayerInput:
    """down(activation(gate(x), own)), where `own` is this layer's own input for the token:

    norm(projection(the decoder's embedding of the token)) + its columns of `embedding`, from `first_column` on
    """

    gate: Linear
    down: Linear
    activation: Activation
    projection: Linear
    norm: Norm
    embedding: Embedding  # one table for all layers
    first_column: int


@dataclass(frozen=True)
class Parallel:
    """The sum of its branches' updates. Each reads the stream through its own norm, so its block has none before."""

    branches: tuple["Block", ...]


Op = Attention | ShortConvolution | GatedDelta | Mlp | Experts | PerLayerInput | Parallel


@dataclass(frozen=True)
class Block:
    """stream = (stream + after(op(before(stream)))) * rescale"""

    op: Op
    before: Norm | None = None
    after: Norm | None = None
    rescale: Tensor | None = None  # [1]
    keeps_norm: bool = False  # before(stream) also replaces the stream: a post-norm model's last block left it to do


@dataclass(frozen=True, kw_only=True)
class Stack:
    """The stream starts as a token's embedding plus its position's, through `first_norm`. It leaves through `norm`."""

    embedding: Embedding
    positions: Embedding | Sinusoids | None = None
    first_norm: Norm | None = None
    blocks: tuple[Block, ...]
    norm: Norm

    @property
    def width(self) -> int:
        return self.embedding.table.shape[1]

    @property
    def attentions(self) -> list[Attention]:
        return [block.op for block in self.blocks if isinstance(block.op, Attention)]

    @property
    def convolutions(self) -> list[ShortConvolution]:
        return [block.op for block in self.blocks if isinstance(block.op, ShortConvolution)]

    @property
    def deltas(self) -> list[GatedDelta]:
        return [block.op for block in self.blocks if isinstance(block.op, GatedDelta)]


@dataclass(frozen=True)
class Memory:
    """The keys and values of an encoder's output, for the decoder's attention over the source with this `store`.

    Its state is per source, in the source's own slots of the store that self-attention fills for other tokens.
    """

    key: Linear
    value: Linear
    store: int


@dataclass(frozen=True)
class Encoder:
    """It has the decoder's embedding. Its keys and values last for one block, so its attentions all name store 0."""

    stack: Stack
    memories: tuple[Memory, ...]


@dataclass(frozen=True, kw_only=True)
class Model:
    encoder: Encoder | None = None
    decoder: Stack
    head: Linear
    max_positions: int
    logit_softcap: float = 0.0  # as Attention.softcap, for a head with no bias
    absent_tokens: tuple[int, ...] = ()  # their logits are -inf; for a head with a bias

    @property
    def vocab_size(self) -> int:
        return self.head.outputs

    @property
    def is_tied(self) -> bool:
        return self.head.weight == self.decoder.embedding.table

    @property
    def parameters(self) -> int:
        return sum(math.prod(shape) for shape in stored_shapes(self).values())

    @property
    def token_state(self) -> int:
        stack = self.decoder
        return sum(op.token_state for op in stack.attentions) + sum(op.channels for op in stack.convolutions)

    @property
    def row_state(self) -> int:
        return sum(op.row_state for op in self.decoder.deltas)


def find_all(kind: type[Part], record: Any) -> Iterator[Part]:
    """The parts of this kind anywhere inside a record."""
    if isinstance(record, kind):
        yield record
    elif isinstance(record, tuple):
        for item in record:
            yield from find_all(kind, item)
    elif dataclasses.is_dataclass(record) and not isinstance(record, Tensor | Rope | Sinusoids):
        yield from find_all(kind, tuple(vars(record).values()))


def stored_shapes(model: Model) -> dict[str, tuple[int, ...]]:
    """The tensors that a checkpoint of the model must hold."""
    return {tensor.name: tensor.stored_shape for tensor in find_all(Tensor, model)}
