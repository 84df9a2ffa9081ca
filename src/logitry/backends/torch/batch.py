"""A window on the device: flat arrays in static buffers, padded to a bucket with rows that are never live."""

from typing import Generic, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from logitry.backends.protocol import Guidance, Window
from logitry.backends.torch.arena import Arena
from logitry.backends.torch.memory import Memory, bucket, power_of_two
from logitry.contract.limits import MAX_LOGPROBS

Column = TypeVar("Column", Tensor, np.ndarray)
NOWHERE = 0  # the spare place in Batch.tokens and Batch.slots


class Rows(NamedTuple, Generic[Column]):
    """One entry per row in each field. A row repeats its group's fields, so that nothing is looked up by group."""

    # What a step changes.
    generated: Column
    live: Column  # the row selects if beam < live
    sums: Column
    nodes: Column
    stop_states: Column
    # Where the row is.
    prompt_start: Column  # into Batch.tokens and Batch.slots
    prompt_length: Column
    own_start: Column  # likewise
    source_length: Column  # its slots lie just before prompt_start
    beam: Column
    width: Column
    first_candidate: Column
    sample_index: Column
    # Its Controls.
    max_tokens: Column
    min_tokens: Column
    first_token: Column
    last_token: Column
    repetition_penalty: Column
    frequency_penalty: Column
    presence_penalty: Column
    ngram_size: Column
    has_grammar: Column
    inverse_temperature: Column  # 0 where nothing is drawn
    top_k: Column
    top_p: Column
    min_p: Column
    seed_low: Column
    seed_high: Column
    beams: Column
    candidates: Column
    normalise: Column
    logprobs: Column
    # The offsets of their arrays in Batch.arena, and their sizes.
    end_ids: Column
    end_count: Column
    eos_ids: Column
    eos_count: Column
    allowed: Column  # the tokenizer's ids, if the request names none
    bias_ids: Column
    bias_values: Column
    bias_count: Column
    word_tokens: Column
    word_starts: Column
    word_count: Column
    longest_word: Column
    first_child: Column
    node_tokens: Column
    node_satisfied: Column
    node_goes_on: Column
    most_children: Column
    next_state: Column
    completes: Column
    byte_data: Column
    byte_starts: Column
    longest_token: Column


_FLOATS = (
    "sums",
    "repetition_penalty",
    "frequency_penalty",
    "presence_penalty",
    "inverse_temperature",
    "top_p",
    "min_p",
)
_INTEGERS = tuple(name for name in Rows._fields if name not in _FLOATS)


