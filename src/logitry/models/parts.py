"""The parts that most families share, under the config keys and weight names that they took from Llama."""

import math
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import replace
from typing import Any

from logitry.contract import checks
from logitry.models.config import Config
from logitry.models.rope import FULL, SLIDING, read_rope, rope_settings
from logitry.models.spec import (
    Activation,
    Attention,
    Block,
    Embedding,
    KeysAndValues,
    Linear,
    Logits,
    Mlp,
    Model,
    Norm,
    Op,
    Rope,
    Stack,
    Tensor,
    Tokens,
)

HEAD, HEAD_BIAS = "lm_head.weight", "final_logits_bias"
_ACTIVATIONS = dict.fromkeys(("silu", "swish"), Activation("silu")) | dict.fromkeys(
    ("gelu_new", "gelu_pytorch_tanh", "gelu_fast"), Activation("gelu")
)
# Only for the families that are known to mean them so: Gemma's "gelu" has meant the approximation.
OLDER_ACTIVATIONS = _ACTIVATIONS | {"gelu": Activation("exact_gelu"), "relu": Activation("relu")}
# What an encoder-decoder's config.json may hold beside its sizes. Older ones keep their generation settings there.
ENCODER_DECODER_KEYS = (
    *("is_encoder_decoder", "dropout", "init_std", "*_layerdrop", "prefix", "early_stopping", "min_length"),
    *("*no_repeat_ngram_size", "bad_words_ids", "force_bos_token_to_be_generated", "renormalize_logits", "*_class"),
)
MOST_LAYERS = 10_000


def layers(config: Config, key: str = "num_hidden_layers") -> range:
    return range(checks.integer(key, config.get(key), 1, MOST_LAYERS))


