"""Running a long phase in pieces, and putting a crop's vectors into the decoder's stream."""

from logitry.backends.native.constants import COUNT_TASKS, ROWS_PER_TASK
from logitry.backends.native.kernels.language import call_kernel, kernel
from logitry.backends.native.kernels.model.encoding import write_values
from logitry.backends.native.records.vision import PhasePiece, Splice


@kernel
def run_piece(piece: PhasePiece, task: int, thread: int) -> int:
    if task != COUNT_TASKS:
        return call_kernel(piece.kernel, piece.argument, piece.first_task + task, thread)
    tasks = call_kernel(piece.kernel, piece.argument, COUNT_TASKS, thread)
    piece.first_task = piece.number * tasks // piece.count
    return (piece.number + 1) * tasks // piece.count - piece.first_task


@kernel
def splice(record: Splice, task: int, thread: int) -> int:
    batch = record.batch
    if task == COUNT_TASKS:
        return -(-batch.crop_token_count // ROWS_PER_TASK)
    for index in range(task * ROWS_PER_TASK, min((task + 1) * ROWS_PER_TASK, batch.crop_token_count)):
        token = batch.crop_tokens + index
        row = batch.token_count - token.from_end
        (batch.tokens + row).crop_stop = token.crop_stop
        write_values(record.target, row, 0, token.vectors + record.first_column, record.target.width)
    return 0
