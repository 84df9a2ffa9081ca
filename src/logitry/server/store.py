"""The conversations that `previous_response_id` continues. The least recently used ones make room for new ones."""

import json

from logitry.resources.lru import ByteLimitedCache
from logitry.server import limits, wire
from logitry.server.json_fields import Json


class HistoryStore:
    def __init__(self) -> None:
        self._histories: ByteLimitedCache[memoryview] = ByteLimitedCache(limits.MAX_STORED_BYTES)

    def keep(self, key: str, messages: list[Json]) -> None:
        """One that would push out many others is not kept."""
        if len(data := wire.encoded(messages)) <= limits.MAX_STORED_HISTORY_BYTES:
            self._histories.get(key, lambda: memoryview(data))

    def find(self, key: str) -> list[Json] | None:
        data = self._histories.find(key)
        return None if data is None else json.loads(bytes(data))
