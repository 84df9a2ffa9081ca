"""Attention over token slots, for prefill and decode alike.

Keys and values are gathered into panels, STRIP positions at a time, and meet all the queries that share them in the
tiles. A query has one row of scores and one maximum, and its sums run in order of absolute position across the
boundary between shared and own slots. So its bits do not depend on where that boundary is, or on its company.
"""

import math

from logitry.backends.native.kernels.endings import entry_offset
from logitry.backends.native.kernels.language import (
    LANES,
    address_of,
    as_bytes,
    as_floats,
    as_longs,
    call_tile,
    f32,
    kernel,
    prefetch,
)
from logitry.backends.native.kernels.product import tile_for
from logitry.backends.native.kernels.rows import PAIRED, encode, load_stored
from logitry.backends.native.kernels.vectors import (
    exp,
    interleave_bfloat16,
    keep_lanes,
    lane_max,
    lane_sum,
    larger,
    load,
    splat,
    store,
    store_bfloat16,
    transpose,
    transpose_widening,
)
from logitry.backends.native.memory import Bytes, Floats, Longs
from logitry.backends.native.records import (
    BFLOAT16,
    COUNT_TASKS,
    FLOAT32,
    STRIP,
    TILE_ROWS,
    Attention,
    Model,
    Token,
)

_PANEL_ROW = 4 * STRIP  # bytes
_LINE = 64


@kernel
def _is_paired(model: Model) -> bool:
    return PAIRED and model.cache_precision == BFLOAT16


@kernel
def _locate(attention: Attention, head: int, token: Token, start: int, stop: int, entries: Longs) -> None:
    """The addresses of the keys at these positions. The last is repeated, for whole vectors and for prefetching."""
    model, cache, prompt_length = attention.model, address_of(attention.cache), token.prompt_length
    for position in range(start, stop):
        own = position - prompt_length
        slot = token.prompt_slots[position] if own < 0 else token.own_slots[own]
        entries[position - start] = cache + entry_offset(model, head, slot)
    for index in range(stop - start, stop - start + 2 * LANES):
        entries[index] = entries[index - 1]


@kernel
def _tiles(
    model: Model, a: Bytes, a_stride: int, rows: int, panel: Bytes, depth: int, c: Floats, c_stride: int, add: int
) -> None:
    precision = BFLOAT16 if _is_paired(model) else FLOAT32
    for row in range(0, rows, TILE_ROWS):
        tile = tile_for(model, precision, False, min(rows - row, TILE_ROWS))
        call_tile(tile, a + row * a_stride, a_stride, panel, depth, c + row * c_stride, 4 * c_stride, add, panel, 0)


