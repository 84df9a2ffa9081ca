"""Granite 4, in the sizes that have neither Mamba layers nor experts: Granite 3 with a fused MLP."""

from logitry.contract import checks
from logitry.models import parts
from logitry.models.config import Config
from logitry.models.families import granite
from logitry.models.spec import Mlp, Model

_UNUSED = ("intermediate_size", "num_experts_per_tok", "init_method", "time_step_limit", "mamba_*")


def describe(config: Config) -> Model:
    config.assume(num_local_experts=8)
    config.ignore(*_UNUSED)
    config.require("num_local_experts", 0)
    config.require("normalization_function", "rmsnorm")
    for kind in config.listed("layer_types", len(parts.layers(config))):
        checks.one_of("layer_types", kind, ("attention", "full_attention"))
    width, inner, rope = config.size("hidden_size"), config.size("shared_intermediate_size"), parts.rope(config)

    def mlp(layer: int) -> Mlp:
        gate, up = parts.linear(f"layers.{layer}.shared_mlp.input_linear", 2 * inner, width).split(inner, inner)
        down = parts.linear(f"layers.{layer}.shared_mlp.output_linear", width, inner)
        return Mlp(gate=gate, up=up, down=down, activation=parts.activation(config))

    return granite.with_multipliers(config, rope if config.get("position_embedding_type") == "rope" else None, mlp)
