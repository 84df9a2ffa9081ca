"""The tokens that a step runs through the decoder: the last one of every row, then those of the spans."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from logitry.backends.protocol import Changes
from logitry.backends.torch.batch import DeviceBatch
from logitry.backends.torch.memory import Memory, bucket, power_of_two
from logitry.backends.torch.model.crops import CropQueries
from logitry.contract.arrays import ranges
from logitry.models.spec import DECODER

_LAST, _IDLE = -1, -2


class QueryInputs(NamedTuple):
    tokens: Tensor  # or features, [sources, frames, bands]
    positions: Tensor
    slots: Tensor  # for their keys and values
    idle: Tensor  # bool: the query is padding, and nothing reads its output
    types: Tensor | None = None
    rotary_offsets: Tensor | None = None  # [queries, 3]
    crops: CropQueries | None = None
    last_seen: Tensor | None = None  # the position, where a crop is seen whole


class Queries:
    def __init__(
        self, batch: DeviceBatch, memory: Memory, opening: Changes | None = None, crops: CropQueries | None = None
    ) -> None:
        """A step of decoding alone, or else the first step after `opening`, with its spans and followers."""
        host = batch.host
        rows, positions = np.arange(batch.size), np.full(batch.size, _LAST)
        if opening:
            positions[opening.groups["first_row"][opening.groups["follows"] == 1]] = _IDLE
            spans = opening.spans[DECODER]
            counts = spans["stop"] - spans["start"]
            padding = bucket(batch.size + int(counts.sum())) - batch.size - counts.sum()
            span_rows = (opening.groups["first_row"][spans["group"]] + spans["beam"]).repeat(counts)
            rows = np.concatenate([rows, span_rows, np.zeros(padding, int)])
            positions = np.concatenate([positions, ranges(spans["start"], counts), np.full(padding, _IDLE)])
        # A follower has the output of the nearest row before it that runs.
        sources = np.maximum.accumulate(np.where(positions == _IDLE, 0, np.arange(len(rows))))

        self.name = "opening" if opening else "decoding"
        self.host_rows = rows - (host.verifies[rows] - 1).clip(0)  # the rows of a proposal are one sequence
        # Equal for neighbours whose positions are close: a span's, rows' last ones, or idle ones.
        self._locality = np.where(positions < 0, positions, positions + np.arange(len(rows), 0, -1))
        reach = np.where(host.live > 0, host.prompt_length + host.generated + batch.steps - 1, 0)
        self.most_keys = np.where(positions == _LAST, reach[rows], positions + 1).clip(1)  # in any of the batch's steps
        self.context = power_of_two(self.most_keys.max())  # rounded up, so that few graphs serve every length
        self._crops, self.ahead = crops, np.zeros(len(rows), np.int64)  # how many later positions a query may see
        if crops:
            of_spans = slice(batch.size, batch.size + len(crops.last_seen))
            self.ahead[of_spans] = (crops.last_seen - positions[of_spans]).clip(0)
        self._ahead = memory.upload(self.ahead) if self.ahead.any() else None
        self.rows, self._positions, self.sources = memory.table(self.name, [rows, positions, sources], np.int64)
        self.sources = self.sources[: batch.size]

    def inputs(self, batch: DeviceBatch, spare_slot: int) -> QueryInputs:
        """What has nothing to run repeats its first position, and writes to the spare slot."""
        rows = batch.rows
        last = torch.where(rows.beam < rows.live, rows.prompt_length + rows.generated - 1, _IDLE)
        wanted = torch.where(self._positions == _LAST, last[self.rows], self._positions)
        positions, idle = wanted.clamp(min=0), wanted < 0
        places = batch.places(self.rows, positions)
        return QueryInputs(
            tokens=batch.tokens[places],
            positions=positions,
            slots=torch.where(idle, spare_slot, batch.slots[places]),
            idle=idle,
            rotary_offsets=batch.offsets_at(self.rows, positions),
            crops=self._crops,
            last_seen=None if self._ahead is None else positions + self._ahead,
        )

    def tile_sizes(self, owners: np.ndarray, most: int) -> np.ndarray:
        """Cut the queries into tiles, each of one owner and of close positions, which a sliding window needs.

        The result has a tile's size at its first query, and 0 elsewhere.
        """
        places = np.arange(len(owners))
        differs = (owners != np.roll(owners, 1)) | (self._locality != np.roll(self._locality, 1))
        run_starts = np.maximum.accumulate(np.where(differs, places, 0))
        starts = places[(places - run_starts) % most == 0]
        sizes = np.zeros(len(owners), np.int64)
        sizes[starts] = np.diff(starts, append=len(owners))
        return sizes
