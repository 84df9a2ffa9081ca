"""Phi-3 and Phi-4: Llama with fused projections, and a rotation that may cover only part of a head."""

from dataclasses import replace

from logitry.models import parts
from logitry.models.config import Config
from logitry.models.rope import read_rope, rope_settings
from logitry.models.spec import Model


def describe(config: Config) -> Model:
    config.assume(rms_norm_eps=1e-5, max_position_embeddings=4096, original_max_position_embeddings=4096)
    config.require("full_attn_mod", 1)
    config.require("interpolate_factor", 1)
    width, inner, settings = config.size("hidden_size"), config.size("intermediate_size"), rope_settings(config)
    older_name = settings.get("rope_type") in ("su", "yarn")
    rope = read_rope(config, settings, parts.head_width(config), partial=True, kind="longrope" if older_name else "")
    blocks = []
    for layer in parts.layers(config):
        attention = parts.attention(config, layer, rope=rope, sliding_window=parts.sliding_window(config))
        queries, keys = attention.query.outputs, attention.kv_heads * attention.head_width
        fused = parts.linear(f"layers.{layer}.self_attn.qkv_proj", queries + 2 * keys, width)
        query, key, value = fused.split(queries, keys, keys)
        gate, up = parts.linear(f"layers.{layer}.mlp.gate_up_proj", 2 * inner, width).split(inner, inner)
        mlp = replace(parts.gated_mlp(config, f"layers.{layer}.mlp"), gate=gate, up=up)
        blocks += parts.pre_norm_layer(config, layer, replace(attention, query=query, key=key, value=value), mlp)
    return parts.language_model(config, blocks)