class Log(NamedTuple):
    """StepLog's arrays, as parts of one int32 buffer. The last candidate is a spare."""

    tokens: Tensor
    parents: Tensor
    sums: Tensor
    ended: Tensor
    nodes: Tensor
    stop_states: Tensor
    logprobs: Tensor
    ranks: Tensor
    likeliest: Tensor  # [rows * MAX_LOGPROBS]
    likeliest_logprobs: Tensor

    @classmethod
    def within(cls, words: Tensor, rows: int) -> "Log":
        *parts, likeliest, likeliest_logprobs = words.split(
            [(len(words) - 2 * rows * MAX_LOGPROBS) // 8] * 8 + [rows * MAX_LOGPROBS] * 2
        )
        log = cls._make([*parts, likeliest, likeliest_logprobs.view(torch.float32)])
        return log._replace(sums=log.sums.view(torch.float32), logprobs=log.logprobs.view(torch.float32))


class Batch:
    def __init__(self, window: Window, memory: Memory, arena: Arena, mask_words: int) -> None:
        self.steps = window.steps
        self.size = bucket(len(window.sums))
        self.host, self.arena = _host_rows(window, self.size, arena)  # as at the window's start
        columns: dict[str, Tensor] = {}
        for names, dtype in (_INTEGERS, np.int64), (_FLOATS, np.float32):
            uploaded = memory.table(f"rows of {dtype.__name__}", [getattr(self.host, name) for name in names], dtype)
            columns.update(zip(names, uploaded, strict=True))
        self.rows: Rows[Tensor] = Rows(**columns)
        self.tokens = memory.write("tokens", _joined(window.prompt_tokens, window.own_tokens))
        self.slots = memory.write("slots", _joined(window.prompt_slots, window.own_slots))

        candidates = max(bucket(window.candidates + 1), 4)
        candidates += -candidates % 4
        owners = np.zeros(candidates, np.int64)
        leaders = np.flatnonzero((self.host.beam == 0) & (self.host.live > 0))
        counts = self.host.candidates[leaders]
        owners[ranges(self.host.first_candidate[leaders], counts)] = leaders.repeat(counts)
        self.owners = memory.static("owners", owners)  # the first row of each candidate's group
        words = 8 * candidates + 2 * self.size * MAX_LOGPROBS
        self.log_words = memory.buffer("log", words, torch.int32)[:words]
        self.log = Log.within(self.log_words, self.size)

        # Each row's grammar mask, then whether it is satisfied and whether it is exhausted.
        self._memory, words = memory, self.size * (mask_words + 2)
        self.guidance = memory.buffer("guidance", words, torch.int32)[:words].view(self.size, -1)
        self.widest = power_of_two(self.host.width.max())
        self.wants_ranks = bool((self.host.logprobs[leaders] >= 0).any())
        self.wants_alternatives = bool((self.host.logprobs[leaders] > 0).any())

    def guide(self, guidance: Guidance) -> None:
        table = np.zeros(self.guidance.shape, np.int32)
        rows, words = guidance.masks.shape
        table[:rows, :words], table[:rows, -2], table[:rows, -1] = guidance
        self._memory.write("guidance", table)

    def places(self, rows: Tensor, positions: Tensor) -> Tensor:
        """Where those positions of those rows are in `tokens` and `slots`."""
        beyond = positions - self.rows.prompt_length[rows]
        return torch.where(beyond < 0, self.rows.prompt_start[rows] + positions, self.rows.own_start[rows] + beyond)


def ranges(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Each range(start, start + count), joined."""
    return np.arange(counts.sum()) + (starts - counts.cumsum() + counts).repeat(counts)


def _joined(prompts: np.ndarray, own: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], prompts, own], dtype=np.int64)


def _host_rows(window: Window, size: int, arena: Arena) -> tuple[Rows[np.ndarray], Tensor]:
    distinct = {controls: index for index, controls in enumerate(dict.fromkeys(window.controls))}
    fields, buffer = arena.place(list(distinct))
    widths = window.groups["width"]
    group = window.groups.repeat(widths)
    beam = np.arange(len(group)) - group["first_row"]
    table = np.array([[each.get(name, 0) for name in Rows._fields] for each in fields], np.float64)
    columns = dict(zip(Rows._fields, table[np.repeat([distinct[c] for c in window.controls], widths)].T, strict=True))
    copied = "generated", "live", "prompt_length", "source_length", "width", "sample_index"
    columns |= {name: group[name] for name in copied}
    columns |= {
        "first_candidate": np.where(group["live"] > 0, group["first_candidate"], 0),
        "prompt_start": 1 + group["prompt_start"],
        "own_start": 1 + len(window.prompt_tokens) + group["own_start"] + beam * group["own_stride"],
        "beam": beam,
        "sums": np.where(columns["beams"], window.sums, 0),
        "nodes": np.where(columns["first_child"] > 0, window.nodes, 0),
        "stop_states": np.where(columns["next_state"] > 0, window.stop_states, 0),
    }
    padded = np.zeros((len(columns), size))
    padded[:, : len(group)] = list(columns.values())
    rows = Rows(*(c if name in _FLOATS else c.astype(np.int64) for name, c in zip(columns, padded, strict=True)))
    rows.prompt_length[len(group) :] = 1  # the token at NOWHERE
    return rows, buffer
