"""DeepSeek V3 and R1: latent attention, and after the first few layers experts that are chosen by sigmoids."""

import math
from collections.abc import Callable
from dataclasses import replace

from logitry.contract import checks
from logitry.models import parts
from logitry.models.config import Config
from logitry.models.rope import read_rope, rope_settings
from logitry.models.spec import Experts, LatentAttention, Mlp, Model, Norm, Tensor

_UNUSED = "*head_dim", "num_key_value_heads", "num_nextn_predict_layers", "num_mtp_layers", "ep_size", "*_aux", "aux_*"
MIXTURE_KEYS = ("n_*", "*topk*", "*intermediate_size", "num_experts_per_tok", "routed_scaling_factor")
_LATENT_EPSILON = 1e-6  # whatever the other norms have


def describe(config: Config) -> Model:
    config.assume(q_lora_rank=1536, kv_lora_rank=512, qk_nope_head_dim=128, qk_rope_head_dim=64, v_head_dim=128)
    config.assume(n_routed_experts=256, num_experts_per_tok=8, n_group=8, topk_group=4, routed_scaling_factor=2.5)
    config.assume(first_k_dense_replace=3, n_shared_experts=1, rope_interleave=True, max_position_embeddings=4096)
    config.ignore(*_UNUSED, *MIXTURE_KEYS)
    config.require("scoring_func", "sigmoid")
    config.require("topk_method", "noaux_tc")
    config.require("moe_layer_freq", 1)
    by_rule = ["dense" if layer < config.count("first_k_dense_replace") else "sparse" for layer in parts.layers(config)]
    blocks = []
    for layer, kind in enumerate(config.listed("mlp_layer_types", len(by_rule), by_rule)):
        is_dense = checks.one_of("mlp_layer_types", kind, ("dense", "sparse")) == "dense"
        feed_forward = (parts.gated_mlp if is_dense else _sparse)(config, f"layers.{layer}.mlp")
        blocks += parts.pre_norm_layer(config, layer, _attention(config, layer), feed_forward)
    return parts.language_model(config, blocks)


def _attention(config: Config, layer: int) -> LatentAttention:
    width, heads, path = config.size("hidden_size"), config.size("num_attention_heads"), f"layers.{layer}.self_attn"
    plain, rotated, value = (config.size(f"{part}_head_dim") for part in ("qk_nope", "qk_rope", "v"))
    latent, rank, biased = config.size("kv_lora_rank"), config.count("q_lora_rank"), config.flag("attention_bias")
    ups = parts.linear(f"{path}.kv_b_proj", heads * (plain + value), latent).split(*[plain, value] * heads)
    settings, sharpening = rope_settings(config), 1.0
    if settings.get("rope_type") != "default":  # YaRN's scale is for the plain parts too
        sharpening += 0.1 * settings.amount("mscale_all_dim") * math.log(max(settings.positive("factor", 1), 1))
    return LatentAttention(
        query_down=parts.linear(f"{path}.q_a_proj", rank, width, biased) if rank else None,
        query_down_norm=Norm(Tensor(f"{path}.q_a_layernorm.weight", (rank,)), _LATENT_EPSILON) if rank else None,
        query=parts.linear(f"{path}.q_b_proj" if rank else f"{path}.q_proj", heads * (plain + rotated), rank or width),
        key=parts.linear(f"{path}.kv_a_proj_with_mqa", latent + rotated, width, biased),
        latent_norm=Norm(Tensor(f"{path}.kv_a_layernorm.weight", (latent,)), _LATENT_EPSILON),
        into_latent=tuple(replace(up, weight=up.weight.transposed()) for up in ups[::2]),
        from_latent=tuple(ups[1::2]),
        output=parts.linear(f"{path}.o_proj", width, heads * value, biased),
        store=layer,
        heads=heads,
        head_width=latent + rotated,
        scale=sharpening**2 / math.sqrt(plain + rotated),
        rope=read_rope(config, settings, rotated),
        interleaved=config.flag("rope_interleave"),
    )


def _sparse(config: Config, path: str) -> Experts:
    inner, count = config.size("moe_intermediate_size"), config.count("n_shared_experts")
    shared = parts.gated_mlp(config, f"{path}.shared_experts", count * inner) if count else None
    return mixture(config, path, lambda expert: parts.gated_mlp(config, expert, inner), shared)


def mixture(config: Config, path: str, expert_at: Callable[[str], Mlp], shared: Mlp | None) -> Experts:
    config.assume(norm_topk_prob=True)
    total, groups = config.size("n_routed_experts"), config.size("n_group", 1)
    if total % groups or 1 < groups == total:
        raise checks.refusal("n_group", f"a divisor of the {total} experts that leaves at least two in each", groups)
    chosen_groups = checks.integer("topk_group", config.get("topk_group", groups), 1, groups)
    eligible = chosen_groups * total // groups
    return Experts(
        router=parts.linear(f"{path}.gate", total, config.size("hidden_size")),
        experts=tuple(expert_at(f"{path}.experts.{index}") for index in range(total)),
        chosen=checks.integer("num_experts_per_tok", config.get("num_experts_per_tok"), 1, eligible),
        renormalised=config.flag("norm_topk_prob"),
        by_sigmoid=True,
        choice_bias=Tensor(f"{path}.gate.e_score_correction_bias", (total,)),
        groups=groups,
        chosen_groups=chosen_groups,
        epsilon=1e-20,
        scale=config.positive("routed_scaling_factor", 1),
        shared=shared,
    )
