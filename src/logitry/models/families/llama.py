"""Llama, and the many models in its mould, such as SmolLM2."""

from logitry.models import parts
from logitry.models.config import Config
from logitry.models.spec import Model


def describe(config: Config) -> Model:
    config.assume(max_position_embeddings=2048)
    config.require("rope_interleaved", False)
    rope, blocks = parts.rope(config), []
    for layer in parts.layers(config):
        attention = parts.attention(config, layer, biased=config.flag("attention_bias"), rope=rope)
        mlp = parts.gated_mlp(config, f"layers.{layer}.mlp", biased=config.flag("mlp_bias"))
        blocks += parts.pre_norm_layer(config, layer, attention, mlp)
    return parts.language_model(config, blocks)
