"""Qwen3-Next: Qwen3.5-MoE's arithmetic, with each delta net's projections stored key head by key head."""

from dataclasses import replace

from logitry.models import parts
from logitry.models.config import Config
from logitry.models.families import qwen3_5_moe_text, qwen3_5_text, qwen3_moe
from logitry.models.spec import GatedDelta, Linear, Model, Op


def describe(config: Config) -> Model:
    config.assume(num_experts_per_tok=10, norm_topk_prob=True)
    config.require("use_sliding_window", False)
    return qwen3_5_text.with_layers(config, _delta_net, _feed_forward)


def _feed_forward(config: Config, layer: int) -> Op:
    if qwen3_moe.is_dense(config, layer):
        return parts.gated_mlp(config, f"layers.{layer}.mlp")
    return replace(qwen3_5_moe_text.mixture(config, layer), renormalised=config.flag("norm_topk_prob"))


def _delta_net(config: Config, layer: int) -> GatedDelta:
    op = qwen3_5_text.delta_net(config, layer)

    def interleaved(name: str, *sizes: int) -> list[tuple[Linear, ...]]:
        whole = parts.linear(f"layers.{layer}.linear_attn.{name}", op.key_heads * sum(sizes), op.output.outputs)
        pieces = whole.split(*sizes * op.key_heads)
        return [tuple(pieces[first :: len(sizes)]) for first in range(len(sizes))]

    values = op.members * op.value_width
    query, key, value, gate = interleaved("in_proj_qkvz", op.key_width, op.key_width, values, values)
    strength, decay = interleaved("in_proj_ba", op.members, op.members)
    return replace(op, query=query, key=key, value=value, gate=gate, strength=strength, decay=decay)
