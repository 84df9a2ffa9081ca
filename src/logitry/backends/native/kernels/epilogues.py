"""What becomes of a matmul's outputs, while they are still in the cache."""

import math

from logitry.backends.native.constants import ACTIVATE, CACHE_LINE, OTHER_ROWS, PANEL, TO_HEADS, UNGATED
from logitry.backends.native.kernels.encoding import floats_of, write_panel
from logitry.backends.native.kernels.heads import head_place, store_head
from logitry.backends.native.kernels.language import LANES, Vector, f32, kernel, prefetch_to_write
from logitry.backends.native.kernels.vectors import exp, larger, load, smaller, splat, store
from logitry.backends.native.memory import Floats
from logitry.backends.native.records.ops import Activation, Matmul

_GELU_SLOPE = 2 * math.sqrt(2 / math.pi)  # as 1 + tanh(x) is 2 * sigmoid(2 * x)


@kernel
def _times_sigmoid(value: Vector, of: Vector) -> Vector:
    return value / (exp(larger(splat(-80), of) * -1) + 1)


@kernel
def soft_cap(values: Floats, count: int, scale: float, cap: float) -> None:
    """x becomes cap * tanh(scale * x / cap)."""
    slope = f32(2) * scale / cap
    for i in range(0, count, LANES):
        store(values + i, _times_sigmoid(splat(f32(2) * cap), load(values + i) * slope) - cap)


@kernel
def _activate(activation: Activation, values: Floats, ups: Floats) -> None:
    is_gelu, slope, limit, shift = activation.is_gelu, activation.slope, activation.limit, activation.shift
    is_gated = activation.gating != UNGATED
    for i in range(0, PANEL, LANES):
        x = smaller(load(values + i), splat(limit))
        x = _times_sigmoid(x, (x * x * 0.044715 + 1) * x * _GELU_SLOPE if is_gelu else x * slope)
        if is_gated:
            x = x * (larger(smaller(load(ups + i), splat(limit)), splat(-limit)) + shift)
        store(values + i, x)


@kernel
def prefetch_targets(matmul: Matmul, unit: int, first_row: int, end_row: int) -> None:
    """They were last read by another core, or long ago."""
    for row in range(first_row, end_row):
        if matmul.epilogue == TO_HEADS:
            place, size = head_place(matmul.heads, unit, row)
        else:
            size = matmul.target.panel_bytes
            place = matmul.target.data + (row * matmul.target.stride + unit * size)
        for offset in range(0, size, CACHE_LINE):
            prefetch_to_write(place + offset)


@kernel
def finish(matmul: Matmul, matrix: int, unit: int, first_row: int, end_row: int, outputs: Floats) -> None:
    columns, epilogue = matmul.unit_panels * PANEL, matmul.epilogue
    first_column = (matrix * matmul.units + unit) * columns
    scales, bias = matmul.scales + first_column, matmul.bias + first_column
    for row in range(first_row, end_row):
        values = outputs + (row - first_row) * columns
        if matmul.scales:
            for i in range(0, columns, LANES):
                store(values + i, load(values + i) * load(scales + i))
        if matmul.softcap:
            soft_cap(values, columns, 1, matmul.softcap)
        if matmul.bias:
            for i in range(0, columns, LANES):
                store(values + i, load(values + i) + load(bias + i))
        if epilogue == TO_HEADS:
            store_head(matmul.heads, unit, row, values)
        elif epilogue == ACTIVATE:
            activation, ups = matmul.activation, values + PANEL
            if activation.gating == OTHER_ROWS:
                ups = floats_of(activation.other_rows, row) + unit * PANEL
            _activate(activation, values, ups)
            write_panel(matmul.target, row, unit, values)
        else:
            for panel in range(matmul.unit_panels):
                write_panel(matmul.target, row, unit * matmul.unit_panels + panel, values + panel * PANEL)
