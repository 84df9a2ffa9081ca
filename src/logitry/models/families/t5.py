"""T5 and Flan-T5: RMS norms, no biases, unscaled scores, and a bias by distance in place of positions."""

import math
from dataclasses import replace

import numpy as np

from logitry.contract import checks
from logitry.models import parts
from logitry.models.config import Config
from logitry.models.spec import (
    DECODER,
    Attention,
    Block,
    Embedding,
    IntoCache,
    Linear,
    Logits,
    Mlp,
    Model,
    Norm,
    Op,
    RelativeBias,
    Stack,
    Tensor,
    Tokens,
)


def describe(config: Config) -> Model:
    config.assume(feed_forward_proj="relu", tie_word_embeddings=True)
    # Files from before transformers 5 say that the outputs are scaled by saying that the head is tied.
    return model(config, scales_outputs=config.get("scale_decoder_outputs", config.flag("tie_word_embeddings")))


def model(config: Config, scales_outputs: bool) -> Model:
    config.assume(d_kv=64, layer_norm_epsilon=1e-6, n_positions=512)
    config.assume(relative_attention_num_buckets=32, relative_attention_max_distance=128)
    config.ignore("initializer_factor", "dropout_rate", *parts.ENCODER_DECODER_KEYS)
    embedding = Embedding(Tensor("shared.weight", (config.size("vocab_size"), config.size("d_model"))))
    encoder_blocks, decoder_blocks, memories = [], [], []
    for layer in parts.layers(config, "num_layers"):
        path = f"encoder.block.{layer}.layer"
        attention = _attention(config, f"{path}.0.SelfAttention", store=0)
        attention = replace(attention, over_source=True, relative_bias=_relative_bias(config, "encoder"))
        encoder_blocks += _layer(config, path, attention, _mlp(config, f"{path}.1.DenseReluDense"))
    for layer in parts.layers(config, "num_decoder_layers" if config.get("num_decoder_layers") else "num_layers"):
        path = f"decoder.block.{layer}.layer"
        own = replace(
            _attention(config, f"{path}.0.SelfAttention", layer), relative_bias=_relative_bias(config, "decoder")
        )
        cross, memory = parts.cross_attention(_attention(config, f"{path}.1.EncDecAttention", layer))
        memories.append(memory)
        decoder_blocks += _layer(config, path, own, cross, _mlp(config, f"{path}.2.DenseReluDense"))

    def stack(name: str, blocks: list[Block], output: IntoCache | Logits) -> Stack:
        inputs, norm = Tokens(embedding, of_source=name == "encoder"), _norm(config, f"{name}.final_layer_norm")
        return Stack(name=name, inputs=inputs, blocks=tuple(blocks), norm=norm, output=output)

    head = Linear(embedding.table, scale=config.size("d_model") ** -0.5 if scales_outputs else 1.0)
    encoder = stack("encoder", encoder_blocks, IntoCache(DECODER, tuple(memories)))
    # Distances have no limit, so a longer context than it was trained with is there for the asking.
    max_positions = max(config.size("n_positions"), config.max_model_len or 0)
    return Model((encoder, stack(DECODER, decoder_blocks, Logits(head))), max_positions)


def _layer(config: Config, path: str, *ops: Op) -> list[Block]:
    return [Block(op, before=_norm(config, f"{path}.{index}.layer_norm")) for index, op in enumerate(ops)]


def _norm(config: Config, path: str) -> Norm:
    return Norm(Tensor(f"{path}.weight", (config.size("d_model"),)), config.positive("layer_norm_epsilon"))


def _attention(config: Config, path: str, store: int) -> Attention:
    width, heads, size = config.size("d_model"), config.size("num_heads"), config.size("d_kv")
    query, key, value = (parts.linear(f"{path}.{name}", heads * size, width) for name in "qkv")
    output = parts.linear(f"{path}.o", width, heads * size)
    return replace(parts.plain_attention(query, key, value, output, size), store=store, scale=1.0)


def _mlp(config: Config, path: str) -> Mlp:
    width, inner, kind = config.size("d_model"), config.size("d_ff"), str(config.get("feed_forward_proj"))
    config.assume(is_gated_act=kind.startswith("gated-"))
    config.assume(dense_act_fn="gelu_new" if kind == "gated-gelu" else kind.removeprefix("gated-"))
    is_gated = config.flag("is_gated_act")
    return Mlp(
        gate=parts.linear(f"{path}.wi_0", inner, width) if is_gated else None,
        up=parts.linear(f"{path}.wi_1" if is_gated else f"{path}.wi", inner, width),
        down=parts.linear(f"{path}.wo", width, inner),
        activation=parts.activation(config, "dense_act_fn", parts.OLDER_ACTIVATIONS),
    )


def _relative_bias(config: Config, stack: str) -> RelativeBias:
    total = checks.integer("relative_attention_num_buckets", config.get("relative_attention_num_buckets"), 4, 4096)
    key, both_ways = "relative_attention_max_distance", stack == "encoder"
    reach = checks.integer(key, config.get(key), total // (4 if both_ways else 2) + 1, 65536)
    name = f"{stack}.block.0.layer.0.SelfAttention.relative_attention_bias.weight"
    return RelativeBias(Tensor(name, (total, config.size("num_heads"))), buckets(total, reach, both_ways))


def buckets(total: int, reach: int, both_ways: bool) -> tuple[int, ...]:
    """Half of a side's buckets hold one distance each, and the rest grow by a constant factor."""
    count = total // 2 if both_ways else total
    exact = count // 2
    far = exact + _steps(np.arange(exact, reach + 1), exact, reach, count - exact)
    before = [*range(exact), *np.minimum(far, count - 1).tolist()]
    after = [count + bucket if both_ways else 0 for bucket in before[1:]]
    return *reversed(before), *after


def _steps(distances: np.ndarray, near: int, far: int, steps: int) -> np.ndarray:
    """Each operation is rounded to float32, as in training: that decides the distances on a boundary."""
    logs = np.log((distances.astype(np.float32) / near).astype(np.float64)).astype(np.float32)
    return (logs / np.float32(math.log(far / near)) * steps).astype(int)
