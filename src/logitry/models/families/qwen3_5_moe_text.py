"""Qwen3.5-MoE: Qwen3.5 with a mixture in every layer, beside one expert that all tokens share."""

from logitry.models import parts
from logitry.models.config import Config
from logitry.models.families import qwen3_5_text
from logitry.models.spec import Experts, Model


def describe(config: Config) -> Model:
    config.require("norm_topk_prob", True)
    config.require("decoder_sparse_step", 1)
    return qwen3_5_text.with_layers(config, qwen3_5_text.delta_net, mixture)


def mixture(config: Config, layer: int) -> Experts:
    config.assume(num_experts_per_tok=8)
    width, path = config.size("hidden_size"), f"layers.{layer}.mlp"
    (total, chosen), inner = parts.expert_counts(config), config.size("moe_intermediate_size")
    return Experts(
        router=parts.linear(f"{path}.gate", total, width),
        experts=tuple(parts.gated_mlp(config, f"{path}.experts.{index}", inner) for index in range(total)),
        chosen=chosen,
        shared=parts.gated_mlp(config, f"{path}.shared_expert", config.size("shared_expert_intermediate_size")),
        shared_gate=parts.linear(f"{path}.shared_expert_gate", 1, width),
    )
