"""Stored responses, with their conversations. The least recently used ones make room for new ones."""

import hashlib
import io
import pickle
from typing import Any

from logitry.resources.lru import ByteLimitedCache
from logitry.service.bodies import limits

_LONG_TEXT = 2**16  # characters


class HistoryStore:
    """Each turn stores its whole conversation again, so a long text, such as an image's, is kept once for them all."""

    def __init__(self) -> None:
        self._entries: ByteLimitedCache[memoryview] = ByteLimitedCache(limits.MAX_STORED_BYTES)

    def keep(self, key: str, value: Any) -> bool:
        """False if it is too large."""
        pickler = _Pickler(file := io.BytesIO())
        pickler.dump(value)
        if file.tell() + sum(len(text) for _, text in pickler.long_texts) > limits.MAX_STORED_HISTORY_BYTES:
            return False
        for name, data in [*pickler.long_texts, (key, file.getvalue())]:
            self._entries.get(name, memoryview(data).toreadonly)
        return True

    def find(self, key: str) -> Any:
        """None if any part of it has been forgotten."""
        try:
            return _Unpickler(self._entries, key).load()
        except KeyError:
            return None

    def remove(self, key: str) -> bool:
        return self._entries.remove(key)


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.long_texts: list[tuple[str, bytes]] = []  # each after the key that stands for it

    def persistent_id(self, value: Any) -> str | None:
        if not isinstance(value, str) or len(value) < _LONG_TEXT:
            return None
        text = value.encode(errors="surrogatepass")
        self.long_texts.append((key := f"text {hashlib.sha256(text).hexdigest()}", text))
        return key


class _Unpickler(pickle.Unpickler):
    def __init__(self, entries: ByteLimitedCache[memoryview], key: str) -> None:
        self._entries = entries
        super().__init__(io.BytesIO(self._entry(key)))

    def persistent_load(self, key: str) -> str:
        return str(self._entry(key), errors="surrogatepass")

    def _entry(self, key: str) -> memoryview:
        if (data := self._entries.find(key)) is None:
            raise KeyError(key)
        return data
