"""Writing activations in the encoding that the next phase reads.

Rounding a panel to 8 bits is one long chain of instructions. So several panels go through each stage of it together,
and the processor overlaps them.
"""

import math

from logitry.backends.native.constants import (
    ADDED,
    BFLOAT16,
    BLOCK_INT8,
    FLOAT32,
    FLOAT_SUMS_AT,
    INT8,
    NEGATED_SUMS_AT,
    OFFSETS,
    PANEL,
    RUN_INPUTS_LENGTH,
    RUN_ROUNDING,
    SCALE_AT,
    STAGED_PANELS,
)
from logitry.backends.native.kernels.language import LANES, Vector, as_floats, as_ints, f32, kernel, staging_panels
from logitry.backends.native.kernels.vectors import (
    fma,
    hadamard,
    lane_max,
    lane_sum,
    larger,
    largest_run_sum,
    load,
    load_bfloat16,
    magnitude,
    neighbours,
    store,
    store_bfloat16,
    store_int8,
    store_run_sums,
)
from logitry.backends.native.memory import Bytes, Floats
from logitry.backends.native.records.ops import Rows

_SUM_OF_64, _NEGATED_SUMS, _FLOAT_SUMS = NEGATED_SUMS_AT[64], NEGATED_SUMS_AT[32], FLOAT_SUMS_AT[32]
(_RUN_OFFSETS, _RUN_ZERO, _), (_BLOCK_OFFSETS, _BLOCK_ZERO, _) = OFFSETS[INT8], OFFSETS[BLOCK_INT8]


@kernel
def load_stored(source: Bytes, index: int, encoding: int) -> Vector:
    return load(source + 4 * index) if encoding == FLOAT32 else load_bfloat16(source + 2 * index)


@kernel
def floats_of(rows: Rows, row: int) -> Floats:
    return as_floats(rows.data + row * rows.stride)


@kernel
def _panel(values: Floats) -> tuple[Vector, Vector, Vector, Vector]:
    return load(values), load(values + LANES), load(values + 2 * LANES), load(values + 3 * LANES)


@kernel
def rotate_panel(target: Floats, values: Floats) -> None:
    """As formats/int8.py describes."""
    a, b, c, d = _panel(values)
    a, b, c, d = a + b, a - b, c + d, c - d
    store(target, hadamard(a + c))
    store(target + LANES, hadamard(b + d))
    store(target + 2 * LANES, hadamard(a - c))
    store(target + 3 * LANES, hadamard(b - d))


@kernel
def _store_scale(target: Bytes, scale: float) -> None:
    as_floats(target + SCALE_AT)[0] = max(scale, f32(1e-18))


@kernel
def _store_levels(target: Bytes, values: Floats) -> tuple[Vector, Vector, Vector, Vector]:
    """With the scale that has been stored."""
    (a, b, c, d), inverse = _panel(values), f32(1) / as_floats(target + SCALE_AT)[0]
    a, b = store_int8(target, a * inverse), store_int8(target + LANES, b * inverse)
    return a, b, store_int8(target + 2 * LANES, c * inverse), store_int8(target + 3 * LANES, d * inverse)


@kernel
def _with_neighbour(value: Vector) -> Vector:
    return magnitude(value) + neighbours(magnitude(value))


@kernel
def _scale_of_rotated(values: Floats) -> float:
    a, b, c, d = _panel(values)
    pair = lane_max(
        larger(larger(_with_neighbour(a), _with_neighbour(b)), larger(_with_neighbour(c), _with_neighbour(d)))
    )
    length = math.sqrt(largest_run_sum(fma(a, a, b * b), fma(c, c, d * d)))
    return max(pair * f32(1 / 127), length * f32(1 / (RUN_INPUTS_LENGTH - RUN_ROUNDING)))


@kernel
def _quantise_rotated(target: Bytes, step: int, values: Floats, stride: int, count: int) -> None:
    rotated = staging_panels()
    for i in range(count):
        rotate_panel(rotated + i * PANEL, values + i * stride)
    for i in range(count):
        _store_scale(target + i * step, _scale_of_rotated(rotated + i * PANEL))
    for i in range(count):
        own = target + i * step
        a, b, c, d = _store_levels(own, rotated + i * PANEL)
        as_ints(own + _SUM_OF_64)[0] = -int(store_run_sums(own + _RUN_OFFSETS, a + b, c + d, -_RUN_ZERO))


@kernel
def _quantise(target: Bytes, step: int, values: Floats, stride: int, count: int) -> None:
    for i in range(count):
        a, b, c, d = _panel(values + i * stride)
        peak = lane_max(larger(larger(magnitude(a), magnitude(b)), larger(magnitude(c), magnitude(d))))
        _store_scale(target + i * step, peak * f32(1 / 127))
    for i in range(count):
        own = target + i * step
        a, b, c, d = _store_levels(own, values + i * stride)
        store_run_sums(own + _BLOCK_OFFSETS, a, b, -_BLOCK_ZERO)
        store_run_sums(own + (_BLOCK_OFFSETS + 8), c, d, -_BLOCK_ZERO)
        floats, negated = as_floats(own + _FLOAT_SUMS), as_ints(own + _NEGATED_SUMS)
        first, second, third, fourth = lane_sum(a), lane_sum(b), lane_sum(c), lane_sum(d)
        for index, total in enumerate((first + second, third + fourth, first, second, third, fourth)):
            floats[index], negated[index] = total, -int(total)


@kernel
def store_values(target: Bytes, values: Floats, count: int, encoding: int) -> None:
    """In FLOAT32 or BFLOAT16."""
    if encoding == BFLOAT16:
        for i in range(0, count, LANES):
            store_bfloat16(target + 2 * i, load(values + i))
    else:
        for i in range(0, count, LANES):
            store(target + 4 * i, load(values + i))


@kernel
def _write(rows: Rows, target: Bytes, step: int, values: Floats, stride: int, count: int) -> None:
    """At most STAGED_PANELS, which lie `stride` floats apart, to places that lie `step` bytes apart."""
    encoding, rescale = rows.encoding, rows.rescale
    if encoding == INT8:
        _quantise_rotated(target, step, values, stride, count)
    elif encoding == BLOCK_INT8:
        _quantise(target, step, values, stride, count)
    else:
        for _ in range(count):
            if encoding == ADDED:
                for i in range(0, PANEL, LANES):
                    store(target + 4 * i, (load(target + 4 * i) + load(values + i)) * rescale)
            else:
                store_values(target, values, PANEL, encoding)
            target, values = target + step, values + stride


@kernel
def write_values(rows: Rows, row: int, column: int, values: Floats, count: int) -> None:
    """The whole panels that hold `count` values of a row. The first begins at `column`."""
    size, panels = rows.panel_bytes, -(-count // PANEL)
    target = rows.data + (row * rows.stride + column // PANEL * size)
    for done in range(0, panels, STAGED_PANELS):
        _write(rows, target + done * size, size, values + done * PANEL, PANEL, min(panels - done, STAGED_PANELS))


@kernel
def write_column(rows: Rows, first_row: int, end_row: int, panel: int, values: Floats, stride: int) -> None:
    """The same panel of at most STAGED_PANELS rows."""
    target = rows.data + (first_row * rows.stride + panel * rows.panel_bytes)
    _write(rows, target, rows.stride, values, stride, end_row - first_row)
