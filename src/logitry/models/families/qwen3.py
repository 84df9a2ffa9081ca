"""Qwen3: Llama with a norm over each query and key."""

from logitry.models import parts
from logitry.models.config import Config
from logitry.models.families import qwen2
from logitry.models.spec import Model


def describe(config: Config) -> Model:
    config.assume(head_dim=128)
    windows, rope, blocks = qwen2.sliding_windows(config), parts.rope(config), []
    for layer, window in enumerate(windows):
        plain = parts.attention(config, layer, biased=config.flag("attention_bias"), rope=rope, sliding_window=window)
        mlp = parts.gated_mlp(config, f"layers.{layer}.mlp")
        blocks += parts.pre_norm_layer(config, layer, parts.with_head_norms(config, plain), mlp)
    return parts.language_model(config, blocks)
