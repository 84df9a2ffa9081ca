"""Ministral 3: Mistral under YaRN, with queries that grow past the original context."""

from logitry.models import parts
from logitry.models.config import Config
from logitry.models.rope import read_rope, rope_settings, with_query_growth
from logitry.models.spec import Model

_ROPE = {
    "rope_type": "yarn",
    "rope_theta": 1e6,
    "factor": 16,
    "original_max_position_embeddings": 16_384,
    "attention_factor": 1,
    "llama_4_scaling_beta": 0.1,
}


def describe(config: Config) -> Model:
    config.assume(head_dim=128, rms_norm_eps=1e-5, max_position_embeddings=262_144, rope_parameters=_ROPE)
    settings, blocks = rope_settings(config), []
    rope = with_query_growth(read_rope(config, settings, parts.head_width(config)), config, settings)
    for layer in parts.layers(config):
        attention = parts.attention(config, layer, rope=rope, sliding_window=parts.sliding_window(config))
        blocks += parts.pre_norm_layer(config, layer, attention, parts.gated_mlp(config, f"layers.{layer}.mlp"))
    return parts.language_model(config, blocks)
