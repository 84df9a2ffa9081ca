"""A short convolution. Each token's input goes to its slot, where later tokens find it as attention finds a key."""

from logitry.backends.native.constants import COUNT_TASKS
from logitry.backends.native.kernels.language import LANES, as_floats, kernel
from logitry.backends.native.kernels.model.encoding import floats_of, load_stored, store_values, write_values
from logitry.backends.native.kernels.model.rows import row_tasks, scratch_of, task_rows
from logitry.backends.native.kernels.model.slots import stored_offset
from logitry.backends.native.kernels.vectors import fma, load, store
from logitry.backends.native.memory import Bytes
from logitry.backends.native.records.batch import TokenRecord
from logitry.backends.native.records.recurrent import Convolution


@kernel
def _stored_input(convolution: Convolution, token: TokenRecord, position: int) -> Bytes:
    return convolution.cache + stored_offset(convolution.page_bytes, convolution.slot_bytes, token, position)


@kernel
def store_convolution_inputs(convolution: Convolution, task: int, thread: int) -> int:
    if task == COUNT_TASKS:
        return row_tasks(convolution.row_count)
    channels, inputs = convolution.channels, as_floats(scratch_of(convolution.step, thread))
    first_row, end_row = task_rows(convolution.row_count, task)
    for row in range(first_row, end_row):
        token, projected = convolution.step.batch.tokens + row, floats_of(convolution.projected, row)
        for i in range(0, channels, LANES):
            store(inputs + i, load(projected + i) * load(projected + (channels + i)))
        store_values(_stored_input(convolution, token, token.position), inputs, channels, convolution.cache_encoding)
    return 0


@kernel
def convolve(convolution: Convolution, task: int, thread: int) -> int:
    if task == COUNT_TASKS:
        return row_tasks(convolution.row_count)
    channels, taps, encoding = convolution.channels, convolution.taps, convolution.cache_encoding
    sums, bias = as_floats(scratch_of(convolution.step, thread)), convolution.weights + taps * channels
    first_row, end_row = task_rows(convolution.row_count, task)
    for row in range(first_row, end_row):
        token, gates = convolution.step.batch.tokens + row, floats_of(convolution.projected, row) + 2 * channels
        oldest, before = token.position + 1 - taps, bias
        for tap in range(max(-oldest, 0), taps):
            inputs, weights = _stored_input(convolution, token, oldest + tap), convolution.weights + tap * channels
            for i in range(0, channels, LANES):
                store(sums + i, fma(load_stored(inputs, i, encoding), load(weights + i), load(before + i)))
            before = sums
        for i in range(0, channels, LANES):
            store(sums + i, load(sums + i) * load(gates + i))
        write_values(convolution.target, row, 0, sums, channels)
    return 0
