"""Attention's two products. Keys and values are gathered from their slots into panels, and meet queries in the tiles.

Both read a list of the keys' addresses as one stream, and prefetch KEYS_AHEAD entries on.
"""

from logitry.backends.native.constants import (
    BFLOAT16,
    CACHE_LINE,
    KEYS_AHEAD,
    PAGE_SLOTS,
    PANEL,
    TILE_ROWS,
)
from logitry.backends.native.kernels.language import (
    LANES,
    TARGET,
    address_of,
    as_bytes,
    call_tile,
    kernel,
    prefetch,
)
from logitry.backends.native.kernels.model.encoding import load_stored
from logitry.backends.native.kernels.model.heads import key_offset
from logitry.backends.native.kernels.vectors import (
    interleave_bfloat16,
    store,
    transpose,
    transpose_widening,
)
from logitry.backends.native.memory import Bytes, Floats, Longs
from logitry.backends.native.records.batch import TokenRecord
from logitry.backends.native.records.ops import AttentionRecord

_PANEL_ROW = 4 * PANEL  # bytes
_MULTIPLIES_PAIRS = TARGET.multiplies_bfloat16  # a constant, so that the other path is not compiled


@kernel
def is_paired(attention: AttentionRecord) -> bool:
    return _MULTIPLIES_PAIRS and attention.heads.query_encoding == BFLOAT16


@kernel
def first_seen(attention: AttentionRecord, token: TokenRecord) -> int:
    return max(token.position + 1 - attention.sliding_window, 0) if attention.sliding_window else 0


@kernel
def end_seen(attention: AttentionRecord, token: TokenRecord) -> int:
    return token.source_length if attention.over_source else token.position + 1


@kernel
def locate(
    attention: AttentionRecord, head: int, token: TokenRecord, start: int, stop: int, shift: int, keys: Longs
) -> int:
    """List the addresses of the keys at these positions, plus `shift`. Returns how many they are."""
    heads = attention.heads
    page_bytes, key_bytes, cache = heads.page_bytes, heads.key_bytes, address_of(heads.cache)
    prompt_length, prompt_slots, own_slots = token.prompt_length, token.prompt_slots, token.own_slots
    if attention.over_source:
        prompt_length, prompt_slots = token.source_length, prompt_slots + -token.source_length
    slot_map = heads.slot_map
    for position in range(start, stop):
        slot = prompt_slots[position] if position < prompt_length else own_slots[position - prompt_length]
        if slot_map:
            slot = slot_map[slot]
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
    attention: AttentionRecord,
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
def score(
    attention: AttentionRecord,
    keys: Longs,
    count: int,
    queries: Bytes,
    rows: int,
    scores: Floats,
    stride: int,
    panel: Bytes,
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
def mix(
    attention: AttentionRecord,
    keys: Longs,
    count: int,
    weights: Bytes,
    stride: int,
    rows: int,
    mixed: Floats,
    panel: Bytes,
) -> None:
    """Adds to the partials at `mixed`."""
    heads, paired = attention.heads, is_paired(attention)
    size, key_bytes, encoding = heads.head_stride, heads.key_bytes, heads.cache_encoding
    to_value, part_bytes = PAGE_SLOTS * key_bytes, key_bytes * PANEL // size
    for part in range(size // PANEL if count else 0):
        shift = to_value + part * part_bytes
        for index in range(0, count, 2 if paired else 1):
            value = as_bytes(keys[index] + shift)
            if paired:  # a position past the end has a weight of zero
                _prefetch(keys + (index + KEYS_AHEAD), 2, shift, 2 * PANEL)
                odd = as_bytes(keys[min(index + 1, count - 1)] + shift)
                for i in range(0, PANEL, 2 * LANES):
                    interleave_bfloat16(panel + (index * (_PANEL_ROW // 2) + 4 * i), value + 2 * i, odd + 2 * i)
            else:
                _prefetch(keys + (index + KEYS_AHEAD), 1, shift, part_bytes)
                for i in range(0, PANEL, LANES):
                    store(panel + (index * _PANEL_ROW + 4 * i), load_stored(value, i, encoding))
        depth = count + count % 2 if paired else count
        _tiles(attention, weights, 4 * stride, rows, panel, depth, mixed + part * PANEL, size + LANES, 1)
