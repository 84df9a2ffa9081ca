"""A query's softmax, one split of positions at a time.

A *partial* is what some positions give: their weighted values [head_stride], then their largest scaled score, then the
sum of their weights, which are relative to that score.
"""

import math

from logitry.backends.native.constants import (
    PANEL,
)
from logitry.backends.native.kernels.language import (
    LANES,
    as_bytes,
    copy_bytes,
    f32,
    kernel,
)
from logitry.backends.native.kernels.model.encoding import write_panel
from logitry.backends.native.kernels.model.epilogues import soft_cap
from logitry.backends.native.kernels.model.keys import is_paired
from logitry.backends.native.kernels.selection.ranking import row_max
from logitry.backends.native.kernels.vectors import (
    exp,
    keep_lanes,
    lane_max,
    lane_sum,
    load,
    rough_exp2,
    splat,
    store,
    store_bfloat16,
)
from logitry.backends.native.memory import Floats
from logitry.backends.native.records.ops import AttentionRecord

_LOG2_E = 1 / math.log(2)


@kernel
def add_relative_bias(
    attention: AttentionRecord, query_head: int, scores: Floats, count: int, first_distance: int
) -> None:
    reach = attention.bias_reach
    centre = attention.relative_bias + (query_head * (2 * reach + 1) + reach)
    for i in range(0, count, LANES):
        store(scores + i, load(scores + i) + load(centre + min(max(first_distance + i, -reach), reach + 1 - LANES)))


@kernel
def exponentiate(attention: AttentionRecord, scores: Floats, start: int, stop: int, extent: int) -> tuple[float, float]:
    """Turn scores[start:stop] into weights in place, and the rest of scores[:extent] into zeros.

    Returns the end of a partial.
    """
    scale = attention.scale
    if attention.softcap:
        soft_cap(scores, stop, scale, attention.softcap)
        scale = f32(1)
    for i in range(0, start, LANES):
        store(scores + i, keep_lanes(load(scores + i), -(1 << min(start - i, LANES)), -math.inf))
    for i in range(stop - stop % LANES, extent + 2 * LANES, LANES):
        store(scores + i, keep_lanes(load(scores + i), (1 << max(stop - i, 0)) - 1, -math.inf))
    peak, total = row_max(scores, extent), splat(0)
    if is_paired(attention):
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
def write_output(attention: AttentionRecord, row: int, query_head: int, partial: Floats) -> None:
    size = attention.heads.head_stride
    total = partial[size + 1]
    if attention.sinks:
        total += math.exp(attention.sinks[query_head] - partial[size])
    for start in range(0, size, PANEL):
        for i in range(start, start + PANEL, LANES):
            store(partial + i, load(partial + i) * (f32(1) / total))
        write_panel(attention.target, row, (query_head * size + start) // PANEL, partial + start)
