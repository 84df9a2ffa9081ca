"""N-gram embeddings: looking them up, gating them by each stream, and convolving them into the streams."""

import math

import numpy as np

from logitry.backends.native.constants import COUNT_TASKS, PANEL
from logitry.backends.native.kernels.language import (
    LANES,
    address_of,
    as_bytes,
    as_floats,
    as_ints,
    as_longs,
    copy_bytes,
    f32,
    kernel,
    prefetch,
)
from logitry.backends.native.kernels.model.encoding import floats_of, load_stored, store_values, write_values
from logitry.backends.native.kernels.model.gating import gated
from logitry.backends.native.kernels.model.rows import inverse_deviation, row_tasks, scratch_of, task_rows
from logitry.backends.native.kernels.model.slots import listed_slot, stored_offset
from logitry.backends.native.kernels.model.streams import norm_of, stream_of
from logitry.backends.native.kernels.vectors import fma, keep_lanes, lane_sum, load, splat, store
from logitry.backends.native.memory import Bytes, Floats, Longs
from logitry.backends.native.records.batch import TokenRecord
from logitry.backends.native.records.streams import BLOCK, NgramGating, NgramLookup


@kernel
def _list_rows(lookup: NgramLookup, token: TokenRecord, rows: Longs) -> None:
    """The address of each head's."""
    table, head, first, is_cut = lookup.step.batch.table, 0, 0, False
    mixed = token.id * lookup.multipliers[0]
    for back in range(1, lookup.order):
        earlier = lookup.boundary
        if back <= token.position and not is_cut:  # the table lists a token's id where it lists its slot
            offset = address_of(listed_slot(token, token.position - back)) - address_of(table.slots)
            earlier = as_ints(address_of(table.tokens) + offset)[0]
        is_cut = earlier == lookup.boundary
        mixed ^= earlier * lookup.multipliers[back]
        for _ in range(lookup.heads_per_order):
            shard, within = divmod(first + mixed % lookup.sizes[head], lookup.shard_rows)
            rows[head] = lookup.shards[shard] + within * lookup.row_stride
            prefetch(as_bytes(rows[head]))
            head, first = head + 1, first + lookup.sizes[head]


@kernel
def _half(lookup: NgramLookup, stored: Bytes) -> float:
    return lookup.halves[np.int64(stored[0]) | np.int64(stored[1]) << 8]


