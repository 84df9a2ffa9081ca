"""Attention over token slots, for prefill and decode alike.

Keys and values are gathered into panels, and meet all the queries that share them in the tiles.
A query has one row of scores and one maximum, and its sums run in order of absolute position across the
boundary between shared and own slots. So its bits do not depend on where that boundary is, or on its company.

A task lists the addresses of its keys first, and reads them and then the values as one stream. Each pass prefetches
KEYS_AHEAD entries on, and the list ends with the start of the next pass, so memory stays busy from task to task.
"""

import math

from logitry.backends.native.kernels.endings import key_offset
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
from logitry.backends.native.kernels.ranking import row_max
from logitry.backends.native.kernels.rows import PAIRED, encode, load_stored
from logitry.backends.native.kernels.vectors import (
    exp,
    interleave_bfloat16,
    keep_lanes,
    lane_sum,
    load,
    rough_exp2,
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
    KEYS_AHEAD,
    PAGE_SLOTS,
    PANEL_VALUES,
    STRIP,
    TILE_ROWS,
    Attention,
    Block,
    Model,
    Token,
)

_PANEL_ROW = 4 * STRIP  # bytes
_LINE = 64
_LOG2_E = 1 / math.log(2)


@kernel
def _is_paired(model: Model) -> bool:
    return PAIRED and model.cache_precision == BFLOAT16


@kernel
def _first_seen(attention: Attention, token: Token) -> int:
    return max(token.position + 1 - attention.window, 0) if attention.window else 0


@kernel
def _locate(attention: Attention, head: int, token: Token, start: int, stop: int, shift: int, keys: Longs) -> int:
    """List the addresses of the keys at these positions, plus `shift`. Returns how many they are."""
    page_bytes, key_bytes, cache = attention.model.page_bytes, attention.model.key_bytes, address_of(attention.cache)
    prompt_length, prompt_slots, own_slots = token.prompt_length, token.prompt_slots, token.own_slots
    for position in range(start, stop):
        slot = prompt_slots[position] if position < prompt_length else own_slots[position - prompt_length]
        keys[position - start] = cache + shift + key_offset(page_bytes, key_bytes, head, slot)
    return max(stop - start, 0)


@kernel
def _prefetch(addresses: Longs, count: int, shift: int, size: int) -> None:
    for index in range(count):
        for offset in range(0, size, 2 * _LINE):
            prefetch(as_bytes(addresses[index] + shift + offset))
            prefetch(as_bytes(addresses[index] + shift + offset + _LINE))


@kernel
def _tiles(
    model: Model, a: Bytes, a_stride: int, rows: int, panel: Bytes, depth: int, c: Floats, c_stride: int, add: int
) -> None:
    precision = BFLOAT16 if _is_paired(model) else FLOAT32
    for row in range(0, rows, TILE_ROWS):
        tile = tile_for(model, precision, False, min(rows - row, TILE_ROWS))
        call_tile(tile, a + row * a_stride, a_stride, panel, depth, c + row * c_stride, 4 * c_stride, add, panel, 0)


@kernel
def _exponentiate(model: Model, scores: Floats, start: int, stop: int, extent: int) -> float:
    """Turn scores[start:stop] into weights in place, and the rest of scores[:extent] into zeros. Returns their sum."""
    for i in range(0, start, LANES):
        store(scores + i, keep_lanes(load(scores + i), -(1 << min(start - i, LANES)), -math.inf))
    for i in range(stop - stop % LANES, extent + 2 * LANES, LANES):
        store(scores + i, keep_lanes(load(scores + i), (1 << max(stop - i, 0)) - 1, -math.inf))
    peak, scale, total = row_max(scores, extent), f32(1 / math.sqrt(model.head_width)), splat(0)
    if _is_paired(model):
        for i in range(0, extent, LANES):
            weights = rough_exp2((load(scores + i) - peak) * (scale * f32(_LOG2_E)))
            total = total + weights
            store_bfloat16(as_bytes(scores) + 2 * i, weights)
    else:
        for i in range(0, extent, LANES):
            weights = exp((load(scores + i) - peak) * scale)
            total = total + weights
            store(scores + i, weights)
    return lane_sum(total)


