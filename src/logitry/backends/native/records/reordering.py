"""The phase that copies rows with their values in another order."""

from logitry.backends.native.memory import Ints, Longs, Record
from logitry.backends.native.records.ops import Routing, Rows, StepContext


class Reordering(Record):
    step: StepContext
    row_count: Longs
    routing: Routing  # where the rows are sorted by expert; else null
    source: Rows  # of floats
    columns: Ints  # [matrices, the target's width]: the one that each of the target's is copied from
    target: Rows
