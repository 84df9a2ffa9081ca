"""Giving memory back to the system once a server has nothing to do."""

import asyncio
import contextlib
import gc
from collections.abc import Iterator

from logitry.resources.machine import resident_memory, return_freed_memory

_QUIET_SECONDS = 0.5
_WORTHWHILE_BYTES = 32 << 20


class Idling:
    def __init__(self) -> None:
        self._requests = 0
        self._timer: asyncio.TimerHandle | None = None
        self._kept = resident_memory()

    @contextlib.contextmanager
    def busy(self) -> Iterator[None]:
        self._requests += 1
        if self._timer:
            self._timer.cancel()
        loop = asyncio.get_running_loop()
        try:
            yield
        finally:
            self._requests -= 1
            if not self._requests:
                self._timer = loop.call_later(_QUIET_SECONDS, self._tidy)

    def _tidy(self) -> None:
        if resident_memory() > self._kept + _WORTHWHILE_BYTES:
            gc.collect()  # an error's traceback holds its request in a cycle
            return_freed_memory()
            self._kept = resident_memory()
