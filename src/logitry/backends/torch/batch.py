"""The table between two Changes: flat arrays in static buffers, padded to a bucket with rows that are never live."""

from typing import Generic, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from logitry.backends.torch.memory import Memory, bucket, power_of_two
from logitry.contract.arrays import ranges
from logitry.contract.controls import Controls
from logitry.contract.limits import MAX_LOGPROBS
from logitry.contract.masks import Masks

Column = TypeVar("Column", Tensor, np.ndarray)
NOWHERE = 0  # the spare place in DeviceBatch.tokens and DeviceBatch.slots


class RowColumns(NamedTuple, Generic[Column]):
    """One entry per row in each field. A row repeats its group's fields, so that nothing is looked up by group."""

    # What a step changes.
    generated: Column
    live: Column  # the row selects if beam < live
    sums: Column
    priorities: Column
    nodes: Column
    scans: Column
    found: Column
    wanted_to_end: Column
    beam_groups: Column
    # Where the row is.
    prompt_start: Column  # into DeviceBatch.tokens and DeviceBatch.slots
    prompt_length: Column
    own_start: Column  # likewise
    source_length: Column  # its slots lie just before prompt_start
    beam: Column
    width: Column
    first_candidate: Column
    sample_index: Column
    verifies: Column
    partner: Column
    adapter: Column  # its number, or 0
    # Its Controls.
    max_tokens: Column
    min_tokens: Column
    first_token: Column
    last_token: Column
    guidance_scale: Column
    repetition_penalty: Column
    frequency_penalty: Column
    presence_penalty: Column
    no_repeat_ngram_size: Column
    has_grammar: Column
    inverse_temperature: Column  # 0 where nothing is drawn
    top_k: Column
    top_p: Column
    min_p: Column
    top_n_sigma: Column
    xtc_probability: Column
    xtc_threshold: Column
    seed_low: Column
    seed_high: Column
    watermark_low: Column
    watermark_high: Column
    beams: Column
    custom_pruning: Column
    requires: Column
    lacks_kernel: Column  # for one of them
    candidates: Column
    normalise: Column
    logprobs: Column
    # The offsets of their arrays in DeviceBatch.arena, and their sizes.
    end_ids: Column
    end_count: Column
    eos_ids: Column
    eos_count: Column
    allowed: Column  # the tokenizer's ids, if the request names none
    bias_ids: Column
    bias_values: Column
    bias_count: Column
    sequence_tokens: Column
    sequence_starts: Column
    sequence_values: Column
    sequence_count: Column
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


# Progress's fields, in RowColumns and in DeviceLog.
PROGRESS_COLUMNS = "sums", "priorities", "nodes", "scans", "found", "wanted_to_end", "beam_groups"
FLOATS = (
    "sums",
    "priorities",
    "guidance_scale",
    "repetition_penalty",
    "frequency_penalty",
    "presence_penalty",
    "inverse_temperature",
    "top_p",
    "min_p",
    "top_n_sigma",
    "xtc_probability",
    "xtc_threshold",
)


class DeviceLog(NamedTuple):
    """StepLog's arrays, as parts of one int32 buffer. The last candidate is a spare."""

    tokens: Tensor
    parents: Tensor
    ended: Tensor
    sums: Tensor
    priorities: Tensor
    nodes: Tensor
    scans: Tensor
    found: Tensor
    wanted_to_end: Tensor
    beam_groups: Tensor
    logprobs: Tensor
    ranks: Tensor
    likeliest: Tensor  # [rows * MAX_LOGPROBS]
    likeliest_logprobs: Tensor

    @classmethod
    def within(cls, words: Tensor, rows: int) -> "DeviceLog":
        by_row = rows * MAX_LOGPROBS
        by_candidate = (len(words) - 2 * by_row) // CANDIDATE_COLUMNS
        *parts, likeliest, likeliest_logprobs = words.split([by_candidate] * CANDIDATE_COLUMNS + [by_row] * 2)
        log = cls._make([*parts, likeliest, likeliest_logprobs.view(torch.float32)])
        return log._replace(
            **{name: getattr(log, name).view(torch.float32) for name in ("sums", "priorities", "logprobs")}
        )


CANDIDATE_COLUMNS = len(DeviceLog._fields) - 2  # the others go by row


class DeviceBatch:
    def __init__(
        self,
        steps: int,
        candidates: int,
        controls: dict[int, Controls],
        host: RowColumns[np.ndarray],
        rows: RowColumns[Tensor],
        tokens: Tensor,
        slots: Tensor,
        arena: Tensor,
        memory: Memory,
        mask_words: int,
        rotary_offsets: Tensor | None = None,
    ) -> None:
        self.steps, self.size, self.mask_words = steps, len(host.live), mask_words
        self.controls = controls  # by row
        self.host = host  # as before the first of those steps
        self.rows, self.tokens, self.slots, self.arena = rows, tokens, slots, arena
        self.rotary_offsets = rotary_offsets  # [places, 3]

        candidates = max(bucket(max(candidates, self.size) + 1), 4)
        candidates += -candidates % 4
        owners = np.zeros(candidates, np.int64)
        leaders = np.flatnonzero((self.host.beam == 0) & (self.host.live > 0))
        counts = self.host.candidates[leaders]
        owners[ranges(self.host.first_candidate[leaders], counts)] = leaders.repeat(counts)
        self.owners = memory.static("owners", owners)  # the first row of each candidate's group
        words = CANDIDATE_COLUMNS * candidates + 2 * self.size * MAX_LOGPROBS
        self.log_words = memory.buffer("log", words, torch.int32)[:words]
        self.log = DeviceLog.within(self.log_words, self.size)

        # Each row's grammar mask, whether it is satisfied and whether it is exhausted. Then which rows think.
        self._memory, words = memory, self.size * (mask_words + 2)
        masks = memory.buffer("masks", words + self.size, torch.int32)
        self.masks, self._thinking = masks[:words].view(self.size, -1), masks[words : words + self.size]
        self.host_thinking = np.zeros(self.size, bool)
        self.widest = power_of_two(self.host.width.max())
        self.wants_ranks = bool((self.host.logprobs[leaders] >= 0).any())
        self.wants_alternatives = bool((self.host.logprobs[leaders] > 0).any())

    def set_masks(self, masks: Masks) -> None:
        table = np.zeros(self.masks.shape, np.int32)
        rows, words = masks.bits.shape
        table[:rows, :words], table[:rows, -2], table[:rows, -1], self.host_thinking[:rows] = masks
        self.host_thinking &= self.host.has_grammar > 0
        self._memory.write("masks", np.append(table, self.host_thinking))

    @property
    def thinking(self) -> Tensor:
        return self._thinking * self.rows.has_grammar > 0

    def places(self, rows: Tensor, positions: Tensor) -> Tensor:
        """Where those positions of those rows are in `tokens` and `slots`."""
        beyond = positions - self.rows.prompt_length[rows]
        return torch.where(beyond < 0, self.rows.prompt_start[rows] + positions, self.rows.own_start[rows] + beyond)

    def offsets_at(self, rows: Tensor, positions: Tensor) -> Tensor | None:
        """Their rotary offsets, once there are any. A row's own tokens have those of its prompt's last."""
        if self.rotary_offsets is None:
            return None
        return self.rotary_offsets[self.rows.prompt_start[rows] + positions.minimum(self.rows.prompt_length[rows] - 1)]
