"""A query's softmax, one split of positions at a time.

A *partial* is what some positions give: their weighted values [head_stride], then a scaled score near their largest,
then the sum of their weights, which are relative to that score.
"""

import math

from logitry.backends.native.constants import BFLOAT16, HEAD_INT8, PANEL, SPLIT_SCORES, WEIGHT_LEVELS
from logitry.backends.native.kernels.language import LANES, TARGET, as_bytes, as_floats, copy_bytes, f32, kernel
from logitry.backends.native.kernels.model.encoding import write_values
from logitry.backends.native.kernels.model.epilogues import soft_cap
from logitry.backends.native.kernels.model.heads import value_shift, value_stride
from logitry.backends.native.kernels.model.integer_heads import rotate
from logitry.backends.native.kernels.model.keys import is_in_integers
from logitry.backends.native.kernels.selection.ranking import row_max
from logitry.backends.native.kernels.vectors import (
    exp,
    fma,
    keep_lanes,
    lane_max,
    lane_sum,
    load,
    load_int32,
    rough_exp2,
    splat,
    store,
    store_bfloat16,
    store_int16,
)
from logitry.backends.native.memory import Floats, Longs
from logitry.backends.native.records.ops import AttentionRecord

_LOG2_E = 1 / math.log(2)
_MULTIPLIES_BFLOAT16 = TARGET.multiplies_bfloat16  # a constant, so that elsewhere that path is not compiled
# In integers, each position has its key's scale, the logarithm of its value's over the scores' scale, and the inverse.
_LOGARITHMS, _INVERSES = SPLIT_SCORES, 2 * SPLIT_SCORES
_LOG_LEVELS = math.log(WEIGHT_LEVELS)


@kernel
def gather_scales(attention: AttentionRecord, keys: Longs, count: int, scales: Floats) -> None:
    """With finite values to the end of a vector past `count`."""
    at = attention.heads.key_bytes - 4
    value_at = at - 4 if attention.heads.latent_stride else at + value_shift(attention.heads)
    for index in range(count):
        scales[index], scales[_LOGARITHMS + index] = (
            as_floats(keys[index] + at)[0],
            as_floats(keys[index] + value_at)[0],
        )
    store(scales + (_INVERSES + count), splat(0))
    for i in range(0, count, LANES):
        logarithms = load(scales + (_LOGARITHMS + i))
        store(scales + (_INVERSES + i), keep_lanes(exp(logarithms * -1), (1 << min(count - i, LANES)) - 1, 0))
        store(scales + (_LOGARITHMS + i), logarithms / attention.scale)


@kernel
def finish_scores(attention: AttentionRecord, scores: Floats, count: int, query_scale: float, scales: Floats) -> None:
    """In integers, the scores then include their values' scales."""
    cap = attention.softcap / attention.scale
    if not is_in_integers(attention):
        if cap:
            soft_cap(scores, count, cap)
    elif cap:
        for i in range(0, count, LANES):
            store(scores + i, load_int32(scores + i) * load(scales + i) * query_scale)
            soft_cap(scores + i, LANES, cap)
            store(scores + i, load(scores + i) + load(scales + (_LOGARITHMS + i)))
    else:
        for i in range(0, count, LANES):
            products = load_int32(scores + i) * load(scales + i)
            store(scores + i, fma(products, splat(query_scale), load(scales + (_LOGARITHMS + i))))


@kernel
def add_relative_bias(
    attention: AttentionRecord, query_head: int, scores: Floats, count: int, first_distance: int
) -> None:
    reach = attention.bias_reach
    centre = attention.relative_bias + (query_head * (2 * reach + 1) + reach)
    for i in range(0, count, LANES):
        store(scores + i, load(scores + i) + load(centre + min(max(first_distance + i, -reach), reach + 1 - LANES)))


@kernel
def exponentiate(
    attention: AttentionRecord, scores: Floats, start: int, stop: int, extent: int, scales: Floats
) -> tuple[float, float]:
    """Turn scores[start:stop] into weights in place, and the rest of scores[:extent] into zeros.

    Returns the end of a partial.
    """
    scale = attention.scale
    for i in range(0, start, LANES):
        store(scores + i, keep_lanes(load(scores + i), -(1 << min(start - i, LANES)), -math.inf))
    for i in range(stop, extent + -extent % (2 * LANES), LANES):
        store(scores + i, splat(-math.inf))
    peak, total = row_max(scores, extent), splat(0)
    if is_in_integers(attention):
        for i in range(0, extent, LANES):
            powers = fma(load(scores + i) - peak, splat(scale * f32(_LOG2_E)), splat(_LOG_LEVELS * _LOG2_E))
            weights = rough_exp2(powers)
            total = fma(weights, load(scales + (_INVERSES + i)), total)
            store_int16(as_bytes(scores) + 2 * i, weights)
        return peak * scale - f32(_LOG_LEVELS), lane_sum(total)
    if _MULTIPLIES_BFLOAT16 and attention.heads.cache_encoding == BFLOAT16:
        for i in range(0, extent, LANES):
            weights = rough_exp2((load(scores + i) - peak) * (scale * f32(_LOG2_E)))
            total = total + weights
            store_bfloat16(as_bytes(scores) + 2 * i, weights)
    else:
        for i in range(0, extent, LANES):
            weights = exp((load(scores + i) - peak) * scale)
            total = total + weights
            store(scores + i, weights)
    return peak * scale, lane_sum(total)


@kernel
def fold(partial: Floats, later: Floats, size: int) -> None:
    if later[size + 1] == 0:  # it saw no position
        return
    if partial[size + 1] == 0:
        copy_bytes(partial, later, 4 * (size + 2))
        return
    rise = later[size] - partial[size]
    lower = lane_max(exp(splat(-abs(rise))))
    old, new = (lower, f32(1)) if rise > 0 else (f32(1), lower)
    for i in range(0, size, LANES):
        store(partial + i, load(partial + i) * old + load(later + i) * new)
    partial[size], partial[size + 1] = max(partial[size], later[size]), partial[size + 1] * old + later[size + 1] * new


@kernel
def write_output(attention: AttentionRecord, row: int, query_head: int, partial: Floats, apart: int) -> None:
    """The second head of a pair writes both. The first one's partial lies `apart` floats earlier."""
    end, size = attention.heads.head_stride, value_stride(attention.heads)
    total = partial[end + 1]
    if attention.sinks:
        total += math.exp(attention.sinks[query_head] - partial[end])
    if attention.heads.cache_encoding == HEAD_INT8:
        rotate(partial, size)
    for i in range(0, size, LANES):
        store(partial + i, load(partial + i) * (f32(1) / total))
    if not attention.is_paired:
        write_values(attention.target, row, query_head * size, partial, size)
    elif query_head % 2:
        copy_bytes(partial, partial + -apart, 4 * PANEL // 2)
        write_values(attention.target, row, query_head // 2 * PANEL, partial, PANEL)
