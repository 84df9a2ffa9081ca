"""Finding things in sorted lists, in bit masks and at the end of a row."""

from logitry.backends.native.kernels.language import kernel
from logitry.backends.native.memory import Ints
from logitry.backends.native.records.controls import AutomatonRecord, SequencesRecord


@kernel
def has_bit(mask: Ints, place: int) -> bool:
    return mask[place >> 5] >> (place & 31) & 1 != 0


@kernel
def _lower_bound(ascending: Ints, low: int, high: int, value: int) -> int:
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if ascending[middle] < value else (low, middle)
    return low


@kernel
def find(ascending: Ints, low: int, high: int, value: int) -> int:
    """Its index, or -1."""
    index = _lower_bound(ascending, low, high, value)
    return index if index < high and ascending[index] == value else -1


@kernel
def ends_with(history: Ints, length: int, tokens: Ints, count: int) -> bool:
    if count > length:
        return False
    back = 1
    while back <= count and history[length - back] == tokens[count - back]:
        back += 1
    return back > count


@kernel
def next_match(sequences: SequencesRecord, history: Ints, length: int, start: int) -> int:
    """The first sequence from `start` on that applies after the history, or -1."""
    if start < sequences.singles:
        return start
    if not length:
        return -1
    key, starts = history[length - 1], sequences.starts
    if start == sequences.singles:
        start = _lower_bound(sequences.keys, start, sequences.count, key)
    while start < sequences.count and sequences.keys[start] == key:
        if ends_with(history, length, sequences.tokens + starts[start], starts[start + 1] - starts[start] - 1):
            return start
        start += 1
    return -1


@kernel
def last_token(sequences: SequencesRecord, number: int) -> int:
    return sequences.tokens[sequences.starts[number + 1] - 1]


@kernel
def scanned(automaton: AutomatonRecord, state: int, token: int) -> tuple[int, int]:
    """The state after the token, and the bits of the strings that it completes."""
    spelling, found = automaton.token_bytes, 0
    for i in range(spelling.starts[token], spelling.starts[token + 1]):
        state = automaton.next_state[256 * state + spelling.data[i]]
        found |= automaton.completes[state]
    return state, found
