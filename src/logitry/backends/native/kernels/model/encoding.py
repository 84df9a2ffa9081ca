"""Writing activations in the encoding that the next phase reads."""

from logitry.backends.native.constants import (
    ADDED,
    BFLOAT16,
    BLOCK_INT8,
    FLOAT32,
    FLOAT_SUMS_AT,
    INT8,
    NEGATED_SUMS_AT,
    PANEL,
    SCALE_AT,
)
from logitry.backends.native.kernels.language import LANES, Vector, as_floats, as_ints, f32, kernel
from logitry.backends.native.kernels.vectors import (
    hadamard,
    lane_max,
    lane_sum,
    larger,
    load,
    load_bfloat16,
    magnitude,
    store,
    store_bfloat16,
    store_int8,
)
from logitry.backends.native.memory import Bytes, Floats
from logitry.backends.native.records.ops import Rows

_SUM_OF_64, _SUMS_OF_32, _SUMS_OF_16 = (NEGATED_SUMS_AT[block] for block in (64, 32, 16))


@kernel
def load_stored(source: Bytes, index: int, encoding: int) -> Vector:
    return load(source + 4 * index) if encoding == FLOAT32 else load_bfloat16(source + 2 * index)


@kernel
def floats_of(rows: Rows, row: int) -> Floats:
    return as_floats(rows.data + row * rows.stride)


@kernel
def _quantise(target: Bytes, values: Floats, encoding: int) -> None:
    a, b, c, d = load(values), load(values + LANES), load(values + 2 * LANES), load(values + 3 * LANES)
    if encoding == INT8:  # as formats/int8.py describes
        a, b, c, d = a + b, a - b, c + d, c - d
        a, b, c, d = hadamard(a + c), hadamard(b + d), hadamard(a - c), hadamard(b - d)
    peak = lane_max(larger(larger(magnitude(a), magnitude(b)), larger(magnitude(c), magnitude(d))))
    peak = max(peak, f32(1e-30))
    inverse = f32(127) / peak
    a, b = store_int8(target, a * inverse), store_int8(target + LANES, b * inverse)
    c, d = store_int8(target + 2 * LANES, c * inverse), store_int8(target + 3 * LANES, d * inverse)
    as_floats(target + SCALE_AT)[0] = peak * f32(1 / 127)
    if encoding == INT8:
        as_ints(target + _SUM_OF_64)[0] = -int(lane_sum((a + b) + (c + d)))
        return
    first, second, third, fourth = lane_sum(a), lane_sum(b), lane_sum(c), lane_sum(d)
    of_16, of_32, floats = (
        as_ints(target + _SUMS_OF_16),
        as_ints(target + _SUMS_OF_32),
        as_floats(target + FLOAT_SUMS_AT),
    )
    of_16[0], of_16[1], of_16[2], of_16[3] = -int(first), -int(second), -int(third), -int(fourth)
    of_32[0], of_32[1] = of_16[0] + of_16[1], of_16[2] + of_16[3]
    floats[0], floats[1] = first + second, third + fourth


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
def write_panel(rows: Rows, row: int, panel: int, values: Floats) -> None:
    target, rescale = rows.data + (row * rows.stride + panel * rows.panel_bytes), rows.rescale
    if rows.encoding == ADDED:
        for i in range(0, PANEL, LANES):
            store(target + 4 * i, (load(target + 4 * i) + load(values + i)) * rescale)
    elif rows.encoding in (INT8, BLOCK_INT8):
        _quantise(target, values, rows.encoding)
    else:
        store_values(target, values, PANEL, rows.encoding)
