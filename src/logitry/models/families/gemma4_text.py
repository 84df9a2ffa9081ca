"""Gemma 4: Gemma 3 with wider heads in its full layers, and by size with shared KV, per-layer inputs or experts."""

import math
from dataclasses import replace

from logitry.contract import checks
from logitry.models import parts
from logitry.models.config import Config
from logitry.models.families import gemma2
from logitry.models.rope import FULL, SLIDING, read_rope, rope_settings
from logitry.models.spec import (
    Attention,
    Block,
    Embedding,
    Experts,
    Linear,
    Mlp,
    Model,
    Norm,
    Parallel,
    PerLayerInput,
    Tensor,
)

_ROPES = {
    SLIDING: {"rope_theta": 1e4},
    FULL: {"rope_type": "proportional", "rope_theta": 1e6, "partial_rotary_factor": 0.25},
}


def describe(config: Config, placeholder: int | None = None) -> Model:
    """An image's `placeholder` has the per-layer embeddings of the padding."""
    config.assume(vocab_size=262_144, num_hidden_layers=30, sliding_window=512, rope_parameters=_ROPES)
    config.assume(hidden_size_per_layer_input=256, vocab_size_per_layer_input=262_144)
    gemma2.assume_gemma(config)
    config.require("use_bidirectional_attention", False, "vision")
    config.ignore("vocab_size_per_layer_input", "num_experts", "top_k_experts", "moe_intermediate_size")
    kinds = [*parts.layer_types(config, lambda layer: (layer + 1) % 6 != 0)[:-1], FULL]
    first_sharer, doubles = len(kinds) - config.count("num_kv_shared_layers"), config.flag("use_double_wide_mlp")
    stores = {kind: layer for layer, kind in enumerate(kinds) if layer < first_sharer}
    if stores.keys() != set(kinds):
        raise checks.refusal("num_kv_shared_layers", "such that each type of layer has KV", len(kinds) - first_sharer)
    blocks: list[Block] = []
    for layer, kind in enumerate(kinds):
        attention, inner = _attention(config, layer, kind), config.size("intermediate_size")
        if layer >= first_sharer:
            attention = replace(attention, store=stores[kind], key=None, value=None, key_norm=None, value_norm=None)
            inner = 2 * inner if doubles else inner
        blocks += gemma2.sandwich_layer(config, layer, attention, gemma2.mlp(config, layer, inner), offset=0)
        if config.flag("enable_moe_block"):
            dense = replace(blocks[-1], after=parts.rms_norm(config, f"layers.{layer}.post_feedforward_layernorm_1"))
            blocks[-1] = Block(Parallel((dense, _experts(config, layer))), after=blocks[-1].after)
        if config.count("hidden_size_per_layer_input"):
            blocks.append(_per_layer_input(config, layer, placeholder))
        blocks[-1] = replace(blocks[-1], rescale=Tensor(f"layers.{layer}.layer_scalar", (1,)))
    return gemma2.language_model(config, blocks, offset=0)


def _attention(config: Config, layer: int, kind: str) -> Attention:
    keys_are_values, own = config.flag("attention_k_eq_v") and kind == FULL, _own_settings(config, layer, kind)
    size = own.size("head_dim", parts.head_width(config))
    plain = parts.attention(
        config,
        layer,
        biased=config.flag("attention_bias"),
        kv_heads=own.size("num_key_value_heads", config.size("num_key_value_heads")),
        head_width=size,
        scale=1.0,
        rope=read_rope(config, rope_settings(config, kind), size),
        sliding_window=parts.sliding_window(config, kind),
        value_norm=Norm(None, config.positive("rms_norm_eps", 1e-6)),
    )
    return replace(parts.with_head_norms(config, plain), value=plain.key if keys_are_values else plain.value)


def _own_settings(config: Config, layer: int, kind: str) -> Config:
    """Newer files list each layer's differences, where older ones have keys for all the full layers."""
    own = {
        "head_dim": config.size("global_head_dim", 512),
        "num_key_value_heads": config.get("num_global_key_value_heads"),
    }
    if not config.flag("attention_k_eq_v"):
        del own["num_key_value_heads"]
    if (listed := config.get("per_layer_config")) is None:
        return config.nested("per_layer_config", own if kind == FULL else {})
    if not isinstance(listed, dict):
        raise checks.refusal("per_layer_config", "an object", listed)
    found = [settings for number, settings in listed.items() if number.isdecimal() and int(number) == layer]
    return config.nested(f"per_layer_config.{layer}", found[0] if found else {})


def _experts(config: Config, layer: int) -> Block:
    path, width, inner = f"layers.{layer}", config.size("hidden_size"), config.size("moe_intermediate_size")
    total, chosen = parts.expert_counts(config, "top_k_experts")
    activation = parts.activation(config, "hidden_activation")
    gates_and_ups = Tensor(f"{path}.experts.gate_up_proj", (total, 2 * inner, width))
    downs = Tensor(f"{path}.experts.down_proj", (total, width, inner))

    def expert(index: int) -> Mlp:
        gate, up = Linear(gates_and_ups.at(index)).split(inner, inner)
        return Mlp(gate=gate, up=up, down=Linear(downs.at(index)), activation=activation)

    before, after = (parts.rms_norm(config, f"{path}.{side}_feedforward_layernorm_2") for side in ("pre", "post"))
    experts = Experts(
        router=replace(parts.linear(f"{path}.router.proj", total, width), scale=width**-0.5),
        router_norm=replace(before, weight=Tensor(f"{path}.router.scale", (width,))),
        experts=tuple(map(expert, range(total))),
        chosen=chosen,
        expert_scales=Tensor(f"{path}.router.per_expert_scale", (total,)),
    )
    return Block(experts, before, after)


def _per_layer_input(config: Config, layer: int, placeholder: int | None) -> Block:
    path, width, size = f"layers.{layer}", config.size("hidden_size"), config.size("hidden_size_per_layer_input")
    entries = checks.integer(
        "vocab_size_per_layer_input", config.get("vocab_size_per_layer_input"), config.size("vocab_size")
    )
    columns = len(parts.layers(config)) * size
    projection = parts.linear("per_layer_model_projection", columns, width).rows(layer * size, (layer + 1) * size)
    op = PerLayerInput(
        gate=parts.linear(f"{path}.per_layer_input_gate", size, width),
        down=replace(parts.linear(f"{path}.per_layer_projection", width, size), scale=math.sqrt(0.5)),
        activation=parts.activation(config, "hidden_activation"),
        projection=replace(projection, scale=width**-0.5),
        norm=parts.rms_norm(config, "per_layer_projection_norm", size),
        embedding=Embedding(Tensor("embed_tokens_per_layer.weight", (entries, columns)), math.sqrt(size)),
        first_column=layer * size,
    )
    if placeholder is not None:
        padding = checks.integer("pad_token_id", config.get("pad_token_id", 0), 0, entries - 1)
        op = replace(op, stand_in=(placeholder, padding))
    return Block(op, after=parts.rms_norm(config, f"{path}.post_per_layer_input_norm"))
