"""The records of backends/controls.py as the kernels see them. Each field is read from the attribute of its name."""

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
    max_tokens: int
    min_tokens: int
    end_ids: Ints
    end_count: int
    eos_ids: Ints
    eos_count: int
    automaton: AutomatonRecord
    first_token: int
    last_token: int
    bias: BiasRecord
    sequence_bias: SequencesRecord
    favoured: SequencesRecord
    repetition_penalty: float
    frequency_penalty: float
    presence_penalty: float
    dry: DryRecord
    allowed: Ints
    bad_words: SequencesRecord
    banned: BannedRecord
    required: RequiredRecord
    no_repeat_ngram_size: int
    trie: TrieRecord
    has_grammar: int
    temperature: float
    top_n_sigma: float
    top_k: int
    top_p: float
    min_p: float
    xtc_probability: float
    xtc_threshold: float
    seed: int
    beams: int
    candidates: int
    num_beam_groups: int
    diversity_penalty: float
    shortlists: int
    keeps_banks: int
    normalise: int
    logprobs: int
    prompt_logprobs: int
