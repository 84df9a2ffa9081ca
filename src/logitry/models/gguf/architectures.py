"""llama.cpp's architectures: the family of each, and the config.json that its metadata stands for."""

from collections.abc import Callable
from typing import Any, NamedTuple

from logitry.models.gguf.latent import deepseek_values
from logitry.models.gguf.mamba import granite_values, nemotron_values
from logitry.models.gguf.pooling import bert_values
from logitry.models.gguf.settings import Settings
from logitry.models.gguf.streams import qwen4_values
from logitry.models.rope import FULL, SLIDING

Values = dict[str, Any]
_SIGMOID = 2  # among the routers' functions


class Architecture(NamedTuple):
    family: str
    own_values: Callable[[Settings], Values] = lambda settings: {}
    pairs_rotations: bool = False  # the converter puts the two rows of each rotated pair side by side


def config_values(architecture: Architecture, settings: Settings) -> Values:
    common = settings.renamed(
        hidden_size="embedding_length",
        intermediate_size="feed_forward_length",
        max_position_embeddings="context_length",
        num_attention_heads="attention.head_count",
        rms_norm_eps="attention.layer_norm_rms_epsilon",
        num_local_experts="expert_count",
        num_experts_per_tok="expert_used_count",
        moe_intermediate_size="expert_feed_forward_length",
        attn_logit_softcapping="attn_logit_softcapping",
        final_logit_softcapping="final_logit_softcapping",
    )
    common |= {
        "model_type": architecture.family,
        "num_hidden_layers": len(settings.layers),
        "vocab_size": settings.shape("token_embd.weight")[0],
        "num_key_value_heads": settings.get("attention.head_count_kv", settings.get("attention.head_count")),
        "head_dim": settings.head_width,
        "sliding_window": settings.get("attention.sliding_window", 0),
        "layer_types": _layer_types(settings),
        "rope_parameters": _rope(settings),
    }
    return common | architecture.own_values(settings)


def _layer_types(settings: Settings) -> list[str] | None:
    """The pattern says of each layer whether it slides, or else how often a full one comes: never, for 0."""
    pattern = settings.get("attention.sliding_window_pattern")
    if isinstance(pattern, int):
        pattern = [not pattern or (layer + 1) % pattern for layer in settings.layers]
    return [SLIDING if slides else FULL for slides in pattern] if isinstance(pattern, list) else None


def _rope(settings: Settings) -> Values:
    rope = settings.renamed(
        beta_fast="rope.scaling.yarn_beta_fast",
        beta_slow="rope.scaling.yarn_beta_slow",
        attention_factor="rope.scaling.yarn_attn_factor",
        truncate="rope.scaling.yarn_truncate",
        mscale_all_dim="rope.scaling.yarn_log_multiplier",
        llama_4_scaling_beta="attention.temperature_scale",
    )
    kind = settings.get("rope.scaling.type", "linear")
    rope |= {
        "rope_theta": settings.get("rope.freq_base", 1e4),
        "rope_type": "default" if kind == "none" else kind,
        "factor": settings.get("rope.scaling.factor", settings.get("rope.scale_linear")) or 1,
        "original_max_position_embeddings": settings.original_context,
    }
    rotated = settings.size("rope.dimension_count", settings.head_width)
    # A quarter of a value over, so that rounding the product down gives `rotated` back.
    share = 1 if rotated == settings.head_width else (rotated + 0.25) / settings.head_width
    return {"mscale": 1, "partial_rotary_factor": share} | rope


def _ropes_by_type(settings: Settings, sliding_theta: float) -> Values:
    sliding = {"rope_theta": settings.get("rope.freq_base_swa", sliding_theta)}
    return {"rope_parameters": {FULL: _rope(settings), SLIDING: sliding}}


def _llama(settings: Settings) -> Values:
    return {"model_type": "mixtral"} if settings.get("expert_count") else {}


def _gemma_scale(settings: Settings, layers_at_27b: int) -> Values:
    """No key has it. The largest size alone scales its scores by another width than a head's."""
    share = settings.size("embedding_length") // settings.size("attention.head_count")
    return {"query_pre_attn_scalar": share if len(settings.layers) == layers_at_27b else settings.head_width}


def _gemma2(settings: Settings) -> Values:
    return _gemma_scale(settings, 46) | {"sliding_window": settings.get("attention.sliding_window", 4096)}


def _gemma3(settings: Settings) -> Values:
    every_layer_full = {} if settings.get("attention.sliding_window") else {"sliding_window_pattern": 1}
    return _gemma_scale(settings, 62) | _ropes_by_type(settings, 1e4) | every_layer_full


