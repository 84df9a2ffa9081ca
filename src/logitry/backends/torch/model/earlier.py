"""What lies before each of a step's queries in its own sequence."""

import torch
from torch import Tensor

from logitry.backends.torch.batch import DeviceBatch
from logitry.backends.torch.model.queries import Queries, QueryInputs


class Earlier:
    def __init__(self, batch: DeviceBatch, queries: Queries, inputs: QueryInputs) -> None:
        self.context = queries.context
        self._batch, self._rows, self._inputs = batch, queries.rows, inputs
        self._recent_slots: dict[int, Tensor] = {}  # by count, for all the layers that ask

    def recent_slots(self, count: int) -> Tensor:
        """[queries, count]: up to each query's own, and -1 before position 0."""
        if count not in self._recent_slots:
            positions = self._recent_positions(count)
            slots = self.slots(positions.clamp(min=0), slice(None))
            self._recent_slots[count] = slots.where((positions >= 0) & ~self._inputs.idle[:, None], -1)
        return self._recent_slots[count]

    def recent_tokens(self, count: int, filler: int) -> Tensor:
        """Likewise, with `filler` before position 0."""
        positions = self._recent_positions(count)
        places = self._batch.places(self._rows[:, None], positions.clamp(min=0))
        return self._batch.tokens[places].masked_fill(positions < 0, filler)

    def slots(self, positions: Tensor, part: slice) -> Tensor:
        """`positions` are [this part of the queries, any number], and none lies past its query's own."""
        return self._batch.slots[self._batch.places(self._rows[part, None], positions)]

    def placed_back(self, distance: int) -> QueryInputs:
        """As a rope would see the tokens so far before the queries."""
        positions = (self._inputs.positions - distance).clamp(min=0)
        return self._inputs._replace(positions=positions, rotary_offsets=self._batch.offsets_at(self._rows, positions))

    def _recent_positions(self, count: int) -> Tensor:
        return self._inputs.positions[:, None] + torch.arange(1 - count, 1, device=self._rows.device)
