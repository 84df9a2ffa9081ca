"""A convolution over a crop's patches, each of which finds its neighbours by its own row and column."""

from logitry.backends.native.constants import COUNT_TASKS
from logitry.backends.native.kernels.language import LANES, as_floats, kernel
from logitry.backends.native.kernels.model.encoding import floats_of, write_values
from logitry.backends.native.kernels.model.rows import row_tasks, scratch_of, task_rows
from logitry.backends.native.kernels.vectors import fma, load, splat, store
from logitry.backends.native.records.grid_convolution import GridConvolutionRecord


@kernel
def convolve_grid(convolution: GridConvolutionRecord, task: int, thread: int) -> int:
    if task == COUNT_TASKS:
        return row_tasks(convolution.row_count)
    channels, side, merge = convolution.channels, convolution.side, convolution.merge
    sums, tokens = as_floats(scratch_of(convolution.step, thread)), convolution.step.batch.tokens
    last, (first_row, end_row) = tokens + (convolution.row_count[0] - 1), task_rows(convolution.row_count, task)
    for row in range(first_row, end_row):
        top, left = (tokens + row).row - side // 2, (tokens + row).column - side // 2
        for i in range(0, channels, LANES):
            store(sums + i, splat(0))
        for y in range(max(top, 0), min(top + side, last.row + 1)):
            for x in range(max(left, 0), min(left + side, last.column + 1)):
                neighbour = (y // merge * (last.column + 1) + x // merge * merge + y % merge) * merge + x % merge
                inputs = floats_of(convolution.projected, neighbour)
                weights = convolution.weights + ((y - top) * side + x - left) * channels
                for i in range(0, channels, LANES):
                    gated = load(inputs + i) * load(inputs + (channels + i))
                    store(sums + i, fma(gated, load(weights + i), load(sums + i)))
        gates = floats_of(convolution.projected, row) + 2 * channels
        for i in range(0, channels, LANES):
            store(sums + i, load(sums + i) * load(gates + i))
        write_values(convolution.target, row, 0, sums, channels)
    return 0
