"""The families with Mamba-2 layers in GGUF: their config.json, and that op's tensors."""

from dataclasses import replace
from typing import Any

from logitry.models.gguf.settings import Settings
from logitry.models.gguf.tensors import Tensors
from logitry.models.mamba import MAMBA
from logitry.models.rope import FULL
from logitry.models.spec import Mamba

_TELLING_TENSORS = {"ssm_a": MAMBA, "attn_output.weight": FULL, "ffn_gate_inp.weight": "moe"}


def granite_values(settings: Settings) -> dict[str, Any]:
    has_experts = bool(settings.get("expert_count"))
    return settings.renamed(
        mamba_n_heads="ssm.time_step_rank",
        mamba_n_groups="ssm.group_count",
        mamba_d_state="ssm.state_size",
        mamba_d_conv="ssm.conv_kernel",
    ) | {
        "layer_types": _layer_kinds(settings),
        "mamba_d_head": _head_width(settings),
        "mamba_conv_bias": bool(settings.layers_holding("ssm_conv1d.bias")),
        "num_local_experts": settings.get("expert_count", 0),
        "intermediate_size": settings.get("feed_forward_length"),
        "shared_intermediate_size": settings.shape(f"blk.0.ffn_up{'_shexp' * has_experts}.weight")[0],
        "position_embedding_type": "rope" if settings.get("rope.scaling.finetuned", True) else None,  # sic
    }


def nemotron_values(settings: Settings) -> dict[str, Any]:
    dense = settings.layers_holding("ffn_up.weight")
    return (
        settings.renamed(
            mamba_num_heads="ssm.time_step_rank",
            n_groups="ssm.group_count",
            ssm_state_size="ssm.state_size",
            conv_kernel="ssm.conv_kernel",
            layer_norm_epsilon="attention.layer_norm_epsilon",
            moe_shared_expert_intermediate_size="expert_shared_feed_forward_length",
            moe_latent_size="moe_latent_size",
        )
        | settings.renamed(layer_norm_epsilon="attention.layer_norm_rms_epsilon")
        | {
            "layers_block_type": _layer_kinds(settings),
            "mamba_head_dim": _head_width(settings),
            "use_conv_bias": bool(settings.layers_holding("ssm_conv1d.bias")),
            "num_key_value_heads": settings.hybrid_kv_heads,
            "intermediate_size": settings.shape(f"blk.{dense[0]}.ffn_up.weight")[0] if dense else None,
        }
    )


def bound_mamba(file: Tensors, op: Mamba, layer: str) -> Mamba:
    gate, value, key, query, decay = file.fused([*op.gate, *op.value, *op.key, *op.query, *op.decay], f"{layer}ssm_in")
    factors = file.named(f"{layer}ssm_norm.weight", (op.key_heads, op.members * op.value_width))
    return replace(
        op,
        query=(query,),
        key=(key,),
        value=(value,),
        gate=(gate,),
        decay=(decay,),
        output=file.linear(op.output, f"{layer}ssm_out"),
        convolution=file.named(f"{layer}ssm_conv1d.weight", (op.channels, op.taps)),
        convolution_bias=op.convolution_bias and file.named(f"{layer}ssm_conv1d.bias", (op.channels,)),
        rates=file.named(f"{layer}ssm_a", (op.value_heads, 1)),
        rates_are_logs=False,
        decay_bias=file.named(f"{layer}ssm_dt.bias", (op.value_heads,)),
        skips=file.named(f"{layer}ssm_d", (op.value_heads, 1)),
        norm=replace(op.norm, weight=factors),
    )


def _layer_kinds(settings: Settings) -> list[str]:
    return [
        next((kind for name, kind in _TELLING_TENSORS.items() if settings.holds(f"blk.{layer}.{name}")), "mlp")
        for layer in settings.layers
    ]


def _head_width(settings: Settings) -> int:
    return settings.size("ssm.inner_size") // settings.size("ssm.time_step_rank")
