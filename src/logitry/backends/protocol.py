"""What the engine asks of a backend, and the records that cross between them.

The engine holds all lasting state. For each window it lays out its rows as flat arrays, the backend advances them
by some steps, and the engine replays the steps' logs. Between windows a backend keeps only the KV cache
and any recurrent states.

    backend.encode(sources)                 # if an encoder-decoder model has new ones
    backend.begin(window)
    for each step:
        backend.forward(retired)            # starts the decoder on every live row
        pending = backend.select(guidance)  # starts the head and the selection
        pending()                           # waits for the step's log

Calls come from one thread. The engine calls `pending` at the latest after the next `forward`, and is done with a
log before the `select` that follows. Every index in these records has been checked.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from logitry.backends.controls import NO_TOKEN as NO_TOKEN
from logitry.backends.controls import Controls
from logitry.models.borrowed import BorrowedModel
from logitry.models.files.weights import Weights
from logitry.models.spec import Model

# A group is one sample, or the beams of one search. Its rows are `first_row + beam`. A row's sequence is the
# prompt followed by its `generated` own tokens. Each step runs the last token of that sequence and selects the next.
GROUP = np.dtype(
    [
        ("prompt_start", np.int64),  # into Window.prompt_tokens and prompt_slots; the same for a request's groups
        ("prompt_length", np.int64),
        ("own_start", np.int64),  # into Window.own_tokens and own_slots, where it has [width, own_stride] entries
        ("own_stride", np.int64),  # generated + Window.steps, or the longest row of a group that is never live
        ("generated", np.int64),
        ("first_row", np.int64),
        ("width", np.int64),
        ("live", np.int64),  # the first `live` rows select; 0 for a group that only has spans
        ("first_candidate", np.int64),  # into StepLog's arrays, where it has room for Controls.candidates
        ("sample_index", np.int64),
        ("follows", np.int64),  # 1: in the first step it has the logits of the group before, and runs no token
        ("source_length", np.int64),  # the encoder's input, whose tokens and slots lie just before prompt_start
    ]
)

# Positions [start, stop) of a row whose KV the first step computes as well: a prompt's chunk, a ranked candidate, or
# what preemption dropped. A span may attend to KV that another span of the same step writes.
SPAN = np.dtype(
    [
        ("group", np.int64),
        ("beam", np.int64),
        ("start", np.int64),
        ("stop", np.int64),
        ("scored", np.int64),  # 1: report the log-probabilities of each position's targets
    ]
)


class Sources(NamedTuple):
    """Inputs of the encoder, one after another. All but the last hold fewer than max_num_batched_tokens together."""

    tokens: np.ndarray  # int32
    slots: np.ndarray  # int32: for the keys and values that the decoder's cross-attention reads
    lengths: np.ndarray  # int64 [sources]


class StateIds(NamedTuple):
    """The recurrent state that each span and row starts from, and the one in which it leaves the result.

    Position 0 starts from zeros instead. A step's spans run in their order, and then its rows, which all read before
    any writes. After a step, a row reads what its parent wrote. No group `follows`.
    """

    spans: np.ndarray  # int32 [spans, read or write]
    reads: np.ndarray  # int32 [rows]: one of its group's `writes`, or before the group's first token any other
    writes: np.ndarray  # int32 [rows]: distinct in a live group, whose rows that are not live may lose their content


@dataclass(frozen=True, slots=True)
class Window:
    """A backend may write to these arrays.

    A beam that takes a parent copies the parent's tokens and slots up to the position just run. The slots after
    that are fresh ones, which stay with their row.
    """

    steps: int
    groups: np.ndarray  # GROUP [groups]
    controls: list[Controls]  # [groups]
    spans: np.ndarray  # SPAN [spans]
    prompt_tokens: np.ndarray  # int32, each request's prompt once
    prompt_slots: np.ndarray  # int32, likewise
    own_tokens: np.ndarray  # int32
    own_slots: np.ndarray  # int32: the slot of each own token that this window can run
    sums: np.ndarray  # float32 [rows]: a beam's shaped running sum
    nodes: np.ndarray  # int32 [rows]: the node in Controls.trie
    stop_states: np.ndarray  # int32 [rows]: the state in Controls.stops
    candidates: int  # the length of StepLog's arrays
    targets: np.ndarray  # int32: the tokens to score after each position of the scored spans, at least one each
    first_target: np.ndarray  # int64 [scored positions + 1]
    states: StateIds | None = None  # for a backend that has any


class Guidance(NamedTuple):
    """What the grammars allow in one step. Only the live rows of groups with Controls.has_grammar are filled in."""

    masks: np.ndarray  # int32 [rows, ceil(vocabulary / 32)]: bit t % 32 of word t // 32 allows token t
    satisfied: np.ndarray  # bool [rows]: the text so far is complete
    exhausted: np.ndarray  # bool [rows]: complete, and with no continuation

    @classmethod
    def of_one_row(cls, words: int) -> "Guidance":
        return cls(np.empty((1, words), np.int32), np.empty(1, bool), np.empty(1, bool))


class Alternatives(NamedTuple):
    """The likeliest tokens by raw log-probability, best first and ties to the lower id. Filled in as far as asked."""

    tokens: np.ndarray  # int32 [rows, MAX_LOGPROBS]
    logprobs: np.ndarray  # float32 [rows, MAX_LOGPROBS]


class PromptScores(NamedTuple):
    """Of the scored spans, in their order."""

    logprobs: np.ndarray  # float32 [targets]
    ranks: np.ndarray  # int32 [positions]: of the first target
    alternatives: Alternatives  # by position


class StepLog(NamedTuple):
    """Each live group's candidates, best first. NO_TOKEN fills the places for which the bans left none.

    A sample has one candidate. The first `width` that have not ended are the group's rows in the next step.
    """

    tokens: np.ndarray  # int32 [candidates]
    parents: np.ndarray  # int32 [candidates]: the beam that it extends
    sums: np.ndarray  # float32 [candidates]: the shaped running sum, for beams
    ended: np.ndarray  # bool [candidates]: by an end token, a forced EOS, Controls.stops or max_tokens
    nodes: np.ndarray  # int32 [candidates]: the node in Controls.trie after it; an end token stays at its parent's
    stop_states: np.ndarray  # int32 [candidates]: the state in Controls.stops after it
    logprobs: np.ndarray  # float32 [candidates]: raw, where Controls.normalise
    ranks: np.ndarray  # int32 [candidates]: 1 + the number of greater raw logits, where Controls.logprobs >= 0
    alternatives: Alternatives  # by the row of the parent
    prompt: PromptScores  # in the first step


class ModelSetup(NamedTuple):
    model: Model | BorrowedModel
    weights: Weights
    max_model_len: int
    known_tokens: np.ndarray  # bool [vocabulary]: false for the ids that the tokenizer lacks, which are always banned


class Backend(Protocol):
    num_slots: int
    num_states: int  # 0 unless the model is recurrent
    state_bytes: int  # of each

    def encode(self, sources: Sources) -> None:
        """Start the encoder, just before `begin`."""

    def begin(self, window: Window) -> None:
        """Take the next window. Every step of the last one has been waited for."""

    def forward(self, retired: list[int]) -> None:
        """Start a step. The engine ignores the `retired` groups from now on, so the backend may drop them."""

    def select(self, guidance: Guidance | None) -> Callable[[], StepLog]:
        """Start the step's selection, and return the function that waits for it."""

    def close(self) -> None: ...
