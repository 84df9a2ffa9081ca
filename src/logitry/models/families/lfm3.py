"""LFM3: LFM2 with sliding windows, a gate on each head of attention, and a norm after each op as well."""

from dataclasses import replace

from logitry.models import parts
from logitry.models.config import Config
from logitry.models.families import lfm2
from logitry.models.rope import FULL, SLIDING, read_rope, rope_settings
from logitry.models.spec import Attention, Block, Model, Rope

_CONVOLUTION = "conv"
_ROPES = {
    SLIDING: {"rope_theta": 1e4},
    FULL: {"rope_type": "proportional", "rope_theta": 1e6, "partial_rotary_factor": 0.5},
}


def describe(config: Config) -> Model:
    config.assume(head_dim=128, num_key_value_heads=4, conv_L_cache=7, sliding_window=256, rope_parameters=_ROPES)
    config.assume(rope_theta=1e6, max_position_embeddings=128_000, tie_word_embeddings=True)
    config.assume(use_sandwich_norm=True, use_attention_gate=True, norm_eps=config.get("rms_norm_eps"))
    blocks = []
    for layer, kind in enumerate(_layer_types(config)):
        path = f"layers.{layer}"
        mixer = lfm2.convolution(config, layer) if kind == _CONVOLUTION else _attention(config, layer, kind)
        mlp = lfm2.mlp(config, f"{path}.feed_forward", config.size("intermediate_size"))
        for op, name in (mixer, "operator_norm"), (mlp, "ffn_norm"):
            after = lfm2.norm(config, f"{path}.post_{name}") if config.flag("use_sandwich_norm") else None
            blocks.append(Block(op, lfm2.norm(config, f"{path}.{name}"), after))
    return parts.language_model(config, blocks).with_decoder(norm=lfm2.norm(config, "embedding_norm"))


def _layer_types(config: Config) -> list[str]:
    cycle = SLIDING, _CONVOLUTION, FULL, _CONVOLUTION
    by_rule = [cycle[layer % 4] if layer else _CONVOLUTION for layer in parts.layers(config)]
    return parts.hybrid_layer_types(config, by_rule, SLIDING, _CONVOLUTION)


def _rope(config: Config, kind: str) -> Rope:
    """The first releases call a proportional rope "default", and llama.cpp takes them to mean that."""
    settings = rope_settings(config, kind)
    is_misnamed = settings.get("rope_type") == "default" and settings.get("partial_rotary_factor", 1) != 1
    return read_rope(config, settings, parts.head_width(config), kind="proportional" if is_misnamed else "")


def _attention(config: Config, layer: int, kind: str) -> Attention:
    rope, window, path = _rope(config, kind), parts.sliding_window(config, kind), f"layers.{layer}.self_attn"
    plain = parts.attention(config, layer, biased=config.flag("attention_bias"), rope=rope, sliding_window=window)
    query, key = (lfm2.norm(config, f"{path}.{x}_norm", plain.head_width) for x in "qk")
    gate = parts.linear(f"{path}.g_proj", plain.heads, plain.query.inputs)
    return replace(plain, query_norm=query, key_norm=key, head_gate=gate if config.flag("use_attention_gate") else None)
