"""Mistral: Llama with a sliding window, in every layer unless `layer_types` says otherwise."""

from logitry.models import parts
from logitry.models.config import Config
from logitry.models.spec import Model


def describe(config: Config) -> Model:
    config.assume(sliding_window=4096, max_position_embeddings=131_072)
    config.ignore("attention_bias", "mlp_bias")
    rope, blocks = parts.rope(config), []
    for layer, kind in enumerate(parts.layer_types(config, lambda layer: True)):
        attention = parts.attention(config, layer, rope=rope, sliding_window=parts.sliding_window(config, kind))
        blocks += parts.pre_norm_layer(config, layer, attention, parts.gated_mlp(config, f"layers.{layer}.mlp"))
    return parts.language_model(config, blocks)