def head_width(config: Config) -> int:
    return config.size("head_dim", config.size("hidden_size") // config.size("num_attention_heads"))


def width_per_head(config: Config, width_key: str, heads_key: str) -> int:
    """Where the heads share the stream's width out among them."""
    width, heads = config.size(width_key), config.size(heads_key)
    if width % heads:
        raise checks.refusal(heads_key, f"a divisor of the width {width}", heads)
    return width // heads


def layer_types(config: Config, slides: Callable[[int], bool]) -> list[str]:
    """Each layer's type: as listed, or else by the family's rule."""
    by_rule = [SLIDING if slides(layer) else FULL for layer in layers(config)]
    listed = config.listed("layer_types", len(by_rule), by_rule)
    return [checks.one_of("layer_types", kind, (FULL, SLIDING)) for kind in listed]


def hybrid_layer_types(config: Config, by_rule: list[str], *others: str) -> list[str]:
    """As listed, or else by the family's rule. They may be of these other types, but one must be full."""
    listed = config.listed("layer_types", len(by_rule), by_rule)
    if FULL not in listed:
        raise checks.refusal("layer_types", f"a list with at least one {FULL!r}", listed)
    return [checks.one_of("layer_types", kind, (FULL, *others)) for kind in listed]


def attending_layers(config: Config, other_type: str, by_rule: Container[int]) -> list[bool]:
    """Whether each layer has attention, in a hybrid of two types."""
    ruled = [FULL if layer in by_rule else other_type for layer in layers(config)]
    return [kind == FULL for kind in hybrid_layer_types(config, ruled, other_type)]


def sliding_window(config: Config, layer_type: str = SLIDING) -> int:
    window = config.count("sliding_window")
    return window if layer_type == SLIDING else 0


def rope(config: Config, layer_type: str | None = None, theta_key: str = "rope_theta") -> Rope:
    return read_rope(config, rope_settings(config, layer_type, theta_key), head_width(config))


def activation(config: Config, key: str = "hidden_act", known: Mapping[str, Activation] = _ACTIVATIONS) -> Activation:
    config.require(key, *known)
    return known[config.get(key, "silu")]


def linear(path: str, outputs: int, inputs: int, biased: bool = False) -> Linear:
    return Linear(Tensor(f"{path}.weight", (outputs, inputs)), Tensor(f"{path}.bias", (outputs,)) if biased else None)


def rms_norm(config: Config, path: str, width: int | None = None, offset: float = 0.0) -> Norm:
    weight = Tensor(f"{path}.weight", (width or config.size("hidden_size"),))
    return Norm(weight, config.positive("rms_norm_eps", 1e-6), offset)


def layer_norm(path: str, width: int, epsilon: float, biased: bool = True) -> Norm:
    bias = Tensor(f"{path}.bias", (width,)) if biased else None
    return Norm(Tensor(f"{path}.weight", (width,)), epsilon, bias=bias, centred=True)


def plain_attention(query: Linear, key: Linear, value: Linear, output: Linear, head_width: int) -> Attention:
    return Attention(
        query=query,
        key=key,
        value=value,
        output=output,
        store=0,
        heads=query.outputs // head_width,
        kv_heads=key.outputs // head_width,
        head_width=head_width,
        scale=1 / math.sqrt(head_width),
    )


def attention(config: Config, layer: int, *, biased: bool = False, **fields: Any) -> Attention:
    """`fields` are those of Attention that differ from the plain one."""
    width, heads, path = config.size("hidden_size"), config.size("num_attention_heads"), f"layers.{layer}.self_attn"
    kv_heads = fields.get("kv_heads") or config.size("num_key_value_heads", heads)
    size = fields.get("head_width") or head_width(config)
    if heads % kv_heads:
        raise checks.refusal("num_key_value_heads", f"a divisor of the {heads} heads", kv_heads)
    plain = plain_attention(
        query=linear(f"{path}.q_proj", heads * size, width, biased),
        key=linear(f"{path}.k_proj", kv_heads * size, width, biased),
        value=linear(f"{path}.v_proj", kv_heads * size, width, biased),
        output=linear(f"{path}.o_proj", width, heads * size, biased),
        head_width=size,
    )
    return replace(plain, store=layer, **fields)


def cross_attention(op: Attention) -> tuple[Attention, KeysAndValues]:
    """The op's keys and values become those of the encoder's output."""
    assert op.key and op.value
    return replace(op, key=None, value=None, over_source=True), KeysAndValues(op.key, op.value, op.store)


def with_head_norms(config: Config, op: Attention, offset: float = 0.0) -> Attention:
    query, key = (rms_norm(config, f"layers.{op.store}.self_attn.{x}_norm", op.head_width, offset) for x in "qk")
    return replace(op, query_norm=query, key_norm=key)


def gated_mlp(
    config: Config,
    path: str,
    inner: int | None = None,
    *,
    biased: bool = False,
    names: tuple[str, str, str] = ("gate_proj", "up_proj", "down_proj"),
    activation_key: str = "hidden_act",
) -> Mlp:
    width, inner = config.size("hidden_size"), inner or config.size("intermediate_size")
    gate, up, down = (f"{path}.{name}" for name in names)
    return Mlp(
        gate=linear(gate, inner, width, biased),
        up=linear(up, inner, width, biased),
        down=linear(down, width, inner, biased),
        activation=activation(config, activation_key),
    )


def expert_counts(config: Config, chosen_key: str = "num_experts_per_tok") -> tuple[int, int]:
    """How many there are, and how many a token chooses."""
    total = config.size("num_local_experts", config.get("num_experts"))
    return total, checks.integer(chosen_key, config.get(chosen_key), 1, total)


def pre_norm_layer(config: Config, layer: int, mixer: Op, feed_forward: Op) -> list[Block]:
    return [
        Block(mixer, before=rms_norm(config, f"layers.{layer}.input_layernorm")),
        Block(feed_forward, before=rms_norm(config, f"layers.{layer}.post_attention_layernorm")),
    ]


def head(config: Config, embedding: Embedding) -> Linear:
    return Linear(embedding.table if config.flag("tie_word_embeddings") else replace(embedding.table, name=HEAD))


def language_model(config: Config, blocks: Iterable[Block], embedding_scale: float = 1.0, offset: float = 0.0) -> Model:
    table = Tensor("embed_tokens.weight", (config.size("vocab_size"), config.size("hidden_size")))
    embedding, positions = Embedding(table, embedding_scale), config.size("max_position_embeddings")
    norm, logits = rms_norm(config, "norm", offset=offset), Logits(head(config, embedding))
    decoder = Stack(inputs=Tokens(embedding), blocks=tuple(blocks), norm=norm, output=logits)
    return Model((decoder,), config.max_positions or positions)
