"""What the backend asks of a stack, and what it gives one for a forward pass."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol, TypeVar

from torch import Tensor

from logitry.backends.torch.model.earlier import Earlier
from logitry.backends.torch.model.kv_cache import KvStores
from logitry.backends.torch.model.operands import DeltaStore, HeadLayout, Runs, Scoring
from logitry.backends.torch.model.queries import QueryInputs

Result = TypeVar("Result")


class Recurrence(NamedTuple):
    stores: dict[int, DeltaStore]
    runs: list[Runs]  # in their order


class ForwardPass:
    def __init__(
        self,
        stack: str,
        inputs: QueryInputs,
        caches: Mapping[str, KvStores],
        attentions: dict[HeadLayout, Any],
        earlier: Earlier | None = None,
        recurrence: Recurrence | None = None,
        ngrams: Mapping[int, Tensor] | None = None,
        aligns: bool = False,
    ) -> None:
        """Only a decoder is given `earlier` and what follows it."""
        self._earlier, self.recurrence = earlier, recurrence or Recurrence({}, [])
        self.ngrams = ngrams or {}  # the queries' embeddings, by the store of the op that takes them
        self.alignment_queries: list[Tensor] | None = [] if aligns else None  # which the layers append to
        self.stack, self.inputs, self.caches = stack, inputs, caches
        self.stores = caches[stack].for_pass(inputs.slots)  # each with the places to which the queries write
        self._slot_maps, self._attentions = caches[stack].slot_maps, attentions
        self._attend: dict[tuple[HeadLayout, bool], Callable[..., Tensor]] = {}
        self._shared: dict[Callable[[QueryInputs], Any], Any] = {}

    @property
    def earlier(self) -> Earlier:
        assert self._earlier
        return self._earlier

    def attend(self, layout: HeadLayout, queries: Tensor, store: int, scoring: Scoring) -> Tensor:
        """From [queries, heads, key_width] to [queries, heads, value_width]."""
        if (key := (layout, store in self._slot_maps)) not in self._attend:
            inputs = self.inputs
            is_whole = inputs.crops and inputs.crops.output.is_seen_whole(layout.sliding_window)
            last_seen = inputs.last_seen if is_whole else None
            self._attend[key] = self._attentions[layout].at(inputs.positions, self._slot_maps.get(store), last_seen)
        return self._attend[key](queries, self.stores[store][0], scoring)

    def once(self, compute: Callable[[QueryInputs], Result]) -> Result:
        """What several layers need, and the first computes."""
        if compute not in self._shared:
            self._shared[compute] = compute(self.inputs)
        return self._shared[compute]


class LoadedStack(Protocol):
    width: int
    layouts: set[HeadLayout]
    stores: dict[int, HeadLayout]  # of the layer that writes each

    def __call__(self, step: ForwardPass) -> Tensor:
        """The stream after the last norm, [queries, width]."""

    def logits(self, hidden: Tensor) -> Tensor:
        """[rows, padded vocabulary], with -inf in the padding. For the decoder."""
