"""Writing activations in the encoding that the next phase reads."""

from logitry.backends.native.constants import ADDED, BFLOAT16, FLOAT32, INT8, PANEL
from logitry.backends.native.kernels.language import LANES, TARGET, Vector, as_floats, as_ints, f32, kernel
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

_UNSIGNED_OFFSET = 128 if TARGET.has_vnni else 0


@kernel
def load_stored(source: Bytes, index: int, encoding: int) -> Vector:
    return load(source + 4 * index) if encoding == FLOAT32 else load_bfloat16(source + 2 * index)


@kernel
def floats_of(rows: Rows, row: int) -> Floats:
    return as_floats(rows.data + row * rows.stride)


@kernel
def _quantise(target: Bytes, values: Floats) -> None:
    """As formats/int8.py describes."""
    a, b, c, d = load(values), load(values + LANES), load(values + 2 * LANES), load(values + 3 * LANES)
    a, b, c, d = a + b, a - b, c + d, c - d
    a, b, c, d = hadamard(a + c), hadamard(b + d), hadamard(a - c), hadamard(b - d)
    peak = lane_max(larger(larger(magnitude(a), magnitude(b)), larger(magnitude(c), magnitude(d))))
    peak = max(peak, f32(1e-30))
    inverse = f32(127) / peak
    total = store_int8(target, a * inverse) + store_int8(target + LANES, b * inverse)
    total = total + (store_int8(target + 2 * LANES, c * inverse) + store_int8(target + 3 * LANES, d * inverse))
    as_floats(target + PANEL)[0] = peak * f32(1 / 127)
    as_ints(target + PANEL)[1] = -_UNSIGNED_OFFSET * int(lane_sum(total))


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
    elif rows.encoding == INT8:
        _quantise(target, values)
    else:
        store_values(target, values, PANEL, rows.encoding)
