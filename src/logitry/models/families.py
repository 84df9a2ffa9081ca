"""The model families: how each one's config keys and weight names map to an Architecture."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from logitry.contract import checks
from logitry.contract.errors import InvalidRequest, LogitryError
from logitry.models.architecture import Architecture

Config = Mapping[str, Any]


class Stored(NamedTuple):
    """Where a part's weight is, less ".weight". `{}` stands for the layer."""

    name: str
    transposed: bool = False
    third: int | None = None  # which third of the outputs, where three parts share a tensor


@dataclass(frozen=True)
class Family:
    describe: Callable[[Config], Architecture]
    weights: Mapping[str, Stored]
    prefix: str  # of every name but the head's, unless the bare model was saved
    defaults: Config
    fixed: Config  # keys that would change the arithmetic, with the values that are implemented


def read_config(config: Config) -> tuple[Family, Architecture]:
    kind = config.get("model_type")
    if not isinstance(kind, str) or kind not in FAMILIES:
        raise LogitryError(f"the architecture {kind!r} is not supported; these are: {', '.join(FAMILIES)}")
    family = FAMILIES[kind]
    config = {**family.defaults, **config}
    for key, allowed in {**_FIXED, **family.fixed}.items():
        if config.get(key) is not None and config[key] not in allowed:
            raise LogitryError(f"config.json sets {key} to {config[key]!r}, which is not implemented")
    for name in config.get("architectures") or ():
        if not str(name).endswith(("ForCausalLM", "LMHeadModel", "Model")):
            raise LogitryError(f"the architecture {name!r} is not supported: it does not generate text")
    try:
        return family, family.describe(config)
    except InvalidRequest as error:
        raise LogitryError(f"config.json: {error}") from None


def _size(config: Config, key: str, default: int | None = None) -> int:
    return checks.integer(key, default if config.get(key) is None else config[key], low=1)


def _positive(config: Config, key: str) -> float:
    return checks.number(key, config.get(key), 1e-30, 1e30)


def _rope_frequencies(config: Config, head_width: int) -> tuple[float, ...]:
    given = config.get("rope_scaling") or config.get("rope_parameters") or {}
    if not isinstance(given, Mapping):
        raise checks.refusal("rope_scaling", "an object", given)
    rope = {"rope_theta": config["rope_theta"], **given}
    kind = rope.get("rope_type", rope.get("type", "default"))
    if kind not in ("default", "llama3") or rope.get("partial_rotary_factor") not in (None, 1):
        raise LogitryError(f"config.json sets rope_scaling or rope_parameters to {given}, which is not implemented")
    exponents = np.arange(0, head_width, 2, dtype=np.float32) / np.float32(head_width)
    frequencies = 1 / (_positive(rope, "rope_theta") ** exponents.astype(np.float64)).astype(np.float32)
    if kind == "llama3":
        low, high = _positive(rope, "low_freq_factor"), _positive(rope, "high_freq_factor")
        turns = _positive(rope, "original_max_position_embeddings") * frequencies / (2 * math.pi)
        unscaled_share = np.clip((turns - low) / max(high - low, 1e-30), 0, 1)
        frequencies = frequencies * (unscaled_share + (1 - unscaled_share) / _positive(rope, "factor"))
    return tuple(frequencies.tolist())


