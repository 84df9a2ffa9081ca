"""A thread-safe cache with a limit in bytes. Each tenant finds only its own entries."""

import threading
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Hashable
from typing import Generic, Protocol, TypeVar

from logitry.contract.tenants import current_tenant

_ENTRY_OVERHEAD = 1024  # so that many tiny entries are bounded too


class Sized(Protocol):
    @property
    def nbytes(self) -> int: ...


Value = TypeVar("Value", bound=Sized)


class ByteLimitedCache(Generic[Value]):
    """The least recently used entries of the tenant who holds the most make room, so none can push out all others'."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        # By tenant, then by key: the value, and the bytes that were counted for it.
        self._entries: defaultdict[str, OrderedDict[Hashable, tuple[Value, int]]] = defaultdict(OrderedDict)
        self._held: Counter[str] = Counter()  # bytes, by tenant
        self._lock = threading.Lock()
        self.nbytes = 0

    def find(self, key: Hashable) -> Value | None:
        with self._lock:
            entries = self._entries[current_tenant()]
            if (entry := entries.get(key)) is None:
                return None
            entries.move_to_end(key)
            return entry[0]

    def get(self, key: Hashable, build: Callable[[], Value]) -> Value:
        if (found := self.find(key)) is not None:
            return found
        tenant, built = current_tenant(), build()  # outside the lock: a slow build holds up no other request
        with self._lock:
            if (entry := self._entries[tenant].get(key)) is not None:
                return entry[0]
            size = built.nbytes + _ENTRY_OVERHEAD
            self._entries[tenant][key] = built, size
            self._count(tenant, size)
            while self.nbytes > self._limit:
                [(largest, _)] = self._held.most_common(1)
                self._drop(largest, next(iter(self._entries[largest])))
            return built

    def remove(self, key: Hashable) -> bool:
        """Whether it was there."""
        with self._lock:
            if is_there := key in self._entries[current_tenant()]:
                self._drop(current_tenant(), key)
            return is_there

    def _drop(self, tenant: str, key: Hashable) -> None:
        _, size = self._entries[tenant].pop(key)
        self._count(tenant, -size)

    def _count(self, tenant: str, change: int) -> None:
        self._held[tenant] += change
        self.nbytes += change