@kernel
def _read_block(lookup: NgramLookup, block: Bytes, values: Floats) -> None:
    scale, minimum = _half(lookup, block), _half(lookup, block + 2) if lookup.has_minimum else f32(0)
    fifths, end = block + (2 + 2 * lookup.has_minimum), block + lookup.block_bytes
    for i in range(BLOCK):
        if lookup.bits == 8:
            level = np.int64(end[i - BLOCK])
        else:
            level = np.int64(end[i % (BLOCK // 2) - BLOCK // 2]) >> 4 * (i // (BLOCK // 2)) & 15
        if lookup.bits == 5:
            level |= (np.int64(fifths[i // 8]) >> i % 8 & 1) << 4
        values[i] = lookup.levels[level] * scale + minimum


@kernel
def _read_row(lookup: NgramLookup, row: Bytes, values: Floats) -> None:
    if lookup.levels:
        for block in range(lookup.head_width // BLOCK):
            _read_block(lookup, row + block * lookup.block_bytes, values + block * BLOCK)
    elif lookup.halves:
        for i in range(lookup.head_width):
            values[i] = _half(lookup, row + 2 * i)
    elif lookup.fp8_values:
        for i in range(lookup.head_width):
            values[i] = lookup.fp8_values[np.int64(row[i])]
    else:
        for i in range(0, lookup.head_width, LANES):
            store(values + i, load_stored(row, i, lookup.encoding))


@kernel
def look_up_ngrams(lookup: NgramLookup, task: int, thread: int) -> int:
    if task == COUNT_TASKS:
        return lookup.row_count[0]  # a row may have to wait for the disk
    heads, width = (lookup.order - 1) * lookup.heads_per_order, lookup.head_width
    rows = as_longs(scratch_of(lookup.step, thread))
    copied = as_bytes(rows + heads)  # since a whole vector could reach past the table's end
    values = as_floats(copied + 4 * (width + LANES))
    _list_rows(lookup, lookup.step.batch.tokens + task, rows)
    for head in range(heads):
        copy_bytes(copied, as_bytes(rows[head]), lookup.row_bytes)
        _read_row(lookup, copied, values + head * width)
    for i in range(0, PANEL, LANES):
        store(values + (heads * width + i), splat(0))
    write_values(lookup.target, task, 0, values, heads * width)
    return 0


@kernel
def _stored(gating: NgramGating, token: TokenRecord, position: int) -> Bytes:
    return gating.cache + stored_offset(gating.page_bytes, gating.slot_bytes, token, position)


@kernel
def gate_ngrams(gating: NgramGating, task: int, thread: int) -> int:
    streams = gating.streams
    if task == COUNT_TASKS:
        return row_tasks(streams.row_count)
    count, width, stride, epsilon = streams.count, streams.width, streams.stride, streams.epsilon
    kept, (first_row, end_row) = as_floats(scratch_of(streams.step, thread)), task_rows(streams.row_count, task)
    for row in range(first_row, end_row):
        token, keys = streams.step.batch.tokens + row, floats_of(gating.projected, row)
        value = keys + count * stride
        spread = f32(1) / inverse_deviation(value, stride, width, 0, f32(1e-30))
        for i in range(0, gating.channels, LANES):
            store(kept + i, load(value + i) if i < stride else splat(0))
        for stream in range(count):
            key, products = keys + stream * stride, splat(0)
            query, (deviation, factors) = stream_of(streams, row, stream), norm_of(streams, row, stream)
            for i in range(0, stride, LANES):
                products = fma(load(key + i), load(query + i) * deviation * load(factors + i), products)
            agreement = lane_sum(products) * inverse_deviation(key, stride, width, 0, epsilon)
            root = math.sqrt(max(abs(agreement), f32(1e-6)))
            gate = f32(1) / (f32(1) + math.exp(-root if agreement > 0 else root if agreement < 0 else f32(0)))
            gating.gates[row * count + stream] = gate
            kept[width + stream] = gate / math.sqrt(gate * spread * gate * spread + epsilon)
        store_values(_stored(gating, token, token.position), kept, gating.channels, gating.cache_encoding)
    return 0


@kernel
def add_ngrams(gating: NgramGating, task: int, thread: int) -> int:
    streams = gating.streams
    if task == COUNT_TASKS:
        return row_tasks(streams.row_count) * streams.count
    count, stride, encoding = streams.count, streams.stride, gating.cache_encoding
    (task, stream), sums = divmod(task, count), as_floats(scratch_of(streams.step, thread))
    (first_row, end_row), lane = task_rows(streams.row_count, task), (streams.width + stream) % LANES
    for row in range(first_row, end_row):
        token = streams.step.batch.tokens + row
        for i in range(0, stride, LANES):
            store(sums + i, splat(0))
        for back in range(min(gating.taps, token.position // gating.dilation + 1)):
            stored = _stored(gating, token, token.position - back * gating.dilation)
            factor = lane_sum(keep_lanes(load_stored(stored, streams.width + stream - lane, encoding), 1 << lane, 0))
            weights = gating.weights + ((gating.taps - 1 - back) * count + stream) * stride
            for i in range(0, stride, LANES):
                store(sums + i, fma(load_stored(stored, i, encoding) * factor, load(weights + i), load(sums + i)))
        values, value = stream_of(streams, row, stream), floats_of(gating.projected, row) + count * stride
        for i in range(0, stride, LANES):
            update = load(value + i) * gating.gates[row * count + stream] + gated(load(sums + i), load(sums + i))
            store(values + i, load(values + i) + update)
    return 0
