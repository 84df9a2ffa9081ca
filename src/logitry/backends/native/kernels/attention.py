"""Attention over token slots, for prefill and decode alike.

Keys and values are gathered into panels, and meet all the queries that share them in the tiles.
A query has one row of scores and one maximum, and its sums run in order of absolute position across the
boundary between shared and own slots. So its bits do not depend on where that boundary is, or on its company.

A task lists the addresses of its keys first, and reads them and then the values as one stream. Each pass prefetches
KEYS_AHEAD entries on, and the list ends with the start of the next pass, so memory stays busy from task to task.
"""

import math

from logitry.backends.native.constants import (
    BFLOAT16,
    CACHE_LINE,
    COUNT_TASKS,
    KEYS_AHEAD,
    PAGE_SLOTS,
    PANEL,
    PANEL_VALUES,
    TILE_ROWS,
)
from logitry.backends.native.kernels.encoding import load_stored, write_panel
from logitry.backends.native.kernels.epilogues import soft_cap
from logitry.backends.native.kernels.heads import key_offset
from logitry.backends.native.kernels.language import (
    LANES,
    TARGET,
    address_of,
    as_bytes,
    as_floats,
    as_longs,
    call_tile,
    f32,
    kernel,
    prefetch,
)
from logitry.backends.native.kernels.ranking import row_max
from logitry.backends.native.kernels.rows import scratch_of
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
from logitry.backends.native.records.batch import QuerySet, Token
from logitry.backends.native.records.ops import Attention

_PANEL_ROW = 4 * PANEL  # bytes
_MULTIPLIES_PAIRS = TARGET.multiplies_bfloat16  # a constant, so that the other path is not compiled
_LOG2_E = 1 / math.log(2)


@kernel
def _is_paired(attention: Attention) -> bool:
    return _MULTIPLIES_PAIRS and attention.heads.query_encoding == BFLOAT16


@kernel
def _first_seen(attention: Attention, token: Token) -> int:
    return max(token.position + 1 - attention.sliding_window, 0) if attention.sliding_window else 0


@kernel
def _end_seen(attention: Attention, token: Token) -> int:
    return token.source_length if attention.over_source else token.position + 1


@kernel
def _locate(attention: Attention, head: int, token: Token, start: int, stop: int, shift: int, keys: Longs) -> int:
    """List the addresses of the keys at these positions, plus `shift`. Returns how many they are."""
    heads = attention.heads
    page_bytes, key_bytes, cache = heads.page_bytes, heads.key_bytes, address_of(heads.cache)
    prompt_length, prompt_slots, own_slots = token.prompt_length, token.prompt_slots, token.own_slots
    if attention.over_source:
        prompt_length, prompt_slots = token.source_length, prompt_slots + -token.source_length
    for position in range(start, stop):
        slot = prompt_slots[position] if position < prompt_length else own_slots[position - prompt_length]
        keys[position - start] = cache + shift + key_offset(page_bytes, key_bytes, head, slot)
    return max(stop - start, 0)


@kernel
def _prefetch(addresses: Longs, count: int, shift: int, size: int) -> None:
    for index in range(count):
        for offset in range(0, size, 2 * CACHE_LINE):
            prefetch(as_bytes(addresses[index] + shift + offset))
            prefetch(as_bytes(addresses[index] + shift + offset + CACHE_LINE))


@kernel
def _tiles(
    attention: Attention,
    a: Bytes,
    a_stride: int,
    rows: int,
    panel: Bytes,
    depth: int,
    c: Floats,
    c_stride: int,
    add: int,
) -> None:
    for row in range(0, rows, TILE_ROWS):
        tile = attention.tiles[min(rows - row, TILE_ROWS) - 1]
        call_tile(tile, a + row * a_stride, a_stride, panel, depth, c + row * c_stride, 4 * c_stride, add, panel, 0)


@kernel
def _add_relative_bias(attention: Attention, query_head: int, scores: Floats, count: int, first_distance: int) -> None:
    reach = attention.bias_reach
    centre = attention.relative_bias + (query_head * (2 * reach + 1) + reach)
    for i in range(0, count, LANES):
        store(scores + i, load(scores + i) + load(centre + min(max(first_distance + i, -reach), reach + 1 - LANES)))


