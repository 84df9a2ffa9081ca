"""BART: the first Transformer's layers, each with a layer norm after it, and learned positions.

mBART, Marian and M2M100 differ from it only in their positions and in where the norms stand.
"""

import math
from dataclasses import replace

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
    Sinusoids,
    Stack,
    Tensor,
    Tokens,
)

_SKIPPED_POSITIONS = 2


def describe(config: Config) -> Model:
    return model(config, pre_norm=False)


def model(config: Config, *, pre_norm: bool, sinusoids: Sinusoids | None = None, head_bias: bool = True) -> Model:
    """A model with `sinusoids` has no norm of its embeddings."""
    config.assume(activation_function="gelu", max_position_embeddings=1024)
    config.ignore(*parts.ENCODER_DECODER_KEYS, "tie_word_embeddings", "num_hidden_layers", "extra_pos_embeddings")
    # One class once served all four families, by these keys. Now model_type decides.
    config.ignore("normalize_before", "normalize_embedding", "add_final_layer_norm", "static_position_embeddings")
    config.ignore("add_bias_logits", "do_blenderbot_90_layernorm")
    size, width, positions = config.size("vocab_size"), config.size("d_model"), config.size("max_position_embeddings")
    embedding = Embedding(
        Tensor("shared.weight", (size, width)), math.sqrt(width) if config.flag("scale_embedding") else 1.0
    )
    memories = []

    def stack(name: str, output: IntoCache | Logits) -> Stack:
        ops: list[tuple[Op, Norm]] = []
        for layer in parts.layers(config, f"{name}_layers"):
            path = f"{name}.layers.{layer}"
            own = attention(config, name, f"{path}.self_attn", store=layer if name == "decoder" else 0)
            ops.append((replace(own, over_source=name == "encoder"), norm(config, f"{path}.self_attn_layer_norm")))
            if name == "decoder":
                cross, memory = parts.cross_attention(attention(config, name, f"{path}.encoder_attn", layer))
                ops.append((cross, norm(config, f"{path}.encoder_attn_layer_norm")))
                memories.append(memory)
            ops.append((mlp(config, name, path), norm(config, f"{path}.final_layer_norm")))
        if pre_norm:
            blocks, last = [Block(op, before=before) for op, before in ops], norm(config, f"{name}.layer_norm")
        else:  # the norm after one op is the norm before the next
            befores, last = [None, *(after for _, after in ops)], ops[-1][1]
            blocks = [Block(op, before=it, keeps_norm=True) for (op, _), it in zip(ops, befores, strict=False)]
        learned = Tensor(f"{name}.embed_positions.weight", (_SKIPPED_POSITIONS + positions, width))
        inputs = Tokens(
            embedding,
            positions=sinusoids or Embedding(learned.rows(_SKIPPED_POSITIONS, _SKIPPED_POSITIONS + positions)),
            norm=None if sinusoids else norm(config, f"{name}.layernorm_embedding"),
            of_source=name == "encoder",
        )
        return Stack(name=name, inputs=inputs, blocks=tuple(blocks), norm=last, output=output)

    head = Linear(embedding.table, Tensor(parts.HEAD_BIAS, (1, size)).at(0) if head_bias else None)
    decoder = stack(DECODER, Logits(head))
    return Model((stack("encoder", IntoCache(DECODER, tuple(memories))), decoder), positions)


def even_width(config: Config) -> int:
    if (width := config.size("d_model")) % 2 or width < 4:
        raise checks.refusal("d_model", "an even number above 2", width)
    return width


def norm(config: Config, path: str) -> Norm:
    return parts.layer_norm(path, config.size("d_model"), 1e-5)


def attention(config: Config, stack: str, path: str, store: int) -> Attention:
    width, size = config.size("d_model"), parts.width_per_head(config, "d_model", f"{stack}_attention_heads")
    query, key, value, output = (parts.linear(f"{path}.{x}_proj", width, width, True) for x in ("q", "k", "v", "out"))
    return replace(parts.plain_attention(query, key, value, output, size), store=store)


def mlp(config: Config, stack: str, path: str) -> Mlp:
    width, inner = config.size("d_model"), config.size(f"{stack}_ffn_dim")
    up, down = parts.linear(f"{path}.fc1", inner, width, True), parts.linear(f"{path}.fc2", width, inner, True)
    return Mlp(up=up, down=down, activation=parts.activation(config, "activation_function", parts.OLDER_ACTIVATIONS))
