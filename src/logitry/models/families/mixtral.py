"""Mixtral: Mistral with a mixture of experts in every layer."""

from logitry.models import parts
from logitry.models.config import Config
from logitry.models.spec import Experts, Model


def describe(config: Config) -> Model:
    config.assume(rope_theta=1e6, rms_norm_eps=1e-5, max_position_embeddings=131_072, num_experts_per_tok=2)
    (total, chosen), rope, blocks = parts.expert_counts(config), parts.rope(config), []
    for layer in parts.layers(config):
        path = f"layers.{layer}.block_sparse_moe"
        attention = parts.attention(config, layer, rope=rope, sliding_window=parts.sliding_window(config))
        experts = Experts(
            router=parts.linear(f"{path}.gate", total, config.size("hidden_size")),
            experts=tuple(
                parts.gated_mlp(config, f"{path}.experts.{i}", names=("w1", "w3", "w2")) for i in range(total)
            ),
            chosen=chosen,
        )
        blocks += parts.pre_norm_layer(config, layer, attention, experts)
    return parts.language_model(config, blocks)
