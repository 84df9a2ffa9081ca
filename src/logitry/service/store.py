"""Stored responses, with their conversations. The least recently used ones make room for new ones."""

import json
from typing import Any

from logitry.resources.lru import ByteLimitedCache
from logitry.service.bodies import limits, wire


class HistoryStore:
    def __init__(self) -> None:
        self._histories: ByteLimitedCache[memoryview] = ByteLimitedCache(limits.MAX_STORED_BYTES)

    def keep(self, key: str, value: Any) -> None:
        """One that would push out many others is not kept."""
        if len(data := wire.encoded(value)) <= limits.MAX_STORED_HISTORY_BYTES:
            self._histories.get(key, lambda: memoryview(data))

    def find(self, key: str) -> Any:
        data = self._histories.find(key)
        return None if data is None else json.loads(bytes(data))

    def remove(self, key: str) -> bool:
        return self._histories.remove(key)
