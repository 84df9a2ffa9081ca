"""Putting each row's values in the order in which the next phase takes them."""

from logitry.backends.native.constants import COUNT_TASKS, PANEL
from logitry.backends.native.kernels.language import as_floats, kernel
from logitry.backends.native.kernels.model.encoding import floats_of, write_values
from logitry.backends.native.kernels.model.rows import row_tasks, scratch_of, task_rows
from logitry.backends.native.records.reordering import Reordering


@kernel
def reorder(reordering: Reordering, task: int, thread: int) -> int:
    if task == COUNT_TASKS:
        return row_tasks(reordering.row_count)
    routing, width, (first, end) = reordering.routing, reordering.target.width, task_rows(reordering.row_count, task)
    gathered, per_token = as_floats(scratch_of(reordering.step, thread)), routing.chosen if routing else 1
    for pair in range(first * per_token, end * per_token):
        row, matrix = pair, 0
        if routing:
            row, matrix = routing.pair_places[pair], routing.pair_experts[pair]
        values, columns = floats_of(reordering.source, row), reordering.columns + matrix * width
        for start in range(0, width, PANEL):
            for i in range(PANEL):
                gathered[i] = values[columns[start + i]]
            write_values(reordering.target, row, start, gathered, PANEL)
    return 0
