"""Attention over token slots, for prefill and decoding alike.

A tile of a request's queries reads its prompt once, and a tile of a row's queries reads the row's own tokens. With
few queries, both ranges are split among several programs. A second kernel merges the parts by their logsumexps.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from logitry.backends.torch.batch import Batch
from logitry.backends.torch.memory import Memory, power_of_two
from logitry.backends.torch.queries import Queries, tile_sizes
from logitry.models.architecture import Architecture

_LANES = 64  # a tile's queries times the heads that share a key
_PROGRAMS = 256  # enough to occupy a large GPU
_MOST_SPLITS = 16
_KEY_BYTES = 16_384  # of a block of keys, so that a few blocks fit in shared memory
_UNSEEN = tl.constexpr(-1e30)  # not -inf, whose difference from itself is NaN


class Attention:
    def __init__(self, batch: Batch, queries: Queries, memory: Memory, shape: Architecture) -> None:
        self._batch, self._query_rows, self._shape = batch, queries.rows, shape
        group = shape.heads // shape.kv_heads
        self._lanes = max(_LANES, power_of_two(group))
        sharers = batch.host.prompt_start[queries.host_rows], queries.host_rows
        sizes = np.stack([tile_sizes(keys, self._lanes // group) for keys in sharers])
        self._tile_sizes = memory.static(f"{queries.name} tiles", sizes)
        self._splits = min(power_of_two(_PROGRAMS // (len(queries.rows) * shape.kv_heads)), _MOST_SPLITS)

    def at(self, positions: Tensor) -> Callable[[Tensor, Tensor, int], Tensor]:
        return partial(self._attend, positions)

    def _attend(self, positions: Tensor, queries: Tensor, cache: Tensor, window: int) -> Tensor:
        count, heads, width = queries.shape
        kv_heads, parts, padded = self._shape.kv_heads, 2 * self._splits, max(power_of_two(width), 16)
        partials = queries.new_empty(count, heads, parts, width, dtype=torch.float32)
        logsumexps, outputs = partials.new_empty(count, heads, parts), torch.empty_like(queries)
        keys_at_once = min(max(_KEY_BYTES // (padded * queries.element_size()), 16), 64)
        _attend[count, kv_heads, parts](
            queries, *cache, self._batch.slots, self._batch.rows, self._query_rows, positions, self._tile_sizes,
            partials, logsumexps, window or 2**30, width**-0.5,
            heads, kv_heads, width, padded, self._lanes, keys_at_once, num_stages=2,
        )  # fmt: skip
        _merge[count * heads,](partials, logsumexps, outputs, parts, width, padded)
        return outputs.flatten(1)


@triton.jit
def _attend(
    queries, keys, values, slots, rows, query_rows, positions, tile_sizes, partials, logsumexps, window, scale,
    HEADS: tl.constexpr, KV_HEADS: tl.constexpr, WIDTH: tl.constexpr, PADDED: tl.constexpr,
    LANES: tl.constexpr, KEYS: tl.constexpr,
):  # fmt: skip
    first, kv_head, part = tl.program_id(0).to(tl.int64), tl.program_id(1), tl.program_id(2)
    splits = tl.num_programs(2) // 2
    own, split = part // splits, part % splits
    size = tl.load(tile_sizes + own * tl.num_programs(0) + first)
    if size == 0:  # no tile starts at this query
        return
    GROUP: tl.constexpr = HEADS // KV_HEADS
    lanes, columns = tl.arange(0, LANES), tl.arange(0, PADDED)
    used, inside = lanes // GROUP < size, (columns < WIDTH)[None, :]
    query = first + tl.minimum(lanes // GROUP, size - 1)
    head = query * HEADS + kv_head * GROUP + lanes % GROUP
    q = tl.load(queries + head[:, None] * WIDTH + columns[None, :], inside, 0)
    position = tl.load(positions + query).to(tl.int32)

    row = tl.load(query_rows + first)
    prompt_length = tl.load(rows.prompt_length + row).to(tl.int32)
    table = slots + tl.where(own == 1, tl.load(rows.own_start + row) - prompt_length, tl.load(rows.prompt_start + row))
    start = tl.maximum(tl.min(position) - window + 1, own * prompt_length)
    stop = tl.where(own == 1, tl.max(position) + 1, tl.minimum(tl.max(position) + 1, prompt_length))
    share = tl.cdiv(tl.maximum(stop - start, 0), splits * KEYS) * KEYS
    start += split * share
    stop = tl.minimum(stop, start + share)

    top, total = tl.full([LANES], _UNSEEN, tl.float32), tl.zeros([LANES], tl.float32)
    mixed = tl.zeros([LANES, PADDED], tl.float32)
    for block in range(start, stop, KEYS):
        key = block + tl.arange(0, KEYS)
        places = (tl.load(table + key, key < stop, 0) * KV_HEADS + kv_head)[:, None] * WIDTH + columns[None, :]
        present = (key < stop)[:, None] & inside
        scores = tl.dot(q, tl.trans(tl.load(keys + places, present, 0)), input_precision="ieee") * scale
        distance = position[:, None] - key[None, :]
        scores = tl.where((key < stop)[None, :] & (distance >= 0) & (distance < window), scores, -float("inf"))
        new_top = tl.maximum(top, tl.max(scores, 1))
        weights, fade = tl.exp(scores - new_top[:, None]), tl.exp(top - new_top)
        v = tl.load(values + places, present, 0)
        mixed = tl.dot(weights.to(v.dtype), v, mixed * fade[:, None], input_precision="ieee")
        top, total = new_top, total * fade + tl.sum(weights, 1)

    total = tl.maximum(total, 1e-30)
    target = head * tl.num_programs(2) + part
    tl.store(partials + target[:, None] * WIDTH + columns[None, :], mixed / total[:, None], used[:, None] & inside)
    tl.store(logsumexps + target, top + tl.log(total), used)


@triton.jit
def _merge(partials, logsumexps, outputs, PARTS: tl.constexpr, WIDTH: tl.constexpr, PADDED: tl.constexpr):
    head, columns = tl.program_id(0).to(tl.int64), tl.arange(0, PADDED)
    parts = head * PARTS + tl.arange(0, PARTS)
    weights = tl.load(logsumexps + parts)
    weights = tl.exp(weights - tl.max(weights))
    mixed = tl.load(partials + parts[:, None] * WIDTH + columns[None, :], (columns < WIDTH)[None, :], 0)
    tl.store(outputs + head * WIDTH + columns, tl.sum(mixed * weights[:, None], 0) / tl.sum(weights), columns < WIDTH)
