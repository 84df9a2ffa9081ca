"""The table of rows with their controls, and the tokens of one step."""

from logitry.backends.native.memory import Bytes, Floats, Ints, Longs, Mirror, Record
from logitry.backends.native.records.states import States
from logitry.backends.protocol import GROUP, SPAN

SCORED = -1  # a Choice's beam, where it is a position of a scored span


class Group(Mirror, dtype=GROUP):
    pass


class Span(Mirror, dtype=SPAN):
    pass


class ControlsRecord(Record):
    max_tokens: int
    min_tokens: int
    end_ids: Ints
    end_count: int
    eos_ids: Ints
    eos_count: int
    stop_next: Ints
    stop_completes: Bytes
    token_bytes: Bytes
    token_starts: Ints
    bias_ids: Ints
    bias_values: Floats
    bias_count: int
    repetition_penalty: float
    frequency_penalty: float
    presence_penalty: float
    allowed: Ints
    bad_tokens: Ints
    bad_starts: Ints
    bad_count: int
    no_repeat_ngram_size: int
    first_child: Ints
    node_tokens: Ints
    node_satisfied: Ints
    node_goes_on: Ints
    has_grammar: int
    temperature: float
    top_k: int
    top_p: float
    min_p: float
    seed: int
    beams: int
    candidates: int
    normalise: int
    logprobs: int
    prompt_logprobs: int
    first_token: int
    last_token: int


class TableRecord(Record):
    """What the protocol's Changes have built up, its Guidance, and working space. A group's number is its first row."""

    row_count: int
    groups: Group  # [rows], live only where a group starts
    controls: ControlsRecord  # [rows]
    spans: Span
    span_count: int
    tokens: Ints
    slots: Ints
    sums: Floats
    nodes: Ints
    stop_states: Ints
    targets: Ints
    first_target: Longs
    masks: Ints
    satisfied: Bytes
    exhausted: Bytes
    spare: Ints  # as large as tokens
    keys: Longs  # [candidates]: see kernels/ranking.py
    kept: Longs  # [rows]: how many candidates it has so far
    locks: Longs  # [rows]


class Token(Record):
    id: int
    position: int
    slot: int
    prompt_length: int
    prompt_slots: Ints
    own_slots: Ints
    source_length: int  # its slots lie just before prompt_slots


class QuerySet(Record):
    """Consecutive tokens that attend to the same slots before position `shared`."""

    first: int
    count: int
    shared: int


class Choice(Record):
    """A use of a row of logits."""

    output: int
    group: int
    beam: int
    place: int  # where the beam is SCORED: among the scored positions


class Batch(Record):
    """The tokens of one step. The first `output_count`, in the first `output_set_count` sets, need logits."""

    table: TableRecord
    states: States
    set_tokens: int
    tokens: Token
    token_count: int
    output_count: int
    query_sets: QuerySet
    set_count: int
    output_set_count: int
    choices: Choice
    first_choice: Longs  # [outputs + 1]
