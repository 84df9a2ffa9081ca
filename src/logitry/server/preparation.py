"""The threads that turn bodies into requests. Each has its own, so that none waits behind a slow one."""

import asyncio
import contextlib
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from logitry.contract.deadlines import checked_by
from logitry.contract.errors import LogitryError
from logitry.contract.tenants import acting_for

Result = TypeVar("Result")

_LARGE_BYTES = 2**20
_MOST_LARGE, _MOST_LARGE_OF_A_TENANT = 6, 4  # at a time, since a parsed body is many times its size
_SLICE_SECONDS = 0.01


class Preparers:
    def __init__(self, most: int) -> None:
        self.counts: Counter[str] = Counter()  # under way, by tenant
        self._threads = ThreadPoolExecutor(most, "logitry-prepare")
        self._large = asyncio.Semaphore(_MOST_LARGE)
        self._large_of = defaultdict[str, asyncio.Semaphore](lambda: asyncio.Semaphore(_MOST_LARGE_OF_A_TENANT))
        self._booked_until: dict[str, float] = {}  # by tenant
        self._last_booker: object = None

    async def run(self, prepare: Callable[[], Result], body_bytes: int, tenant: str) -> Result:
        """Cancelling it stops `prepare` at its next check."""
        abandoned = threading.Event()
        self.counts[tenant] += 1
        try:
            async with contextlib.AsyncExitStack() as places:
                for place in (self._large_of[tenant], self._large) if body_bytes > _LARGE_BYTES else ():
                    await places.enter_async_context(place)
                return await asyncio.wrap_future(self._threads.submit(self._in_slices, prepare, tenant, abandoned))
        finally:
            self.counts[tenant] -= 1
            abandoned.set()

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    def _in_slices(self, prepare: Callable[[], Result], tenant: str, abandoned: threading.Event) -> Result:
        charged = time.thread_time()

        def check() -> None:
            nonlocal charged
            if (used := time.thread_time() - charged) > _SLICE_SECONDS:
                charged += used
                abandoned.wait(self._pause_after(used, tenant, abandoned))
            if abandoned.is_set():
                raise LogitryError("the request was given up")

        with acting_for(tenant), checked_by(check):
            return prepare()

    def _pause_after(self, used: float, tenant: str, booker: object) -> float:
        """One long preparation runs freely. Several share half of the GIL, and leave the rest to everyone else.

        Tenants get equal parts of that half, however many preparations each has.
        """
        now, booked = time.monotonic(), self._booked_until.get(tenant, 0.0)
        rivals = sum(until > now for other, until in self._booked_until.copy().items() if other != tenant)
        is_alone = booker is self._last_booker and not rivals
        self._booked_until[tenant] = max(booked, now - used) + used * (1 if is_alone else 2 * (1 + rivals))
        self._last_booker = booker
        return booked - now