def _llama(config: Config) -> Architecture:
    width, heads = _size(config, "hidden_size"), _size(config, "num_attention_heads")
    kv_heads, head_width = _size(config, "num_key_value_heads", heads), _size(config, "head_dim", width // heads)
    if heads % kv_heads:
        raise checks.refusal("num_key_value_heads", f"a divisor of the {heads} heads", kv_heads)
    if head_width % 2:
        raise checks.refusal("head_dim", "even", head_width)
    layers = _size(config, "num_hidden_layers")
    attention = ("query", "key", "value", "output") if config.get("attention_bias") else ()
    return Architecture(
        layers=layers,
        width=width,
        inner_width=_size(config, "intermediate_size"),
        heads=heads,
        kv_heads=kv_heads,
        head_width=head_width,
        vocab_size=_size(config, "vocab_size"),
        max_positions=_size(config, "max_position_embeddings"),
        norm="rms",
        norm_epsilon=_positive(config, "rms_norm_eps"),
        mlp="gated_silu",
        windows=(0,) * layers,
        rope_frequencies=_rope_frequencies(config, head_width),
        biased=frozenset(attention + (("gate", "up", "down") if config.get("mlp_bias") else ())),
        tied_head=bool(config.get("tie_word_embeddings")),
    )


def _window(config: Config) -> int:
    return checks.integer("sliding_window", config["sliding_window"] or 0, low=0)


def _mistral(config: Config) -> Architecture:
    base = _llama(config)
    return replace(base, windows=(_window(config),) * base.layers, biased=frozenset())


def _qwen(config: Config) -> Architecture:
    base = _llama(config)
    slides = [layer >= config["max_window_layers"] for layer in range(base.layers)]
    if kinds := config.get("layer_types"):
        if len(kinds) != base.layers or not set(kinds) <= {"full_attention", "sliding_attention"}:
            raise checks.refusal("layer_types", "full_attention or sliding_attention for each layer", kinds)
        slides = [kind == "sliding_attention" for kind in kinds]
    window = _window(config) if config.get("use_sliding_window") else 0
    return replace(base, windows=tuple(window * sliding for sliding in slides))


def _gpt2(config: Config) -> Architecture:
    width, heads, layers = _size(config, "n_embd"), _size(config, "n_head"), _size(config, "n_layer")
    if width % heads:
        raise checks.refusal("n_head", f"a divisor of the width {width}", heads)
    return Architecture(
        layers=layers,
        width=width,
        inner_width=_size(config, "n_inner", 4 * width),
        heads=heads,
        kv_heads=heads,
        head_width=width // heads,
        vocab_size=_size(config, "vocab_size"),
        max_positions=_size(config, "n_positions"),
        norm="layer",
        norm_epsilon=_positive(config, "layer_norm_epsilon"),
        mlp="gelu",
        windows=(0,) * layers,
        biased=frozenset(_GPT2_WEIGHTS.keys() - {"embedding", "positions", "head"}),
        tied_head=bool(config["tie_word_embeddings"]),
    )


_LLAMA_WEIGHTS = {
    "embedding": Stored("embed_tokens"),
    "final_norm": Stored("norm"),
    "head": Stored("lm_head"),
    "attention_norm": Stored("layers.{}.input_layernorm"),
    "query": Stored("layers.{}.self_attn.q_proj"),
    "key": Stored("layers.{}.self_attn.k_proj"),
    "value": Stored("layers.{}.self_attn.v_proj"),
    "query_norm": Stored("layers.{}.self_attn.q_norm"),
    "key_norm": Stored("layers.{}.self_attn.k_norm"),
    "output": Stored("layers.{}.self_attn.o_proj"),
    "mlp_norm": Stored("layers.{}.post_attention_layernorm"),
    "gate": Stored("layers.{}.mlp.gate_proj"),
    "up": Stored("layers.{}.mlp.up_proj"),
    "down": Stored("layers.{}.mlp.down_proj"),
}
_GPT2_WEIGHTS = {
    "embedding": Stored("wte"),
    "positions": Stored("wpe"),
    "final_norm": Stored("ln_f"),
    "head": Stored("lm_head"),
    "attention_norm": Stored("h.{}.ln_1"),
    "query": Stored("h.{}.attn.c_attn", transposed=True, third=0),
    "key": Stored("h.{}.attn.c_attn", transposed=True, third=1),
    "value": Stored("h.{}.attn.c_attn", transposed=True, third=2),
    "output": Stored("h.{}.attn.c_proj", transposed=True),
    "mlp_norm": Stored("h.{}.ln_2"),
    "up": Stored("h.{}.mlp.c_fc", transposed=True),
    "down": Stored("h.{}.mlp.c_proj", transposed=True),
}

_FIXED: Config = {"quantization_config": (), "is_encoder_decoder": (False,), "is_causal": (True,)}
_LLAMA = Family(
    _llama,
    _LLAMA_WEIGHTS,
    "model.",
    defaults={"rope_theta": 10_000, "rms_norm_eps": 1e-6, "max_position_embeddings": 2048},
    fixed={"hidden_act": ("silu", "swish"), "partial_rotary_factor": (1,), "rope_interleaved": (False,)},
)
_QWEN_DEFAULTS = {**_LLAMA.defaults, "sliding_window": 4096, "max_window_layers": 28}

FAMILIES = {
    "llama": _LLAMA,
    "mistral": replace(_LLAMA, describe=_mistral, defaults={**_LLAMA.defaults, "sliding_window": 4096}),
    "qwen2": replace(
        _LLAMA,
        describe=lambda config: replace(_qwen(config), biased=frozenset({"query", "key", "value"})),
        defaults=_QWEN_DEFAULTS,
        fixed={**_LLAMA.fixed, "dual_chunk_attention_config": ()},
    ),
    "qwen3": replace(
        _LLAMA,
        describe=lambda config: replace(_qwen(config), qk_norm=True),
        defaults={**_QWEN_DEFAULTS, "head_dim": 128},
    ),
    "gpt2": Family(
        _gpt2,
        _GPT2_WEIGHTS,
        "transformer.",
        defaults={"layer_norm_epsilon": 1e-5, "tie_word_embeddings": True},
        fixed={
            "activation_function": ("gelu_new", "gelu_pytorch_tanh", "gelu_fast"),
            "scale_attn_weights": (True,),
            "scale_attn_by_inverse_layer_idx": (False,),
            "add_cross_attention": (False,),
        },
    ),
}
