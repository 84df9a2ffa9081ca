"""OLMo 3: norms after each op instead of before it, and over all the heads' queries and keys together."""

from dataclasses import replace

from logitry.models import parts
from logitry.models.config import Config
from logitry.models.rope import FULL, SLIDING
from logitry.models.spec import Block, Model


def describe(config: Config) -> Model:
    config.assume(rope_theta=500_000, rms_norm_eps=1e-5, max_position_embeddings=2048, sliding_window=4096)
    ropes, blocks = {kind: parts.rope(config, kind) for kind in (FULL, SLIDING)}, []
    for layer, kind in enumerate(parts.layer_types(config, lambda layer: (layer + 1) % 4 != 0)):
        path, window = f"layers.{layer}", parts.sliding_window(config, kind)
        plain = parts.attention(config, layer, biased=config.flag("attention_bias"), rope=ropes[kind])
        attention = replace(
            plain,
            sliding_window=window,
            query_norm=parts.rms_norm(config, f"{path}.self_attn.q_norm", plain.heads * plain.head_width),
            key_norm=parts.rms_norm(config, f"{path}.self_attn.k_norm", plain.kv_heads * plain.head_width),
            norm_across_heads=True,
        )
        mlp = parts.gated_mlp(config, f"{path}.mlp")
        blocks += [
            Block(attention, after=parts.rms_norm(config, f"{path}.post_attention_layernorm")),
            Block(mlp, after=parts.rms_norm(config, f"{path}.post_feedforward_layernorm")),
        ]
    return parts.language_model(config, blocks)
