"""Bringing each row's values within a matrix's bounds."""

from logitry.backends.native.constants import COUNT_TASKS, PANEL
from logitry.backends.native.kernels.language import LANES, as_floats, kernel
from logitry.backends.native.kernels.model.encoding import floats_of, write_values
from logitry.backends.native.kernels.model.rows import row_tasks, scratch_of, task_rows
from logitry.backends.native.kernels.vectors import larger, load, smaller, splat, store
from logitry.backends.native.records.clipping import Clipping


@kernel
def clip(clipping: Clipping, task: int, thread: int) -> int:
    if task == COUNT_TASKS:
        return row_tasks(clipping.row_count)
    clipped, (first_row, end_row) = as_floats(scratch_of(clipping.step, thread)), task_rows(clipping.row_count, task)
    low, high = splat(clipping.low), splat(clipping.high)
    for row in range(first_row, end_row):
        values = floats_of(clipping.source, row)
        for start in range(0, clipping.target.width, PANEL):
            for i in range(0, PANEL, LANES):
                store(clipped + i, smaller(larger(load(values + (start + i)), low), high))
            write_values(clipping.target, row, start, clipped, PANEL)
    return 0
