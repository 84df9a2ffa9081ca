"""The rows' recurrent states on the device: their memory, and which of it a step's runs read and write."""

from collections.abc import Sequence

import numpy as np
import torch

from logitry.backends.protocol import Changes
from logitry.backends.torch.batch import DeviceBatch
from logitry.backends.torch.memory import Memory
from logitry.backends.torch.model.operands import FRESH, DeltaStore, Runs
from logitry.contract.controls import NO_TOKEN
from logitry.contract.errors import InvalidRequest
from logitry.models.spec import DECODER, Recurrent

_BUFFERS = "state reads", "state writes"


class DeviceStates:
    """One more state than `count` is a spare, for idle rows to write to. Its id is 0, so the others' are 1 more."""

    def __init__(self, ops: Sequence[Recurrent], count: int, memory: Memory) -> None:
        self._spare, self._memory, device = count, memory, memory.device
        try:
            self.stores = {op.store: _store(op, count + 1, device) for op in ops}
        except RuntimeError:
            message = f"recurrent_states ({count}) needs more memory than {device} has"
            raise InvalidRequest(message, "recurrent_states") from None
        self._places = torch.arange(count + 1, device=device).roll(1)  # where each state lies
        self._heirs = torch.zeros_like(self._places)  # by place, the last row that reads it

    def update(self, changes: Changes, batch: DeviceBatch) -> None:
        assert changes.states is not None
        # With one more row, for writes that must have no effect.
        self._reads, self._writes = (self._memory.buffer(name, batch.size + 1, torch.int64) for name in _BUFFERS)
        self._writes.index_fill_(0, self._memory.upload(changes.retired), 0)
        ids = 1 + np.array([changes.states.reads, changes.states.writes], np.int64)
        rows, reads, writes = self._memory.upload(np.array([changes.rows, *ids]))
        self._reads.index_copy_(0, rows, reads)
        self._writes.index_copy_(0, rows, writes)

        # The spans' tokens follow the rows' in a step's queries.
        starts = changes.spans[DECODER]["start"]
        counts = changes.spans[DECODER]["stop"] - starts
        spans = batch.size + counts.cumsum() - counts, counts, starts > 0, *(1 + changes.states.spans.T)
        ones = np.ones_like(changes.rows)
        proposals = np.array([changes.rows, ones, ones, *ids])[:, batch.host.verifies[changes.rows] > 0]
        self._in_order = np.hstack([np.array(spans, np.int64), proposals])

    def runs(self, batch: DeviceBatch, is_opening: bool) -> list[Runs]:
        return [self._ordered_runs(), self._row_runs(batch)] if is_opening else [self._row_runs(batch)]

    def _ordered_runs(self) -> Runs:
        """Those of the spans, and of the proposals."""
        firsts, counts, goes_on, read, write = map(self._memory.upload, self._in_order)
        bounds = [(first, first + count) for first, count in self._in_order[:2].T.tolist()]
        return Runs(firsts, counts, self._places[read].where(goes_on > 0, FRESH), self._places[write], bounds)

    def _row_runs(self, batch: DeviceBatch) -> Runs:
        """A fork copies nothing. A parent's last child takes over its place, and the others those that nobody reads."""
        rows, places, heirs, writes = batch.rows, self._places, self._heirs, self._writes[: batch.size]
        numbers, live = torch.arange(batch.size, device=places.device), (rows.beam < rows.live) & (rows.verifies == 0)
        read, own = places[self._reads[: batch.size]].where(live, self._spare), places[writes]
        heirs.index_fill_(0, own, -1).scatter_reduce_(0, read, numbers, "amax")
        forks = (rows.width > 1) & (rows.generated > 0)  # else the parent is the row itself, or a prompt
        inherits = forks & live & (heirs[read] == numbers)
        # Each group has as many unread places as rows that need one, so all groups can deal them out at once.
        needs, unread = forks & ~inherits, own[(~forks | (heirs[own] >= 0)).byte().argsort(stable=True)]
        write = torch.where(inherits, read, torch.where(needs, unread[needs.cumsum(0) - 1], own))
        places.index_copy_(0, writes, write)
        is_fresh = ~live | (rows.prompt_length + rows.generated == 1)
        return Runs(numbers, live.long(), read.masked_fill(is_fresh, FRESH), write.where(live, self._spare), None)

    def inherit(self, batch: DeviceBatch) -> None:
        """After a selection, each next row reads what its parent wrote."""
        log, owners = batch.log, batch.owners
        goes_on = (log.tokens != NO_TOKEN) & (log.ended == 0)
        before = goes_on.cumsum(0) - goes_on.long()
        beams = before - before[batch.rows.first_candidate[owners]]
        rows = torch.where(goes_on & (beams < batch.rows.width[owners]), owners + beams, batch.size)
        self._reads.index_copy_(0, rows, self._writes[owners + log.parents])


def _store(op: Recurrent, count: int, device: torch.device) -> DeltaStore:
    shapes = (op.taps - 1, op.channels), (op.value_heads, op.key_width, op.value_width)
    return DeltaStore(*(torch.empty(count, *shape, dtype=torch.float32, device=device) for shape in shapes))
