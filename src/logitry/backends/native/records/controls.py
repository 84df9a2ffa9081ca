"""The records of backends/controls.py as the kernels see them. Each field is read from the attribute of its name."""

import dataclasses
from typing import TYPE_CHECKING, Any

from logitry.backends.controls import Controls
from logitry.backends.native.memory import Bytes, Floats, Ints, Record


class BiasRecord(Record):
    ids: Ints
    values: Floats
    count: int


class SequencesRecord(Record):
    tokens: Ints
    starts: Ints
    keys: Ints
    values: Floats
    count: int
    singles: int


class EdgesRecord(Record):
    first_child: Ints
    tokens: Ints


class TrieRecord(Record):
    edges: EdgesRecord
    satisfied: Ints
    goes_on: Ints


class TokenBytesRecord(Record):
    data: Bytes
    starts: Ints


class AutomatonRecord(Record):
    next_state: Ints
    completes: Ints
    token_bytes: TokenBytesRecord


class BannedRecord(Record):
    edges: Ints
    targets: Ints
    first_edge: Ints
    first_range: Ints
    ranges: Ints
    by_text: Ints
    longest: int
    token_bytes: TokenBytesRecord


class RequiredRecord(Record):
    routes: SequencesRecord
    entries: Ints
    costs: Ints
    count: int
    most_needed: int
    is_eager: int


class DryRecord(Record):
    multiplier: float
    base: float
    allowed_length: int
    longest: int
    last_n: int
    lone_breakers: Ints
    breakers: SequencesRecord


class ControlsRecord(Record):
    """It also has each plain number of Controls."""

    end_ids: Ints
    end_count: int
    eos_ids: Ints
    eos_count: int
    automaton: AutomatonRecord
    bias: BiasRecord
    sequence_bias: SequencesRecord
    favoured: SequencesRecord
    dry: DryRecord
    allowed: Ints
    bad_words: SequencesRecord
    banned: BannedRecord
    required: RequiredRecord
    trie: TrieRecord
    shortlists: int
    keeps_banks: int

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


ControlsRecord.__annotations__ |= {
    field.name: float if field.type is float else int
    for field in dataclasses.fields(Controls)
    if field.type in (bool, int, float)
}
