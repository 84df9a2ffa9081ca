"""The rows' recurrent states on the device: their memory, and which of it a step's runs read and write."""

import numpy as np
import torch

from logitry.backends.protocol import NO_TOKEN, Window
from logitry.backends.torch.batch import Batch
from logitry.backends.torch.memory import Memory
from logitry.backends.torch.operands import FRESH, DeltaStore, Runs
from logitry.contract.errors import InvalidRequest
from logitry.models.spec import GatedDelta


class States:
    """One more state than `count` is a spare, for idle rows to write to."""

    def __init__(self, ops: list[GatedDelta], count: int, memory: Memory) -> None:
        self._spare, self._memory, device = count, memory, memory.device
        try:
            self.stores = {op.store: _store(op, count + 1, device) for op in ops}
        except RuntimeError:
            message = f"recurrent_states ({count}) needs more memory than {device} has"
            raise InvalidRequest(message, "recurrent_states") from None
        self._places = torch.arange(count + 1, device=device)  # where each state lies
        self._heirs = torch.zeros_like(self._places)  # by place, the last row that reads it

    def begin(self, window: Window, batch: Batch) -> None:
        assert window.states is not None
        ids = np.full((2, batch.size + 1), self._spare)  # and one more row, for writes that must have no effect
        ids[:, : len(window.sums)] = window.states.reads, window.states.writes
        self._reads, self._writes = self._memory.table("states", list(ids), np.int64)
        self._spans, self._span_ids = window.spans, window.states.spans

    def runs(self, batch: Batch, with_spans: bool) -> list[Runs]:
        return [self._span_runs(batch), self._row_runs(batch)] if with_spans else [self._row_runs(batch)]

    def _span_runs(self, batch: Batch) -> Runs:
        """Their tokens follow the rows' in a step's queries."""
        starts, counts = self._spans["start"], self._spans["stop"] - self._spans["start"]
        firsts = batch.size + counts.cumsum() - counts
        columns = [firsts, counts, starts, *self._span_ids.T]
        *tokens, start, read, write = map(self._memory.upload, np.array(columns, np.int64))
        bounds = list(zip(firsts.tolist(), (firsts + counts).tolist(), strict=True))
        return Runs(tokens[0], tokens[1], self._places[read].where(start > 0, FRESH), self._places[write], bounds)

    def _row_runs(self, batch: Batch) -> Runs:
        """A fork copies nothing. A parent's last child takes over its place, and the others those that nobody reads."""
        rows, places, heirs, writes = batch.rows, self._places, self._heirs, self._writes[: batch.size]
        numbers, live = torch.arange(batch.size, device=places.device), rows.beam < rows.live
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

    def inherit(self, batch: Batch) -> None:
        """After a selection, each next row reads what its parent wrote."""
        log, owners = batch.log, batch.owners
        goes_on = (log.tokens != NO_TOKEN) & (log.ended == 0)
        before = goes_on.cumsum(0) - goes_on.long()
        beams = before - before[batch.rows.first_candidate[owners]]
        rows = torch.where(goes_on & (beams < batch.rows.width[owners]), owners + beams, batch.size)
        self._reads.index_copy_(0, rows, self._writes[owners + log.parents])


def _store(op: GatedDelta, count: int, device: torch.device) -> DeltaStore:
    shapes = (op.taps - 1, op.channels), (op.value_heads, op.key_width, op.value_width)
    return DeltaStore(*(torch.empty(count, *shape, dtype=torch.float32, device=device) for shape in shapes))