@kernel
def _score(
    model: Model, entries: Longs, count: int, queries: Bytes, rows: int, scores: Floats, stride: int, panel: Bytes
) -> None:
    size = model.head_stride
    key_bytes, widens = (
        size * (4 if model.cache_precision == FLOAT32 else 2),
        model.cache_precision == BFLOAT16 and not PAIRED,
    )
    for start in range(0, count, STRIP):
        for first in range(start, min(start + STRIP, count), LANES):
            for index in range(first + LANES, first + 2 * LANES):  # the next keys, and their values
                for offset in range(0, 2 * key_bytes, _LINE):
                    prefetch(as_bytes(entries[index] + offset))
            for offset in range(0, key_bytes, 4 * LANES):
                column = panel + 4 * (first - start)
                if widens:
                    transpose_widening(column + offset // 2 * _PANEL_ROW, _PANEL_ROW, entries + first, offset)
                else:
                    transpose(column + offset // 4 * _PANEL_ROW, _PANEL_ROW, entries + first, offset)
        _tiles(model, queries, size * (2 if _is_paired(model) else 4), rows, panel, size, scores + start, stride, 0)


@kernel
def _lanes_within(index: int, start: int, stop: int) -> int:
    return (1 << min(max(stop - index, 0), LANES)) - 1 & -(1 << min(max(start - index, 0), LANES))


@kernel
def _exponentiate(model: Model, scores: Floats, start: int, stop: int, extent: int) -> float:
    """Turn scores[start:stop] into weights in place, and the rest of scores[:extent] into zeros. Returns their sum."""
    peaks, total, paired = splat(-math.inf), splat(0), _is_paired(model)
    for i in range(0, extent, LANES):
        if i < start or i + LANES > stop:
            store(scores + i, keep_lanes(load(scores + i), _lanes_within(i, start, stop), -math.inf))
        peaks = larger(peaks, load(scores + i))
    peak, scale = lane_max(peaks), f32(1 / math.sqrt(model.head_width))
    for i in range(0, extent, LANES):
        weights = exp((load(scores + i) - peak) * scale)
        total = total + weights
        if paired:
            store_bfloat16(as_bytes(scores) + 2 * i, weights)
        else:
            store(scores + i, weights)
    return lane_sum(total)


@kernel
def _mix(
    model: Model, entries: Longs, count: int, weights: Bytes, stride: int, rows: int, mixed: Floats, panel: Bytes
) -> None:
    size, precision, paired = model.head_stride, model.cache_precision, _is_paired(model)
    for start in range(0, count, STRIP):
        depth = min(count - start, STRIP)
        for column in range(0, size, STRIP):
            if paired:
                depth += depth % 2  # the position past the end has a weight of zero
                for index in range(0, depth, 2):
                    even, odd = as_bytes(entries[start + index]), as_bytes(entries[start + index + 1])
                    for i in range(0, STRIP, 2 * LANES):
                        offset = 2 * (size + column + i)
                        interleave_bfloat16(panel + (index // 2 * _PANEL_ROW + 4 * i), even + offset, odd + offset)
            else:
                for index in range(depth):
                    for i in range(0, STRIP, LANES):
                        value = load_stored(as_bytes(entries[start + index]), size + column + i, precision)
                        store(panel + (index * _PANEL_ROW + 4 * i), value)
            _tiles(
                model, weights + start * (2 if paired else 4), 4 * stride, rows, panel, depth, mixed + column, size, 1
            )


@kernel
def _first_seen(attention: Attention, token: Token) -> int:
    return max(token.position + 1 - attention.window, 0) if attention.window else 0


@kernel
def attend(attention: Attention, task: int, thread: int) -> int:
    model = attention.model
    if task == COUNT_TASKS:
        return attention.block_count[0] * model.kv_heads
    head, number = divmod(task, attention.block_count[0])
    block = model.batch.blocks + number
    tokens, members, size = model.batch.tokens + block.first, model.group_heads, model.head_stride
    rows, item_bytes = block.count * members, 2 if _is_paired(model) else 4
    base, end = _first_seen(attention, tokens), 0
    for index in range(block.count):
        base, end = min(base, _first_seen(attention, tokens + index)), max(end, (tokens + index).position + 1)
    base -= base % STRIP
    shared, stride = max(block.shared, base), ((end - base) // STRIP + 2) * STRIP + LANES

    queries = model.queries + (head * model.token_capacity + block.first) * members * size * item_bytes
    panel = model.scratch + thread * model.scratch_bytes
    mixed = as_floats(panel + size * _PANEL_ROW)  # [rows, size]
    scores = mixed + rows * size  # [rows, stride], from position `base`
    totals = scores + rows * stride
    entries = as_longs(totals + 2 * rows) + 1
    own_entries = entries + (shared - base + 2 * LANES)

    _locate(attention, head, tokens + (block.count - 1), base, shared, entries)
    _score(model, entries, shared - base, queries, rows, scores, stride, panel)
    for index in range(block.count):
        token, row = tokens + index, index * members
        stop = token.position + 1
        if stop > shared:
            _locate(attention, head, token, shared, stop, own_entries)
            own_scores = scores + (row * stride + shared - base)
            _score(
                model, own_entries, stop - shared, queries + row * size * item_bytes, members, own_scores, stride, panel
            )
        for query in range(row, row + members):
            start, extent = _first_seen(attention, token) - base, max(stop, shared) - base
            totals[query] = _exponentiate(model, scores + query * stride, start, stop - base, extent)
    for i in range(0, rows * size, LANES):
        store(mixed + i, splat(0))
    _mix(model, entries, shared - base, as_bytes(scores), stride, rows, mixed, panel)
    for index in range(block.count):
        token, row = tokens + index, index * members
        if token.position >= shared:
            _locate(attention, head, token, shared, token.position + 1, own_entries)
            own_weights = as_bytes(scores + row * stride) + (shared - base) * item_bytes
            _mix(
                model, own_entries, token.position + 1 - shared, own_weights, stride, members, mixed + row * size, panel
            )
        target = attention.target + (block.first + index) * attention.target_stride
        for column in range(0, members * size, STRIP):
            values, scale = mixed + (row * size + column), f32(1) / totals[row + column // size]
            for i in range(0, STRIP, LANES):
                store(values + i, load(values + i) * scale)
            encode(target, (head * members * size + column) // STRIP, values, model.precision)
    return 0
