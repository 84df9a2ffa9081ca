"""SmolLM3: Llama with no rotation in every fourth layer."""

from logitry.models import parts
from logitry.models.config import Config
from logitry.models.spec import Model


def describe(config: Config) -> Model:
    config.assume(rope_theta=2e6, max_position_embeddings=32_768, tie_word_embeddings=True)
    layers, interval = parts.layers(config), config.size("no_rope_layer_interval", 4)
    rotates = config.listed("no_rope_layers", len(layers), [(layer + 1) % interval != 0 for layer in layers])
    slides = config.flag("use_sliding_window")
    rope, blocks = parts.rope(config), []
    for layer, kind in enumerate(parts.layer_types(config, lambda layer: slides and not rotates[layer])):
        attention = parts.attention(
            config,
            layer,
            biased=config.flag("attention_bias"),
            rope=rope if rotates[layer] else None,
            sliding_window=parts.sliding_window(config, kind),
        )
        mlp = parts.gated_mlp(config, f"layers.{layer}.mlp", biased=config.flag("mlp_bias"))
        blocks += parts.pre_norm_layer(config, layer, attention, mlp)
    return parts.language_model(config, blocks)
