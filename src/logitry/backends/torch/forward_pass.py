"""What the backend asks of a decoder, and what it gives one for a forward pass."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeVar

from torch import Tensor

from logitry.backends.torch.operands import DeltaStore, HeadLayout, Runs, Scoring, Store
from logitry.backends.torch.queries import Inputs

Result = TypeVar("Result")


class Recurrence(NamedTuple):
    recent_slots: Callable[[int], Tensor]  # [queries, count]: up to each query's own, and -1 before position 0
    stores: dict[int, DeltaStore]
    runs: list[Runs]  # in their order


_NONE = Recurrence(lambda count: Tensor(), {}, [])


class ForwardPass:
    def __init__(
        self,
        inputs: Inputs,
        stores: dict[int, Store],
        attentions: dict[HeadLayout, Any],
        recurrence: Recurrence = _NONE,
    ) -> None:
        self.inputs, self.stores, self.recurrence = inputs, stores, recurrence
        self._attend = {layout: attention.at(inputs.positions) for layout, attention in attentions.items()}
        self._shared: dict[Callable[[Inputs], Any], Any] = {}

    def attend(self, layout: HeadLayout, queries: Tensor, store: int, scoring: Scoring) -> Tensor:
        """From [queries, heads, key_width] to [queries, heads, value_width]."""
        return self._attend[layout](queries, self.stores[store], scoring)

    def once(self, compute: Callable[[Inputs], Result]) -> Result:
        """What several layers need, and the first computes."""
        if compute not in self._shared:
            self._shared[compute] = compute(self.inputs)
        return self._shared[compute]


class Decoder(Protocol):
    width: int
    layouts: set[HeadLayout]
    stores: dict[int, HeadLayout]  # of the layer that writes each

    def __call__(self, step: ForwardPass) -> Tensor:
        """The head's input, [queries, width]."""

    def logits(self, hidden: Tensor) -> Tensor:
        """[rows, padded vocabulary], with -inf in the padding."""
