"""Qwen3-MoE: Qwen3 with a mixture of experts in all or some of its layers."""

from logitry.contract import checks
from logitry.models import parts
from logitry.models.config import Config
from logitry.models.spec import Experts, Model, Op


def describe(config: Config) -> Model:
    config.assume(sliding_window=4096, max_position_embeddings=32_768, num_experts_per_tok=8)
    config.ignore("sliding_window", "intermediate_size")
    config.require("use_qk_norm", True)
    window = parts.sliding_window(config) if config.flag("use_sliding_window") else 0
    (total, chosen), inner = parts.expert_counts(config), config.size("moe_intermediate_size")
    renormalised = config.flag("norm_topk_prob")

    def feed_forward(layer: int) -> Op:
        path = f"layers.{layer}.mlp"
        if is_dense(config, layer):
            return parts.gated_mlp(config, path)
        return Experts(
            router=parts.linear(f"{path}.gate", total, config.size("hidden_size")),
            experts=tuple(parts.gated_mlp(config, f"{path}.experts.{index}", inner) for index in range(total)),
            chosen=chosen,
            renormalised=renormalised,
        )

    rope, blocks = parts.rope(config), []
    for layer in parts.layers(config):
        plain = parts.attention(config, layer, biased=config.flag("attention_bias"), rope=rope, sliding_window=window)
        blocks += parts.pre_norm_layer(config, layer, parts.with_head_norms(config, plain), feed_forward(layer))
    return parts.language_model(config, blocks)


def is_dense(config: Config, layer: int) -> bool:
    listed = checks.listed("mlp_only_layers", config.get("mlp_only_layers", []))
    return (layer + 1) % config.size("decoder_sparse_step", 1) != 0 or layer in listed
