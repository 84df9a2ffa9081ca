"""Sigmoid gates."""

from logitry.backends.native.constants import COUNT_TASKS, PANEL
from logitry.backends.native.kernels.language import LANES, Vector, kernel
from logitry.backends.native.kernels.model.encoding import floats_of, write_values
from logitry.backends.native.kernels.model.rows import row_tasks, task_rows
from logitry.backends.native.kernels.vectors import exp, larger, load, splat, store
from logitry.backends.native.records.ops import Gating


@kernel
def gated(value: Vector, gate: Vector) -> Vector:
    """value * sigmoid(gate)"""
    return value / (exp(larger(splat(-80), gate) * -1) + 1)


@kernel
def gate_rows(gating: Gating, task: int, thread: int) -> int:
    if task == COUNT_TASKS:
        return row_tasks(gating.row_count)
    first_row, end_row = task_rows(gating.row_count, task)
    for row in range(first_row, end_row):
        values, gates = floats_of(gating.source, row), floats_of(gating.gates, row)
        for i in range(0, -(-gating.target.width // PANEL) * PANEL, LANES):
            store(values + i, gated(load(values + i), load(gates + i)))
        write_values(gating.target, row, 0, values, gating.target.width)
    return 0
