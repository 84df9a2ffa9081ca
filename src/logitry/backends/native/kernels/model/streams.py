"""Several residual streams: adding an update to each, and mixing them into the next op's input."""

from logitry.backends.native.constants import COUNT_TASKS, PANEL
from logitry.backends.native.kernels.language import LANES, as_floats, copy_bytes, f32, kernel, prefetch
from logitry.backends.native.kernels.model.encoding import floats_of, write_values
from logitry.backends.native.kernels.model.gating import gated
from logitry.backends.native.kernels.model.rows import inverse_deviation, row_tasks, scratch_of, task_rows
from logitry.backends.native.kernels.vectors import fma, load, splat, store
from logitry.backends.native.memory import Floats
from logitry.backends.native.records.streams import Streams

MIXED_COLUMNS = 8 * PANEL  # in one task


@kernel
def stream_of(streams: Streams, row: int, stream: int) -> Floats:
    return floats_of(streams.sums, row) + stream * streams.stride


@kernel
def norm_of(streams: Streams, row: int, stream: int) -> tuple[float, Floats]:
    """What a stream's values are multiplied by: all of them, and then each."""
    return streams.deviations[row * streams.count + stream], streams.factors + stream * streams.stride


@kernel
def add_to_streams(streams: Streams, task: int, thread: int) -> int:
    """And normalises them."""
    if task == COUNT_TASKS:
        return row_tasks(streams.row_count) * streams.count
    (task, stream), stride = divmod(task, streams.count), streams.stride
    scratch, (first_row, end_row) = as_floats(scratch_of(streams.step, thread)), task_rows(streams.row_count, task)
    ahead = streams.sums.stride // 4  # the next row, which lies too far off for the processor to foresee
    for row in range(first_row, end_row):
        values = stream_of(streams, row, stream)
        if streams.shares:
            update = floats_of(streams.update, row)
            share = gated(splat(2), splat(streams.shares[row * streams.shares_stride + stream]))
            for i in range(0, stride, LANES):
                store(values + i, fma(load(update + i), share, load(values + i)))
        elif streams.update:
            copy_bytes(values, floats_of(streams.update, row), 4 * stride)
        deviation = inverse_deviation(values, stride, streams.width, 0, streams.epsilon)
        streams.deviations[row * streams.count + stream] = deviation
        if streams.target:
            deviation, factors = norm_of(streams, row, stream)
            for i in range(0, stride, LANES):
                prefetch(values + (ahead + i))
                store(scratch + i, load(values + i) * deviation * load(factors + i))
            write_values(streams.target, row, stream * stride, scratch, stride)
    return 0


@kernel
def mix_streams(streams: Streams, task: int, thread: int) -> int:
    parts = -(-streams.stride // MIXED_COLUMNS)
    if task == COUNT_TASKS:
        return row_tasks(streams.row_count) * parts
    (task, part), stride, share = divmod(task, parts), streams.stride, f32(1) / f32(streams.count)
    start, end = part * MIXED_COLUMNS, min((part + 1) * MIXED_COLUMNS, stride)
    scratch, (first_row, end_row) = as_floats(scratch_of(streams.step, thread)), task_rows(streams.row_count, task)
    ahead = streams.sums.stride // 4  # the next row, which lies too far off for the processor to foresee
    for row in range(first_row, end_row):
        for i in range(start, end, LANES):
            store(scratch + i, splat(0))
        for stream in range(streams.count):
            values, gates = stream_of(streams, row, stream), floats_of(streams.gates, row) + stream * stride
            deviation, factors = norm_of(streams, row, stream)
            for i in range(start, end, LANES):
                prefetch(values + (ahead + i))
                prefetch(gates + (ahead + i))
                normed = load(values + i) * (deviation * share) * load(factors + i)
                store(scratch + i, load(scratch + i) + gated(normed, load(gates + i)))
        write_values(streams.target, row, start, scratch + start, end - start)
    return 0
