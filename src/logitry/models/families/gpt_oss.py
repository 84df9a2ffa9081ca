"""gpt-oss: experts with biases and a clamped activation, attention sinks, and a short window in every other layer."""

from logitry.models import parts
from logitry.models.config import Config
from logitry.models.spec import Activation, Experts, Linear, Mlp, Model, Tensor

_ROPE = {"rope_type": "yarn", "factor": 32, "truncate": False, "original_max_position_embeddings": 4096}


def describe(config: Config) -> Model:
    config.assume(head_dim=64, sliding_window=128, rms_norm_eps=1e-5, attention_bias=True, num_experts_per_tok=4)
    config.assume(rope_theta=150_000, rope_parameters=_ROPE, max_position_embeddings=131_072)
    config.ignore("experts_per_token", "initial_context_length", "hidden_act")
    rope, blocks = parts.rope(config), []
    for layer, kind in enumerate(parts.layer_types(config, lambda layer: layer % 2 == 0)):
        attention = parts.attention(
            config,
            layer,
            biased=config.flag("attention_bias"),
            rope=rope,
            sliding_window=parts.sliding_window(config, kind),
            sinks=Tensor(f"layers.{layer}.self_attn.sinks", (config.size("num_attention_heads"),)),
        )
        blocks += parts.pre_norm_layer(config, layer, attention, _experts(config, f"layers.{layer}.mlp"))
    return parts.language_model(config, blocks)


def _experts(config: Config, path: str) -> Experts:
    width, inner = config.size("hidden_size"), config.size("intermediate_size")
    total, chosen = parts.expert_counts(config)
    activation = Activation("silu", config.positive("swiglu_alpha", 1.702), config.positive("swiglu_limit", 7), shift=1)

    def stacked(name: str, index: int, outputs: int, inputs: int) -> Linear:
        weights = Tensor(f"{path}.experts.{name}", (total, inputs, outputs))
        return Linear(weights.at(index).transposed(), Tensor(f"{weights.name}_bias", (total, outputs)).at(index))

    def expert(index: int) -> Mlp:
        gate, up = (stacked("gate_up_proj", index, 2 * inner, width).rows(first, 2 * inner, 2) for first in (0, 1))
        return Mlp(gate=gate, up=up, down=stacked("down_proj", index, width, inner), activation=activation)

    router = parts.linear(f"{path}.router", total, width, biased=True)
    return Experts(router=router, experts=tuple(map(expert, range(total))), chosen=chosen)
