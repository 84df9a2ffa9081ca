"""What the selection reads, and the log that it writes."""

from logitry.backends.native.memory import Bytes, Floats, Ints, Longs, Record
from logitry.backends.native.records.batch import Batch


class Scores(Record):
    """Raw log-probabilities: of candidates, with alternatives by row, or of the scored positions."""

    logprobs: Floats
    ranks: Ints
    top_tokens: Ints
    top_logprobs: Floats


class Log(Record):
    tokens: Ints
    parents: Ints
    sums: Floats
    ended: Bytes
    nodes: Ints
    stop_states: Ints
    scores: Scores
    prompt: Scores


class Selector(Record):
    batch: Batch
    log: Log
    vocabulary: int
    padded: int  # the vocabulary, rounded up to PANEL
    known: Ints  # a bit mask
    wanted: Bytes  # [panels]
    logits: Floats  # [TASK_ROWS, logits_stride]
    logits_stride: int
    # For each thread:
    shaped: Floats  # [padded]
    totals: Floats  # [padded / PANEL]
    counts: Ints  # [padded], zero between uses
    keys: Longs  # [key_capacity]
    key_capacity: int
    history: Ints  # [max_length]
    max_length: int


class Chunk(Record):
    selector: Selector
    first_row: int
