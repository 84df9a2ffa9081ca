"""What a stack keeps from one step to the next. Each op that keeps something writes it to a numbered store."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

# full: for each token. sliding: for a sequence's latest tokens. recurrent: for each row. step: while its block runs.
CacheKind = Literal["full", "sliding", "recurrent", "step"]


class Store(NamedTuple):
    kind: CacheKind
    numbers: int  # for each token, or row
    window: int = 0

    @classmethod
    def of_tokens(cls, numbers: int, windows: Iterable[int], max_length: int) -> "Store":
        """`windows` are those of the ops that read it, with 0 for one that sees every token."""
        window = max(window or max_length for window in windows)
        return cls("sliding", numbers, window) if window < max_length else cls("full", numbers)


class CacheSizes(NamedTuple):
    """How many numbers all the stores of each lasting kind keep for a token, or a row."""

    full: int
    sliding: int
    recurrent: int
    window: int  # the longest

    @classmethod
    def of(cls, stores: Iterable[Store]) -> "CacheSizes":
        stores = list(stores)
        full, sliding, recurrent = (sum(it.numbers for it in stores if it.kind == kind) for kind in cls._fields[:3])
        return cls(full, sliding, recurrent, max(store.window for store in stores))
