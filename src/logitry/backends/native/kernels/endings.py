"""What becomes of a product's outputs, while they are still in the cache."""

import math

from logitry.backends.native.kernels.language import LANES, Vector, as_floats, kernel
from logitry.backends.native.kernels.rows import PAIRED, encode, inverse_deviation
from logitry.backends.native.kernels.vectors import exp, larger, load, splat, store, store_bfloat16
from logitry.backends.native.memory import Bytes, Floats
from logitry.backends.native.records import (
    BFLOAT16,
    GATED_SILU,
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
def _store_head(target: Bytes, index: int, values: Floats, count: int, as_bfloat16: bool) -> None:
    for i in range(0, count, LANES):
        if as_bfloat16:
            store_bfloat16(target + 2 * (index * count + i), load(values + i))
        else:
            store(target + 4 * (index * count + i), load(values + i))


@kernel
def _to_attention(product: Product, head: int, row: int, values: Floats) -> None:
    """The heads are the queries, then the keys, then the values."""
    model = product.model
    token, size, halved = model.batch.tokens + row, model.head_stride, model.cache_precision == BFLOAT16
    query_heads = model.kv_heads * model.group_heads
    is_value = head >= query_heads + model.kv_heads
    if product.query_norm and not is_value:
        weight = product.query_norm if head < query_heads else product.key_norm
        scale = inverse_deviation(values, size, model.head_width, 0, model.epsilon)
        for i in range(0, size, LANES):
            store(values + i, load(values + i) * scale * load(weight + i))
    if model.rotations and not is_value:
        rotation, half = model.rotations + token.position * size, size // 2
        for i in range(0, half, LANES):
            x, y, cos, sin = load(values + i), load(values + half + i), load(rotation + i), load(rotation + half + i)
            store(values + i, x * cos - y * sin)
            store(values + half + i, y * cos + x * sin)
    if head < query_heads:
        kv_head, member = divmod(head, model.group_heads)
        index = (kv_head * model.token_capacity + row) * model.group_heads + member
        _store_head(model.queries, index, values, size, halved and PAIRED)
    else:
        offset = key_offset(model.page_bytes, model.key_bytes, (head - query_heads) % model.kv_heads, token.slot)
        _store_head(product.target + offset, is_value * PAGE_SLOTS, values, size, halved)


@kernel
def finish(product: Product, unit: int, first_row: int, end_row: int, outputs: Floats) -> None:
    columns, ending = product.unit_strips * STRIP, product.ending
    scales, bias = product.scales + unit * columns, product.bias + unit * columns
    for row in range(first_row, end_row):
        values, target = outputs + (row - first_row) * columns, product.target + row * product.target_stride
        if product.scales:
            for i in range(0, columns, LANES):
                store(values + i, load(values + i) * load(scales + i))
        if product.bias:
            for i in range(0, columns, LANES):
                store(values + i, load(values + i) + load(bias + i))
        if ending == TO_ATTENTION:
            _to_attention(product, unit, row, values)
        elif ending == TO_RESIDUAL:
            residual = as_floats(target) + unit * STRIP
            for i in range(0, STRIP, LANES):
                store(residual + i, load(residual + i) + load(values + i))
        elif ending == TO_LOGITS:
            _store_head(target, unit, values, STRIP, False)
        else:
            for i in range(0, STRIP, LANES):
                x = load(values + i)
                if ending == GATED_SILU:
                    store(values + i, _times_sigmoid(x, x) * load(values + STRIP + i))
                else:
                    store(values + i, _times_sigmoid(x, (x * x * 0.044715 + 1) * x * _GELU_SLOPE))
            encode(target, unit, values, product.model.precision)
