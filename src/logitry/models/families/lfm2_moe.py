"""LFM2-MoE: LFM2 with a mixture of experts after its first few layers."""

from logitry.models import parts
from logitry.models.config import Config
from logitry.models.families import lfm2
from logitry.models.spec import Experts, Model, Op, Tensor


def describe(config: Config) -> Model:
    config.assume(num_dense_layers=2, num_experts_per_tok=4, use_expert_bias=True, norm_topk_prob=True)
    config.ignore("intermediate_size")
    (total, chosen), inner = parts.expert_counts(config), config.size("moe_intermediate_size")
    is_biased, renormalised = config.flag("use_expert_bias"), config.flag("norm_topk_prob")
    scale = config.positive("routed_scaling_factor", 1)

    def feed_forward(path: str, layer: int) -> Op:
        if layer < config.count("num_dense_layers"):
            return lfm2.mlp(config, path, config.size("intermediate_size"))
        return Experts(
            router=parts.linear(f"{path}.gate", total, config.size("hidden_size")),
            experts=tuple(lfm2.mlp(config, f"{path}.experts.{index}", inner) for index in range(total)),
            chosen=chosen,
            renormalised=renormalised,
            by_sigmoid=True,
            choice_bias=Tensor(f"{path}.expert_bias", (total,)) if is_biased else None,
            scale=scale,
        )

    return lfm2.with_feed_forward(config, feed_forward)
