"""Qwen2 and Qwen2.5: Llama with biases on the queries, keys and values."""

from dataclasses import replace

from logitry.models import parts
from logitry.models.config import Config
from logitry.models.spec import Model


def describe(config: Config) -> Model:
    config.ignore("attention_bias")
    windows, rope, blocks = sliding_windows(config), parts.rope(config), []
    for layer, window in enumerate(windows):
        attention = parts.attention(config, layer, biased=True, rope=rope, sliding_window=window)
        attention = replace(attention, output=replace(attention.output, bias=None))
        blocks += parts.pre_norm_layer(config, layer, attention, parts.gated_mlp(config, f"layers.{layer}.mlp"))
    return parts.language_model(config, blocks)


def sliding_windows(config: Config) -> list[int]:
    config.assume(sliding_window=4096, max_window_layers=28, max_position_embeddings=32_768)
    kinds = parts.layer_types(config, lambda layer: layer >= config.count("max_window_layers"))
    windows = [parts.sliding_window(config, kind) for kind in kinds]
    return windows if config.flag("use_sliding_window") else [0] * len(windows)