@kernel
def _score(
    model: Model, keys: Longs, count: int, queries: Bytes, rows: int, scores: Floats, stride: int, panel: Bytes
) -> None:
    """Works in whole vectors of keys, so the scores just past `count` are left meaningless."""
    size, key_bytes, widens = model.head_stride, model.key_bytes, model.cache_precision == BFLOAT16 and not PAIRED
    for start in range(0, count, STRIP):
        for first in range(start, min(start + STRIP, count), LANES):
            _prefetch(keys + (first + KEYS_AHEAD), min(count - first, LANES), 0, key_bytes)
            column = panel + 4 * (first - start)
            for offset in range(0, key_bytes, 4 * LANES):
                if widens:
                    transpose_widening(column + offset // 2 * _PANEL_ROW, _PANEL_ROW, keys + first, offset)
                else:
                    transpose(column + offset // 4 * _PANEL_ROW, _PANEL_ROW, keys + first, offset)
        _tiles(model, queries, model.query_bytes, rows, panel, size, scores + start, stride, 0)


@kernel
def _mix(
    model: Model, keys: Longs, count: int, weights: Bytes, stride: int, rows: int, mixed: Floats, panel: Bytes
) -> None:
    size, key_bytes, precision, paired = model.head_stride, model.key_bytes, model.cache_precision, _is_paired(model)
    to_value, part_bytes = PAGE_SLOTS * key_bytes, key_bytes * STRIP // size
    for start in range(0, count, PANEL_VALUES):
        depth = min(count - start, PANEL_VALUES)
        for part in range(size // STRIP):
            shift = to_value + part * part_bytes
            for index in range(start, start + depth, 1 + paired):
                value, row = as_bytes(keys[index] + shift), index - start
                if paired:  # a position past the end has a weight of zero
                    _prefetch(keys + (index + KEYS_AHEAD), 2, shift, 2 * STRIP)
                    odd = as_bytes(keys[min(index + 1, count - 1)] + shift)
                    for i in range(0, STRIP, 2 * LANES):
                        interleave_bfloat16(panel + (row * (_PANEL_ROW // 2) + 4 * i), value + 2 * i, odd + 2 * i)
                else:
                    _prefetch(keys + (index + KEYS_AHEAD), 1, shift, part_bytes)
                    for i in range(0, STRIP, LANES):
                        store(panel + (row * _PANEL_ROW + 4 * i), load_stored(value, i, precision))
            first_weights, outputs = weights + start * (2 if paired else 4), mixed + part * STRIP
            _tiles(model, first_weights, 4 * stride, rows, panel, depth + (depth & paired), outputs, size, 1)


@kernel
def _write_outputs(attention: Attention, head: int, block: Block, mixed: Floats, totals: Floats) -> None:
    model = attention.model
    strips, query = model.head_stride // STRIP, 0
    for token in range(block.first, block.first + block.count):
        target = attention.target + token * attention.target_stride
        for member in range(head * model.group_heads, (head + 1) * model.group_heads):
            for strip in range(strips):
                values = mixed + (query * strips + strip) * STRIP
                for i in range(0, STRIP, LANES):
                    store(values + i, load(values + i) * (f32(1) / totals[query]))
                encode(target + (member * strips + strip) * model.input_bytes, values, model.precision)
            query += 1


@kernel
def _list_next_task(attention: Attention, task: int, keys: Longs) -> None:
    """Its first keys, shifted so that the pass over the values finds them."""
    model = attention.model
    head, number = divmod(task + 1, attention.block_count[0])
    if head < model.kv_heads:
        token = model.batch.tokens + (model.batch.blocks + number).first
        start = _first_seen(attention, token)
        stop = min(start + KEYS_AHEAD, token.position + 1)
        _locate(attention, head, token, start, stop, -PAGE_SLOTS * model.key_bytes, keys)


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

    queries = model.queries + (head * model.token_capacity + block.first) * members * model.query_bytes
    panel = model.scratch + thread * model.scratch_bytes
    mixed = as_floats(panel + max(size, PANEL_VALUES) * _PANEL_ROW)  # [rows, size]
    scores = mixed + rows * size  # [rows, stride], from position `base`
    totals = scores + rows * stride
    keys = as_longs(totals + 2 * rows)  # the shared ones, then each token's own

    listed = _locate(attention, head, tokens + (block.count - 1), base, shared, 0, keys)
    for index in range(block.count):
        listed += _locate(attention, head, tokens + index, shared, (tokens + index).position + 1, 0, keys + listed)
    for index in range(KEYS_AHEAD + 1):
        keys[listed + index] = keys[min(index, listed - 1)] + PAGE_SLOTS * model.key_bytes

    _score(model, keys, shared - base, queries, rows, scores, stride, panel)
    own_keys = keys + (shared - base)
    for index in range(block.count):
        token, row = tokens + index, index * members
        own, own_scores = max(token.position + 1 - shared, 0), scores + (row * stride + shared - base)
        _score(model, own_keys, own, queries + row * model.query_bytes, members, own_scores, stride, panel)
        own_keys = own_keys + own
        start, stop = _first_seen(attention, token) - base, token.position + 1 - base
        for query in range(row, row + members):
            totals[query] = _exponentiate(model, scores + query * stride, start, stop, shared - base + own)

    _list_next_task(attention, task, keys + listed)
    for i in range(0, rows * size, LANES):
        store(mixed + i, splat(0))
    _mix(model, keys, shared - base, as_bytes(scores), stride, rows, mixed, panel)
    own_keys = keys + (shared - base)
    for index in range(block.count):
        own, row = max((tokens + index).position + 1 - shared, 0), index * members
        own_weights = as_bytes(scores + row * stride) + (shared - base) * item_bytes
        _mix(model, own_keys, own, own_weights, stride, members, mixed + row * size, panel)
        own_keys = own_keys + own
    _write_outputs(attention, head, block, mixed, totals)
    return 0