@kernel
def _exponentiate(attention: Attention, query_head: int, scores: Floats, start: int, stop: int, extent: int) -> float:
    """Turn scores[start:stop] into weights in place, and the rest of scores[:extent] into zeros. Returns their sum."""
    scale = attention.scale
    if attention.softcap:
        soft_cap(scores, stop, scale, attention.softcap)
        scale = f32(1)
    for i in range(0, start, LANES):
        store(scores + i, keep_lanes(load(scores + i), -(1 << min(start - i, LANES)), -math.inf))
    for i in range(stop - stop % LANES, extent + 2 * LANES, LANES):
        store(scores + i, keep_lanes(load(scores + i), (1 << max(stop - i, 0)) - 1, -math.inf))
    peak, total, sink_weight = row_max(scores, extent), splat(0), f32(0)
    if attention.sinks:
        sink = attention.sinks[query_head] / scale
        peak = max(peak, sink)
        sink_weight = math.exp((sink - peak) * scale)
    if _is_paired(attention):
        for i in range(0, extent, LANES):
            weights = rough_exp2((load(scores + i) - peak) * (scale * f32(_LOG2_E)))
            total = total + weights
            store_bfloat16(as_bytes(scores) + 2 * i, weights)
    else:
        for i in range(0, extent, LANES):
            weights = exp((load(scores + i) - peak) * scale)
            total = total + weights
            store(scores + i, weights)
    return lane_sum(total) + sink_weight