def _gemma4(settings: Settings) -> Values:
    kinds, inner = _layer_types(settings) or [], settings.by_layer("feed_forward_length")
    kv_heads = dict(zip(kinds, settings.by_layer("attention.head_count_kv"), strict=False))
    settings.ignore("attention.value_length_swa")
    settings.require("rope.dimension_count_swa", settings.get("attention.key_length_swa"))
    own = settings.renamed(
        head_dim="attention.key_length_swa",
        global_head_dim="attention.key_length",
        num_kv_shared_layers="attention.shared_kv_layers",
        hidden_size_per_layer_input="embedding_length_per_layer_input",
        top_k_experts="expert_used_count",
    )
    first_full = kinds.index(FULL) if FULL in kinds else 0
    return (own | _ropes_by_type(settings, 1e4)) | {
        "vocab_size_per_layer_input": settings.shape("token_embd.weight")[0],
        "intermediate_size": inner[0],
        "use_double_wide_mlp": inner[-1] != inner[0],
        "num_key_value_heads": kv_heads.get(SLIDING, kv_heads.get(FULL)),
        "num_global_key_value_heads": kv_heads.get(FULL),
        "attention_k_eq_v": not settings.holds(f"blk.{first_full}.attn_v.weight"),
        "enable_moe_block": settings.holds("blk.0.ffn_gate_inp.weight"),
    }


def _gpt2(settings: Settings) -> Values:
    return settings.renamed(
        n_layer="block_count",
        n_embd="embedding_length",
        n_inner="feed_forward_length",
        n_head="attention.head_count",
        n_positions="context_length",
        layer_norm_epsilon="attention.layer_norm_epsilon",
    )


def _gpt_oss(settings: Settings) -> Values:
    return {"rope_parameters": {"truncate": False} | _rope(settings)}  # older files lack the key


def _granite(settings: Settings) -> Values:
    """Granite 4's dense sizes are stored as this too, with the settings of Mamba layers that they do not have."""
    settings.ignore("ssm.*", "expert_shared_feed_forward_length")
    return {
        "embedding_multiplier": settings.get("embedding_scale") or 1,
        "residual_multiplier": settings.get("residual_scale") or 1,
        "logits_scaling": settings.get("logit_scale"),
        "attention_multiplier": settings.get("attention.scale") or settings.head_width**-0.5,
        "num_key_value_heads": settings.hybrid_kv_heads,
    }


def _dense_granite(settings: Settings) -> Values:
    return _granite(settings) | {"intermediate_size": settings.shape("blk.0.ffn_up.weight")[0]}


def _hybrid_granite(settings: Settings) -> Values:
    return _granite(settings) | granite_values(settings)


def _sigmoid_router(settings: Settings) -> Values:
    """Where no key names the function, a correction bias tells."""
    settings.require("expert_gating_func", _SIGMOID)
    return {
        "n_routed_experts": settings.get("expert_count"),
        "n_shared_experts": settings.get("expert_shared_count"),
        "n_group": settings.get("expert_group_count"),
        "topk_group": settings.get("expert_group_used_count"),
        "norm_topk_prob": settings.get("expert_weights_norm"),
        "routed_scaling_factor": settings.get("expert_weights_scale"),
    }


def _deepseek(settings: Settings) -> Values:
    return deepseek_values(settings, _rope(settings)) | _sigmoid_router(settings)


def _nemotron(settings: Settings) -> Values:
    return nemotron_values(settings) | _sigmoid_router(settings)


def _lfm2(settings: Settings) -> Values:
    settings.ignore("attention.layer_norm_epsilon")
    settings.require("expert_gating_func", _SIGMOID)
    attending = settings.layers_holding("attn_output.weight")
    return settings.renamed(
        norm_eps="attention.layer_norm_rms_epsilon",
        conv_L_cache="shortconv.l_cache",
        num_dense_layers="leading_dense_block_count",
        routed_scaling_factor="expert_weights_scale",
    ) | {
        "layer_types": None,
        "full_attn_idxs": attending,
        "num_key_value_heads": settings.hybrid_kv_heads,
        "block_auto_adjust_ff_dim": False,
        "conv_bias": bool(settings.layers_holding("shortconv.conv.bias")),
        "use_expert_bias": bool(settings.layers_holding("exp_probs_b.bias")),
    }


def _lfm3(settings: Settings) -> Values:
    attending, kinds = settings.layers_holding("attn_output.weight"), _layer_types(settings) or []
    return (settings.renamed(conv_L_cache="shortconv.l_cache") | _ropes_by_type(settings, 1e4)) | {
        "layer_types": [kind if layer in attending else "conv" for layer, kind in enumerate(kinds)],
        "num_key_value_heads": settings.hybrid_kv_heads,
        "use_sandwich_norm": bool(settings.layers_holding("post_ffw_norm.weight")),
        "use_attention_gate": bool(settings.layers_holding("attn_gate.weight")),
    }


