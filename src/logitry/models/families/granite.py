"""Granite 3: Llama with a multiplier on the embeddings, the scores, each block's update and the logits."""

from collections.abc import Callable
from dataclasses import replace

from logitry.models import parts
from logitry.models.config import Config
from logitry.models.spec import Mlp, Model, Rope


def describe(config: Config) -> Model:
    def mlp(layer: int) -> Mlp:
        return parts.gated_mlp(config, f"layers.{layer}.mlp", biased=config.flag("mlp_bias"))

    return with_multipliers(config, parts.rope(config), mlp)


def with_multipliers(config: Config, rope: Rope | None, mlp_of: Callable[[int], Mlp]) -> Model:
    config.assume(max_position_embeddings=2048)
    scale, residual = config.positive("attention_multiplier", 1), config.positive("residual_multiplier", 1)
    blocks = []
    for layer in parts.layers(config):
        attention = parts.attention(config, layer, biased=config.flag("attention_bias"), rope=rope, scale=scale)
        attention, mlp = replace(attention, output=replace(attention.output, scale=residual)), mlp_of(layer)
        blocks += parts.pre_norm_layer(config, layer, attention, replace(mlp, down=replace(mlp.down, scale=residual)))
    model = parts.language_model(config, blocks, embedding_scale=config.positive("embedding_multiplier", 1))
    return model.with_logits(head=replace(model.head, scale=1 / config.positive("logits_scaling", 1)))
