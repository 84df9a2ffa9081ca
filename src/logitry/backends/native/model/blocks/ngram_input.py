"""N-gram embeddings: a lookup in the mapped table, a matmul, a phase that gates and stores, and one that convolves."""

import math
from typing import Any

import numpy as np

from logitry.backends.native.constants import BFLOAT16, FLOAT32, PANEL, padded
from logitry.backends.native.memory import allocate
from logitry.backends.native.model.blocks.streams import ResidualStreams
from logitry.backends.native.model.kv_cache import convolution_bytes
from logitry.backends.native.model.packing import Matrix
from logitry.backends.native.model.plan import Inputs, StackPlan
from logitry.backends.native.records.ops import Rows
from logitry.backends.native.records.streams import BLOCK, NgramGating, NgramLookup
from logitry.models.files.quantised import FP8_VALUES
from logitry.models.files.weights import as_floats, norm_factors, read_floats, stored_bytes
from logitry.models.spec import NgramInput, NgramTable

# GGUF's types whose rows are read where they lie: their bits for a level, and whether a minimum follows the scale.
_BLOCKS = {"Q8_0": (8, 0), "Q5_1": (5, 1), "Q5_0": (5, 0), "Q4_1": (4, 1), "Q4_0": (4, 0), "IQ4_NL": (4, 0)}


def add(plan: StackPlan, op: NgramInput, inputs: Inputs, target: Rows) -> None:
    streams, width, stride = ResidualStreams.of(plan), plan.stack.width, padded(plan.stack.width)
    parts = [(op.key, streams.columns), (op.value, op.streams * stride + np.arange(width))]
    matrix = Matrix(parts, (op.streams + 1) * stride, padded(op.key.inputs))
    projected = plan.rows("projected", matrix.outputs)
    plan.multiply(matrix, lambda encoding: _look_up(plan, op.table, encoding), target=projected)

    key, value = (norm_factors(plan.weights, norm, op.key.outputs) for norm in (op.key_norm, op.value_norm))
    normed, store = streams.normalise(op.query_norm), plan.kv_cache.stores[op.store]
    gating = NgramGating(
        streams=normed.copy().set(factors=streams.spread(key / math.sqrt(width)) * np.asarray(normed.factors)),
        projected=projected,
        taps=op.taps,
        dilation=op.dilation,
        weights=streams.spread(read_floats(plan.weights, op.weight).reshape(-1, op.taps).T * value),
        gates=allocate((plan.most_tokens, op.streams), np.float32),
        cache=store.cache,
        page_bytes=store.page_bytes,
        slot_bytes=convolution_bytes(op, plan.settings.encoding),
        channels=padded(op.channels),
        cache_encoding=plan.settings.encoding,
    )
    plan.reserve_scratch(4 * gating.channels)
    plan.phases += [("gate_ngrams", gating), ("add_ngrams", gating)]


def _look_up(plan: StackPlan, table: NgramTable, encoding: int) -> Rows:
    heads, kind = len(table.sizes), plan.weights.stored_type(table.shards[0])
    layout: dict[str, Any]
    if kind is not None and kind in _BLOCKS:
        shards, layout = list(map(plan.weights.read_blocks, table.shards)), _block_layout(kind)
    else:
        shards = list(map(plan.weights.read, table.shards))
        layout = _float_layout(shards[0].dtype)
    lookup = NgramLookup(
        step=plan.step,
        row_count=plan.row_count,
        order=len(table.multipliers),
        multipliers=np.array(table.multipliers, np.int64),
        boundary=table.boundary,
        heads_per_order=table.heads_per_order,
        sizes=np.array(table.sizes, np.int64),
        head_width=table.head_width,
        shards=np.array([shard.ctypes.data for shard in shards], np.int64),
        referenced=np.fromiter(shards, object),
        shard_rows=len(shards[0]),
        row_stride=shards[0].strides[0],
        row_bytes=shards[0][0].nbytes,
        target=plan.rows("n-grams", heads * table.head_width, encoding),
        **layout,
    )
    plan.reserve_scratch(8 * heads + 4 * ((heads + 1) * table.head_width + 2 * PANEL))
    plan.phases.append(("look_up_ngrams", lookup))
    return lookup.target


def _halves() -> np.ndarray:
    return np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32)


def _float_layout(dtype: np.dtype) -> dict[str, Any]:
    if dtype == np.float16:
        return {"halves": _halves()}
    if dtype.itemsize == 1:
        return {"fp8_values": FP8_VALUES}
    return {"encoding": FLOAT32 if dtype == np.float32 else BFLOAT16}


def _block_layout(kind: str) -> dict[str, Any]:
    """Each level's value comes from the library, by dequantising a block with a scale of one that is full of it."""
    (bits, has_minimum), size = _BLOCKS[kind], stored_bytes(kind, (BLOCK,))
    levels, blocks, start = np.arange(1 << bits)[:, None], np.zeros((1 << bits, size), np.uint8), 2 + 2 * has_minimum
    blocks[:, :2], blocks[:, start:] = np.ones(1, np.float16).view(np.uint8), levels
    if bits == 5:
        blocks[:, start : start + 4] = levels >> 4
    values = np.ascontiguousarray(as_floats(blocks, kind)[:, 0])
    return {"halves": _halves(), "levels": values, "bits": bits, "has_minimum": has_minimum, "block_bytes": size}
