"""The rows' recurrent states: their memory, in which each delta net has a store, and the record that routes a step."""

import numpy as np

from logitry.backends.native.constants import padded
from logitry.backends.native.memory import allocate
from logitry.backends.native.records.recurrent import COLUMNS
from logitry.backends.native.records.states import Run, States
from logitry.models.spec import GatedDelta, Stack

_KEY_PADDING = 16  # a vector's lanes


def key_stride(op: GatedDelta) -> int:
    return -(-op.key_width // _KEY_PADDING) * _KEY_PADDING


def head_channels(op: GatedDelta) -> int:
    return 2 * key_stride(op) + op.members * padded(op.value_width)


def head_size(op: GatedDelta) -> int:
    """The floats of a state that belong to one key head."""
    return (op.taps - 1) * head_channels(op) + op.members * -(-op.value_width // COLUMNS) * op.key_width * COLUMNS


class StateMemory:
    def __init__(self, stack: Stack, count: int) -> None:
        ends = np.cumsum([0, *(op.key_heads * head_size(op) for op in stack.deltas)])
        self.state_size = int(ends[-1])
        states = allocate(count * self.state_size, np.float32)
        self.stores = {op.store: states[start:] for op, start in zip(stack.deltas, ends, strict=False)}


def states_record(count: int, token_capacity: int) -> States:
    if not count:
        return States()
    heirs, unread = allocate((2, count), np.int32)
    return States(
        places=np.arange(count, dtype=np.int32),
        runs=Run.array(token_capacity),
        chain_starts=allocate(token_capacity + 2, np.int64),
        heirs=heirs,
        unread=unread,
    )
