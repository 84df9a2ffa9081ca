"""What lies before each of a step's queries in its own sequence."""

import torch
from torch import Tensor

from logitry.backends.torch.batch import DeviceBatch
from logitry.backends.torch.memory import power_of_two
from logitry.backends.torch.model.queries import Queries, QueryInputs


class Earlier:
    """Positions are [queries, any number], and none lies past its query's own."""

    def __init__(self, batch: DeviceBatch, queries: Queries) -> None:
        self._batch, self._queries = batch, queries

    @property
    def most(self) -> int:
        """No query has more positions, in any step of the window. Shapes depend on it, so it is a power of two."""
        return power_of_two(self._queries.most_keys.max())

    def last_tokens(self, positions: Tensor, count: int, filler: int) -> Tensor:
        """[queries, count]: back from each query's own, which is at `positions`, with `filler` before the first."""
        positions = positions[:, None] - torch.arange(count, device=positions.device)
        places = self._batch.places(self._queries.rows[:, None], positions.clamp(min=0))
        return self._batch.tokens[places].masked_fill(positions < 0, filler)

    def slots(self, positions: Tensor, part: slice) -> Tensor:
        """For a part of the queries."""
        return self._batch.slots[self._batch.places(self._queries.rows[part, None], positions)]

    def placed_back(self, inputs: QueryInputs, distance: int) -> QueryInputs:
        """As a rope would see the tokens so far before them."""
        batch, rows, positions = self._batch, self._queries.rows, (inputs.positions - distance).clamp(min=0)
        if batch.rotary_offsets is None:
            return inputs._replace(positions=positions)
        in_prompt = batch.rows.prompt_start[rows] + positions.minimum(batch.rows.prompt_length[rows] - 1)
        return inputs._replace(positions=positions, rotary_offsets=batch.rotary_offsets[in_prompt])
