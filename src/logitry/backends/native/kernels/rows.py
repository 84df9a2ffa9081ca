"""Work on single rows of activations: embedding, norms, and encoding for the next product."""

import math

from logitry.backends.native.kernels.language import LANES, TARGET, Vector, as_floats, as_ints, f32, kernel
from logitry.backends.native.kernels.vectors import (
    fma,
    hadamard,
    keep_lanes,
    lane_max,
    lane_sum,
    larger,
    load,
    load_bfloat16,
    magnitude,
    splat,
    store,
    store_bfloat16,
    store_int8,
)
from logitry.backends.native.memory import Bytes, Floats, Ints
from logitry.backends.native.records import BFLOAT16, COUNT_TASKS, FLOAT32, INT8, STRIP, Model, Norm

PAIRED = TARGET.multiplies_bfloat16  # otherwise bfloat16 is only a way to store, and inputs stay floats
_UNSIGNED_OFFSET = 128 if TARGET.has_vnni else 0
_REGISTER_LANES = TARGET.lanes
_ROWS_PER_TASK = 8


@kernel
def load_stored(source: Bytes, index: int, precision: int) -> Vector:
    return load(source + 4 * index) if precision == FLOAT32 else load_bfloat16(source + 2 * index)


@kernel
def _quantise(target: Bytes, values: Floats) -> None:
    """Multiplies by packing.HADAMARD first."""
    a, b, c, d = load(values), load(values + LANES), load(values + 2 * LANES), load(values + 3 * LANES)
    a, b, c, d = a + b, a - b, c + d, c - d
    a, b, c, d = hadamard(a + c), hadamard(b + d), hadamard(a - c), hadamard(b - d)
    peak = lane_max(larger(larger(magnitude(a), magnitude(b)), larger(magnitude(c), magnitude(d))))
    peak = max(peak, f32(1e-30))
    inverse = f32(127) / peak
    total = store_int8(target, a * inverse) + store_int8(target + LANES, b * inverse)
    total = total + (store_int8(target + 2 * LANES, c * inverse) + store_int8(target + 3 * LANES, d * inverse))
    as_floats(target + STRIP)[0] = peak * f32(1 / 127)
    as_ints(target + STRIP)[1] = -_UNSIGNED_OFFSET * int(lane_sum(total))


@kernel
def encode(target: Bytes, values: Floats, precision: int) -> None:
    """Write STRIP values as a product's inputs."""
    if precision == INT8:
        _quantise(target, values)
    elif PAIRED and precision == BFLOAT16:
        for i in range(0, STRIP, LANES):
            store_bfloat16(target + 2 * i, load(values + i))
    else:
        for i in range(0, STRIP, LANES):
            store(target + 4 * i, load(values + i))


@kernel
def inverse_deviation(values: Floats, count: int, width: int, mean: float, epsilon: float) -> float:
    """Of the first `count` values, which stand for `width`."""
    squares = splat(0)
    for i in range(0, count, LANES):
        deviations = keep_lanes(load(values + i) - mean, (1 << min(count - i, LANES)) - 1, 0)
        squares = fma(deviations, deviations, squares)
    return f32(1) / math.sqrt(lane_sum(squares) / f32(width) + epsilon)


@kernel
def _unpack_from_head(model: Model, token: int, padded: int, bits: Ints) -> None:
    """One output's weights as floats, undoing packing.pack."""
    words, (strip, column) = as_ints(model.head), divmod(token, STRIP)
    if model.precision == FLOAT32:
        for i in range(padded):
            bits[i] = words[(strip * padded + i) * STRIP + column]
    elif PAIRED:
        for i in range(0, padded, 2):
            word = words[(strip * padded + i) * (STRIP // 2) + column]
            bits[i], bits[i + 1] = word << 16, word >> 16 << 16
    else:
        vector, lane = divmod(column, _REGISTER_LANES)
        for i in range(padded):
            word = words[(strip * padded + i) * (STRIP // 2) + vector // 2 * _REGISTER_LANES + lane]
            bits[i] = word >> 16 * (vector % 2) << 16


@kernel
def embed(model: Model, task: int, thread: int) -> int:
    batch, padded, precision = model.batch, -(-model.width // STRIP) * STRIP, model.cache_precision
    if task == COUNT_TASKS:
        return -(-batch.token_count // _ROWS_PER_TASK)
    for row in range(task * _ROWS_PER_TASK, min((task + 1) * _ROWS_PER_TASK, batch.token_count)):
        token, values = batch.tokens + row, model.residual + row * model.residual_stride
        if not model.embedding:
            _unpack_from_head(model, token.id, padded, as_ints(values))
        for i in range(0, padded, LANES):
            value = load(values + i)
            if model.embedding:
                value = load_stored(model.embedding, token.id * padded + i, precision)
            if model.positions:
                value = value + load_stored(model.positions, token.position * padded + i, precision)
            store(values + i, value)
    return 0


@kernel
def normalise(norm: Norm, task: int, thread: int) -> int:
    model, rows = norm.model, norm.rows[0]
    if task == COUNT_TASKS:
        return -(-rows // _ROWS_PER_TASK)
    width, weight, bias = model.width, norm.weight, norm.bias
    normed = as_floats(model.scratch + thread * model.scratch_bytes)
    for row in range(task * _ROWS_PER_TASK, min((task + 1) * _ROWS_PER_TASK, rows)):
        values, total = model.residual + row * model.residual_stride, splat(0)
        for i in range(0, width * model.centred, LANES):
            total = total + load(values + i)
        mean = lane_sum(total) / f32(width)
        scale = inverse_deviation(values, width, width, mean, model.epsilon)
        for start in range(0, width, STRIP):
            for i in range(start, start + STRIP, LANES):
                store(normed + (i - start), fma((load(values + i) - mean) * scale, load(weight + i), load(bias + i)))
            encode(
                norm.target + (row * norm.target_stride + start // STRIP * model.input_bytes), normed, model.precision
            )
    return 0