def _qwen3_moe(settings: Settings) -> Values:
    return {"norm_topk_prob": True}


def _qwen3_5(settings: Settings) -> Values:
    settings.ignore("full_attention_interval", "attention.recurrent_layers")
    recurrent = set(settings.layers_holding("ssm_a"))
    return settings.renamed(
        linear_conv_kernel_dim="ssm.conv_kernel",
        linear_key_head_dim="ssm.state_size",
        linear_num_key_heads="ssm.group_count",
        linear_num_value_heads="ssm.time_step_rank",
        shared_expert_intermediate_size="expert_shared_feed_forward_length",
    ) | {
        "linear_value_head_dim": settings.size("ssm.inner_size") // settings.size("ssm.time_step_rank"),
        "layer_types": ["linear_attention" if layer in recurrent else FULL for layer in settings.layers],
    }


def _olmo(settings: Settings) -> Values:
    every_layer_full = (
        {} if settings.get("attention.sliding_window") else {"layer_types": [FULL for _ in settings.layers]}
    )
    return _ropes_by_type(settings, settings.get("rope.freq_base", 1e4)) | every_layer_full


def _phi3(settings: Settings) -> Values:
    if not settings.holds("rope_factors_long.weight"):
        return {"original_max_position_embeddings": settings.get("context_length")}
    ones = [1] * settings.shape("rope_factors_long.weight")[0]  # the factors are tensors, and come with the weights
    # The file has the magnitude as rope.scaling.attn_factor.
    longrope = {"rope_type": "longrope", "short_factor": ones, "long_factor": ones, "attention_factor": 1}
    return {
        "original_max_position_embeddings": settings.original_context,
        "rope_parameters": _rope(settings) | longrope,
    }


def _t5(settings: Settings) -> Values:
    """No key tells T5 from its successors, whose MLP is gated and whose outputs are not scaled."""
    is_gated = settings.holds("enc.blk.0.ffn_gate.weight")
    settings.ignore("attention.layer_norm_epsilon", "decoder_start_token_id")
    return settings.renamed(
        d_model="embedding_length",
        d_ff="feed_forward_length",
        d_kv="attention.key_length",
        num_layers="block_count",
        num_decoder_layers="decoder_block_count",
        num_heads="attention.head_count",
        n_positions="context_length",
        layer_norm_epsilon="attention.layer_norm_rms_epsilon",
        relative_attention_num_buckets="attention.relative_buckets_count",
    ) | {"feed_forward_proj": "gated-gelu" if is_gated else "relu", "scale_decoder_outputs": not is_gated}


ARCHITECTURES = {
    "bert": Architecture("bert", bert_values),
    "deepseek2": Architecture("deepseek_v3", _deepseek),
    "gemma2": Architecture("gemma2", _gemma2),
    "gemma3": Architecture("gemma3_text", _gemma3),
    "gemma4": Architecture("gemma4_text", _gemma4),
    "gpt-oss": Architecture("gpt_oss", _gpt_oss),
    "gpt2": Architecture("gpt2", _gpt2),
    "granite": Architecture("granite", _dense_granite, pairs_rotations=True),
    "granitehybrid": Architecture("granitemoehybrid", _hybrid_granite, pairs_rotations=True),
    "lfm2": Architecture("lfm2", _lfm2),
    "lfm2moe": Architecture("lfm2_moe", _lfm2),
    "lfm3": Architecture("lfm3", _lfm3),
    "llama": Architecture("llama", _llama, pairs_rotations=True),
    "mistral3": Architecture("ministral3", pairs_rotations=True),
    "nemotron_h": Architecture("nemotron_h", _nemotron, pairs_rotations=True),
    "nemotron_h_moe": Architecture("nemotron_h", _nemotron, pairs_rotations=True),
    "olmo2": Architecture("olmo3", _olmo),
    "phi3": Architecture("phi3", _phi3),
    "qwen2": Architecture("qwen2"),
    "qwen3": Architecture("qwen3"),
    "qwen3moe": Architecture("qwen3_moe", _qwen3_moe),
    "qwen35": Architecture("qwen3_5_text", _qwen3_5),
    "qwen35moe": Architecture("qwen3_5_moe_text", _qwen3_5),
    "qwen3next": Architecture("qwen3_next", _qwen3_5),
    "qwen3vl": Architecture("qwen3"),
    "qwen3vlmoe": Architecture("qwen3_moe", _qwen3_moe),
    "qwen4exp": Architecture("qwen4_exp_text", lambda settings: _qwen3_5(settings) | qwen4_values(settings)),
    "smollm3": Architecture(
        "smollm3", lambda settings: settings.renamed(no_rope_layers="attention.rope_pattern"), pairs_rotations=True
    ),
    "t5": Architecture("t5", _t5),
}
