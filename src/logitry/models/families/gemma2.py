"""Gemma 2: norms on both sides of each op, a sliding window in every other layer, and capped scores and logits."""

import math
from dataclasses import replace

from logitry.models import parts
from logitry.models.config import Config
from logitry.models.spec import Attention, Block, Mlp, Model, Norm


def describe(config: Config) -> Model:
    config.assume(max_position_embeddings=8192, attn_logit_softcapping=50, final_logit_softcapping=30)
    config.ignore("sliding_window_size")
    assume_gemma(config)
    config.require("use_bidirectional_attention", False)
    scale, softcap = config.positive("query_pre_attn_scalar", 256) ** -0.5, config.amount("attn_logit_softcapping")
    rope, blocks = parts.rope(config), []
    for layer, kind in enumerate(parts.layer_types(config, lambda layer: layer % 2 == 0)):
        plain = parts.attention(config, layer, biased=config.flag("attention_bias"), rope=rope, scale=scale)
        attention = replace(plain, softcap=softcap, sliding_window=parts.sliding_window(config, kind))
        blocks += sandwich_layer(config, layer, attention, mlp(config, layer), offset=1)
    return language_model(config, blocks, offset=1)


def assume_gemma(config: Config) -> None:
    """What all generations share. A multimodal checkpoint's text_config leaves out whatever has its default."""
    config.assume(hidden_size=2304, intermediate_size=9216, num_attention_heads=8, num_key_value_heads=4, head_dim=256)
    config.assume(num_hidden_layers=26, sliding_window=4096, max_position_embeddings=131_072)
    config.assume(hidden_activation="gelu_pytorch_tanh", tie_word_embeddings=True)
    config.ignore("hidden_act")


def mlp(config: Config, layer: int, inner: int | None = None) -> Mlp:
    return parts.gated_mlp(config, f"layers.{layer}.mlp", inner, activation_key="hidden_activation")


def sandwich_layer(config: Config, layer: int, attention: Attention, feed_forward: Mlp, offset: float) -> list[Block]:
    def norm(name: str) -> Norm:
        return parts.rms_norm(config, f"layers.{layer}.{name}_layernorm", offset=offset)

    return [
        Block(attention, before=norm("input"), after=norm("post_attention")),
        Block(feed_forward, before=norm("pre_feedforward"), after=norm("post_feedforward")),
    ]


def language_model(config: Config, blocks: list[Block], offset: float) -> Model:
    model = parts.language_model(config, blocks, math.sqrt(config.size("hidden_size")), offset)
    return model.with_logits(softcap=config.amount("final_logit_softcapping"))