@kernel
def _score(
    attention: Attention, keys: Longs, count: int, queries: Bytes, rows: int, scores: Floats, stride: int, panel: Bytes
) -> None:
    """Works in whole vectors of keys, so the scores just past `count` are left meaningless."""
    heads = attention.heads
    size, key_bytes, widens = (
        heads.head_stride,
        heads.key_bytes,
        heads.cache_encoding == BFLOAT16 and not _MULTIPLIES_PAIRS,
    )
    for start in range(0, count, PANEL):
        for first in range(start, min(start + PANEL, count), LANES):
            _prefetch(keys + (first + KEYS_AHEAD), min(count - first, LANES), 0, key_bytes)
            column = panel + 4 * (first - start)
            for offset in range(0, key_bytes, 4 * LANES):
                if widens:
                    transpose_widening(column + offset // 2 * _PANEL_ROW, _PANEL_ROW, keys + first, offset)
                else:
                    transpose(column + offset // 4 * _PANEL_ROW, _PANEL_ROW, keys + first, offset)
        _tiles(attention, queries, heads.query_bytes, rows, panel, size, scores + start, stride, 0)


@kernel
def _mix(
    attention: Attention, keys: Longs, count: int, weights: Bytes, stride: int, rows: int, mixed: Floats, panel: Bytes
) -> None:
    heads, paired = attention.heads, _is_paired(attention)
    size, key_bytes, encoding = heads.head_stride, heads.key_bytes, heads.cache_encoding
    to_value, part_bytes = PAGE_SLOTS * key_bytes, key_bytes * PANEL // size
    for start in range(0, count, PANEL_VALUES):
        depth = min(count - start, PANEL_VALUES)
        for part in range(size // PANEL):
            shift = to_value + part * part_bytes
            for index in range(start, start + depth, 2 if paired else 1):
                value, row = as_bytes(keys[index] + shift), index - start
                if paired:  # a position past the end has a weight of zero
                    _prefetch(keys + (index + KEYS_AHEAD), 2, shift, 2 * PANEL)
                    odd = as_bytes(keys[min(index + 1, count - 1)] + shift)
                    for i in range(0, PANEL, 2 * LANES):
                        interleave_bfloat16(panel + (row * (_PANEL_ROW // 2) + 4 * i), value + 2 * i, odd + 2 * i)
                else:
                    _prefetch(keys + (index + KEYS_AHEAD), 1, shift, part_bytes)
                    for i in range(0, PANEL, LANES):
                        store(panel + (row * _PANEL_ROW + 4 * i), load_stored(value, i, encoding))
            first_weights, outputs = weights + start * (2 if paired else 4), mixed + part * PANEL
            whole_depth = depth + depth % 2 if paired else depth
            _tiles(attention, first_weights, 4 * stride, rows, panel, whole_depth, outputs, size, 1)


@kernel
def _write_outputs(attention: Attention, head: int, query_set: QuerySet, mixed: Floats, totals: Floats) -> None:
    heads = attention.heads
    panels, query = heads.head_stride // PANEL, 0
    for token in range(query_set.first, query_set.first + query_set.count):
        for member in range(head * heads.group_heads, (head + 1) * heads.group_heads):
            for panel in range(panels):
                values = mixed + (query * panels + panel) * PANEL
                for i in range(0, PANEL, LANES):
                    store(values + i, load(values + i) * (f32(1) / totals[query]))
                write_panel(attention.target, token, member * panels + panel, values)
            query += 1


@kernel
def _list_next_task(attention: Attention, task: int, keys: Longs) -> None:
    """Its first keys, shifted so that the pass over the values finds them."""
    heads = attention.heads
    head, number = divmod(task + 1, attention.set_count[0])
    if head < heads.kv_heads:
        token = heads.batch.tokens + (heads.batch.query_sets + number).first
        start = _first_seen(attention, token)
        stop = min(start + KEYS_AHEAD, _end_seen(attention, token))
        _locate(attention, head, token, start, stop, -PAGE_SLOTS * heads.key_bytes, keys)


@kernel
def attend(attention: Attention, task: int, thread: int) -> int:
    heads = attention.heads
    if task == COUNT_TASKS:
        return attention.set_count[0] * heads.kv_heads
    head, number = divmod(task, attention.set_count[0])
    query_set = heads.batch.query_sets + number
    tokens, members, size = heads.batch.tokens + query_set.first, heads.group_heads, heads.head_stride
    rows, item_bytes = query_set.count * members, 2 if _is_paired(attention) else 4
    base, end = _first_seen(attention, tokens), 0
    for index in range(query_set.count):
        base, end = min(base, _first_seen(attention, tokens + index)), max(end, _end_seen(attention, tokens + index))
    base -= base % PANEL
    shared = end if attention.over_source else max(query_set.shared, base)
    stride = ((end - base) // PANEL + 2) * PANEL + LANES

    queries = heads.queries + (head * heads.token_capacity + query_set.first) * members * heads.query_bytes
    panel = scratch_of(attention.step, thread)
    mixed = as_floats(panel + max(size, PANEL_VALUES) * _PANEL_ROW)  # [rows, size]
    scores = mixed + rows * size  # [rows, stride], from position `base`
    totals = scores + rows * stride
    keys = as_longs(totals + 2 * rows)  # the shared ones, then each token's own

    listed = _locate(attention, head, tokens + (query_set.count - 1), base, shared, 0, keys)
    for index in range(query_set.count):
        token = tokens + index
        listed += _locate(attention, head, token, shared, _end_seen(attention, token), 0, keys + listed)
    for index in range(KEYS_AHEAD + 1):
        keys[listed + index] = keys[min(index, listed - 1)] + PAGE_SLOTS * heads.key_bytes

    _score(attention, keys, shared - base, queries, rows, scores, stride, panel)
    own_keys = keys + (shared - base)
    for index in range(query_set.count):
        token, row = tokens + index, index * members
        own, own_scores = max(_end_seen(attention, token) - shared, 0), scores + (row * stride + shared - base)
        _score(attention, own_keys, own, queries + row * heads.query_bytes, members, own_scores, stride, panel)
        own_keys = own_keys + own
        start, stop = _first_seen(attention, token) - base, _end_seen(attention, token) - base
        for member in range(members):
            query, query_head, extent = row + member, head * members + member, shared - base + own
            if attention.relative_bias:
                _add_relative_bias(attention, query_head, scores + query * stride, stop, base - token.position)
            totals[query] = _exponentiate(attention, query_head, scores + query * stride, start, stop, extent)

    _list_next_task(attention, task, keys + listed)
    for i in range(0, rows * size, LANES):
        store(mixed + i, splat(0))
    _mix(attention, keys, shared - base, as_bytes(scores), stride, rows, mixed, panel)
    own_keys = keys + (shared - base)
    for index in range(query_set.count):
        own, row = max(_end_seen(attention, tokens + index) - shared, 0), index * members
        own_weights = as_bytes(scores + row * stride) + (shared - base) * item_bytes
        _mix(attention, own_keys, own, own_weights, stride, members, mixed + row * size, panel)
        own_keys = own_keys + own
    _write_outputs(attention, head, query_set, mixed, totals)
    return 0
