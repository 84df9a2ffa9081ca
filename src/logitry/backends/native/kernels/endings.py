"""What becomes of a product's outputs, while they are still in the cache."""

import math

from logitry.backends.native.kernels.language import LANES, Vector, kernel, prefetch_to_write
from logitry.backends.native.kernels.rows import encode, inverse_deviation
from logitry.backends.native.kernels.vectors import exp, larger, load, splat, store, store_bfloat16
from logitry.backends.native.memory import Bytes, Floats
from logitry.backends.native.records import (
    GATED_SILU,
    GELU,
    PAGE_SLOTS,
    STRIP,
    TO_ATTENTION,
    TO_LOGITS,
    TO_RESIDUAL,
    Product,
)

_PAGE_BITS = PAGE_SLOTS.bit_length() - 1
_GELU_SLOPE = 2 * math.sqrt(2 / math.pi)  # as 1 + tanh(x) is 2 * sigmoid(2 * x)


@kernel
def key_offset(page_bytes: int, key_bytes: int, kv_head: int, slot: int) -> int:
    """From a layer's part of the first KV page to a slot's key. Its value is PAGE_SLOTS keys further."""
    return (slot >> _PAGE_BITS) * page_bytes + (2 * PAGE_SLOTS * kv_head + (slot & PAGE_SLOTS - 1)) * key_bytes


@kernel
def _times_sigmoid(value: Vector, of: Vector) -> Vector:
    return value / (exp(larger(splat(-80), of) * -1) + 1)


@kernel
def _target(product: Product, unit: int, row: int) -> tuple[Bytes, int]:
    """Where a row's outputs go, and how many bytes they are there. The heads are queries, then keys, then values."""
    model = product.model
    if product.ending != TO_ATTENTION:
        size = 4 * STRIP if product.ending == TO_RESIDUAL or product.ending == TO_LOGITS else model.input_bytes
        return product.target + (row * product.target_stride + unit * size), size
    members, size = model.group_heads, model.query_bytes
    if unit < model.kv_heads * members:
        return model.queries + ((unit // members * model.token_capacity + row) * members + unit % members) * size, size
    is_value, kv_head = divmod(unit - model.kv_heads * members, model.kv_heads)
    offset = key_offset(model.page_bytes, model.key_bytes, kv_head, (model.batch.tokens + row).slot)
    return product.target + (offset + is_value * PAGE_SLOTS * model.key_bytes), model.key_bytes


@kernel
def prefetch_targets(product: Product, unit: int, first_row: int, end_row: int) -> None:
    """They were last read by another core, or long ago."""
    for row in range(first_row, end_row):
        target, size = _target(product, unit, row)
        for offset in range(0, size, 64):
            prefetch_to_write(target + offset)


@kernel
def _normalise_and_rotate(product: Product, head: int, row: int, values: Floats) -> None:
    model = product.model
    size, query_heads = model.head_stride, model.kv_heads * model.group_heads
    if head >= query_heads + model.kv_heads:
        return
    if product.query_norm:
        weight = product.query_norm if head < query_heads else product.key_norm
        scale = inverse_deviation(values, size, model.head_width, 0, model.epsilon)
        for i in range(0, size, LANES):
            store(values + i, load(values + i) * scale * load(weight + i))
    if model.rotations:
        rotation, half = model.rotations + (model.batch.tokens + row).position * size, size // 2
        for i in range(0, half, LANES):
            x, y, cos, sin = load(values + i), load(values + half + i), load(rotation + i), load(rotation + half + i)
            store(values + i, x * cos - y * sin)
            store(values + half + i, y * cos + x * sin)


@kernel
def finish(product: Product, unit: int, first_row: int, end_row: int, outputs: Floats) -> None:
    columns, ending = product.unit_strips * STRIP, product.ending
    scales, bias = product.scales + unit * columns, product.bias + unit * columns
    for row in range(first_row, end_row):
        values = outputs + (row - first_row) * columns
        target, size = _target(product, unit, row)
        if product.scales:
            for i in range(0, columns, LANES):
                store(values + i, load(values + i) * load(scales + i))
        if product.bias:
            for i in range(0, columns, LANES):
                store(values + i, load(values + i) + load(bias + i))
        if ending == TO_ATTENTION:
            _normalise_and_rotate(product, unit, row, values)
        if ending == TO_RESIDUAL:
            for i in range(0, STRIP, LANES):
                store(target + 4 * i, load(target + 4 * i) + load(values + i))
        elif ending == GATED_SILU:
            for i in range(0, STRIP, LANES):
                store(values + i, _times_sigmoid(load(values + i), load(values + i)) * load(values + STRIP + i))
            encode(target, values, product.model.precision)
        elif ending == GELU:
            for i in range(0, STRIP, LANES):
                x = load(values + i)
                store(values + i, _times_sigmoid(x, (x * x * 0.044715 + 1) * x * _GELU_SLOPE))
            encode(target, values, product.model.precision)
        elif size == 2 * columns:
            for i in range(0, columns, LANES):
                store_bfloat16(target + 2 * i, load(values + i))
        else:
            for i in range(0, columns, LANES):
                store(target + 4 * i, load(values + i))
