"""A thread-safe cache with a limit in bytes. Each tenant finds only its own entries."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, Protocol, TypeVar

from logitry.contract.tenants import current_tenant

_ENTRY_OVERHEAD = 1024  # so that many tiny entries are bounded too


class Sized(Protocol):
    @property
    def nbytes(self) -> int: ...


Value = TypeVar("Value", bound=Sized)


class ByteLimitedCache(Generic[Value]):
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._entries: OrderedDict[Hashable, Value] = OrderedDict()
        self._lock = threading.Lock()
        self.nbytes = 0

    def find(self, key: Hashable) -> Value | None:
        key = current_tenant(), key
        with self._lock:
            if (value := self._entries.get(key)) is not None:
                self._entries.move_to_end(key)
            return value

    def get(self, key: Hashable, build: Callable[[], Value]) -> Value:
        if (found := self.find(key)) is not None:
            return found
        built = build()  # outside the lock: a slow build holds up no other request
        with self._lock:
            value = self._entries.setdefault((current_tenant(), key), built)
            if value is built:
                self.nbytes += built.nbytes + _ENTRY_OVERHEAD
            while self.nbytes > self._limit:
                self.nbytes -= self._entries.popitem(last=False)[1].nbytes + _ENTRY_OVERHEAD
            return value

    def remove(self, key: Hashable) -> bool:
        """Whether it was there."""
        with self._lock:
            if (value := self._entries.pop((current_tenant(), key), None)) is not None:
                self.nbytes -= value.nbytes + _ENTRY_OVERHEAD
            return value is not None
