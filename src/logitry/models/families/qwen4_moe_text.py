"""Qwen4 with experts, and in some layers with hashed embeddings of the n-grams that end at a token."""

import itertools
import math
from dataclasses import replace

from logitry.contract import checks
from logitry.models import ngram_tables, parts
from logitry.models.config import Config
from logitry.models.families import qwen3_5_moe_text, qwen4_text
from logitry.models.spec import Block, Experts, Model, NgramInput, NgramTable, Tensor

_GOLDEN, _LAYER_STRIDE = 0x9E3779B97F4A7C15, 10_007
_NGRAM_KEYS = ("ple_*", "ngram_*", "heads_per_ngram", "make_ngram_*", "split_ngram_parts", "seed")


def describe(config: Config) -> Model:
    config.assume(indexer_n_heads=4, num_experts=512, num_experts_per_tok=10, norm_topk_prob=True)
    config.ignore("number_of_conv_states", *(() if _ngram_layers(config) else _NGRAM_KEYS))
    model = qwen4_text.with_layers(config, _mixture, _ngram_blocks)
    if sum(isinstance(block.op, NgramInput) for block in model.decoder.blocks) < len(_ngram_layers(config)):
        raise checks.refusal("ple_layer_ids", "of layers with linear attention", config.get("ple_layer_ids"))
    return model


def _mixture(config: Config, layer: int) -> Experts:
    return replace(qwen3_5_moe_text.mixture(config, layer), renormalised=config.flag("norm_topk_prob"))


def _ngram_layers(config: Config) -> list[int]:
    listed = checks.listed("ple_layer_ids", config.get("ple_layer_ids", []))
    return sorted({checks.integer("ple_layer_ids", number, 1) - 1 for number in listed})


def _ngram_blocks(config: Config, layer: int) -> list[Block]:
    if layer not in (layers := _ngram_layers(config)):
        return []
    path, width = f"layers.{layer}.ple", config.size("hidden_size")
    table, wide = _table(config, f"{path}.ple_embedding", layers.index(layer)), config.size("hc_count") * width
    key, query, value = (parts.rms_norm(config, f"{path}.norm_{x}", wide, offset=1) for x in ("key", "query", "conv"))
    op = NgramInput(
        table=table,
        key=parts.linear(f"{path}.key_proj", wide, len(table.sizes) * table.head_width),
        value=parts.linear(f"{path}.value_proj", width, len(table.sizes) * table.head_width),
        key_norm=key,
        query_norm=query,
        value_norm=value,
        weight=Tensor(f"{path}.conv1d.weight", (wide, 1, config.size("ple_conv_kernel_size", 4))),
        dilation=len(table.multipliers),
        store=2 * layer,
    )
    return [Block(op)]


def _table(config: Config, path: str, number: int) -> NgramTable:
    """Of the layer that has this number among those with one."""
    order, end = checks.integer("ngram_size", config.get("ngram_size", 3), 2, 16), config.get("eos_token_id")
    heads = (order - 1) * checks.integer("heads_per_ngram", config.get("heads_per_ngram", 8), 1, 64)
    if (width := config.size("ple_embed_dim", config.size("hidden_size"))) % heads:
        raise checks.refusal("ple_embed_dim", f"a multiple of the {heads} heads", width)
    sizes = _sizes(config, heads, number)
    rows = sum(sizes) + -sum(sizes) % config.size("make_ngram_vocab_size_divisible_by", 128)
    most = -(-rows // checks.integer("split_ngram_parts", config.get("split_ngram_parts", 512), 1, 1 << 16))
    shapes = [(min(most, rows - first), width // heads) for first in range(0, rows, most)]
    last_token = config.size("vocab_size") - 1
    return NgramTable(
        shards=tuple(Tensor(ngram_tables.shard_name(path, index), shape) for index, shape in enumerate(shapes)),
        multipliers=_multipliers(config, order, number),
        sizes=sizes,
        boundary=checks.integer("eos_token_id", end[0] if isinstance(end, list) and end else end, 0, last_token),
    )


def _sizes(config: Config, heads: int, number: int) -> tuple[int, ...]:
    """Successive primes, unless they are listed, as a GGUF file lists them."""
    least = checks.integer("ngram_vocab_size_base", config.get("ngram_vocab_size_base", 20_000_000), 1, 2**32)
    primes = itertools.islice(filter(_is_prime, itertools.count(least)), number * heads, (number + 1) * heads)
    return tuple(checks.integer("ple_head_sizes", it, 1) for it in config.listed("ple_head_sizes", heads, list(primes)))


def _multipliers(config: Config, order: int, number: int) -> tuple[int, ...]:
    """Odd ones from the seed, unless they are listed."""
    seed = checks.integer("seed", config.get("seed", 1234), 0) + _LAYER_STRIDE * number
    largest = ngram_tables.largest_multiplier(config.size("vocab_size"))
    drawn = [2 * (_split_mix(seed + _GOLDEN * (back + 2)) % (largest // 2)) + 1 for back in range(order)]
    listed = config.listed("ple_multipliers", order, drawn)
    return tuple(checks.integer("ple_multipliers", each, 0, largest) for each in listed)


def _is_prime(number: int) -> bool:
    return number > 1 and all(number % divisor for divisor in range(2, math.isqrt(number) + 1))


def _split_mix(state: int) -> int:
    """The output of SplitMix64 (Steele et al. 2014)."""
    state %= 2**64
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        state = (state ^ state >> shift) * factor % 2**64
    return state ^ state >> 31
