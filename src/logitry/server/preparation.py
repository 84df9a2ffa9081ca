"""The threads that turn bodies into requests. Each has its own, so that none waits behind a slow one."""

import asyncio
import contextlib
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from logitry.contract.deadlines import checked_by
from logitry.contract.errors import LogitryError

Result = TypeVar("Result")

_LARGE_BYTES = 2**20
_MOST_LARGE = 4  # at a time, since a parsed body is many times its size
_SLICE_SECONDS = 0.01


class Preparers:
    def __init__(self, most: int) -> None:
        self.count = 0  # under way
        self._threads = ThreadPoolExecutor(most, "logitry-prepare")
        self._large = asyncio.Semaphore(_MOST_LARGE)
        self._booked_until = 0.0
        self._last_booker: object = None

    async def run(self, prepare: Callable[[], Result], body_bytes: int) -> Result:
        """Cancelling it stops `prepare` at its next check."""
        abandoned = threading.Event()
        self.count += 1
        try:
            async with self._large if body_bytes > _LARGE_BYTES else contextlib.nullcontext():
                return await asyncio.wrap_future(self._threads.submit(self._in_slices, prepare, abandoned))
        finally:
            self.count -= 1
            abandoned.set()

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    def _in_slices(self, prepare: Callable[[], Result], abandoned: threading.Event) -> Result:
        charged = time.thread_time()

        def check() -> None:
            nonlocal charged
            if (used := time.thread_time() - charged) > _SLICE_SECONDS:
                charged += used
                abandoned.wait(self._pause_after(used, abandoned))
            if abandoned.is_set():
                raise LogitryError("the request was given up")

        with checked_by(check):
            return prepare()

    def _pause_after(self, used: float, booker: object) -> float:
        """One long preparation runs freely. Several share half of the GIL, and leave the rest to everyone else."""
        now, pause = time.monotonic(), self._booked_until - time.monotonic()
        self._booked_until = max(self._booked_until, now - used) + used * (1 if booker is self._last_booker else 2)
        self._last_booker = booker
        return pause
