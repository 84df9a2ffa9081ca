"""Feeds: how a caller, on a thread or in an event loop, receives the updates of its requests.

    with Feed(runtime.engine, requests) as feed:
        for updates in feed: ...

Entering submits the requests, and leaving cancels those that have not finished. A caller whose requests follow from
the results of others uses `add` and `take` instead.
"""

import contextlib
import queue
from collections import deque
from collections.abc import AsyncIterator, Iterator, Sequence
from typing import Self

from logitry.engine.core import Engine
from logitry.engine.request import Request, Update


class _BaseFeed:
    def __init__(self, engine: Engine, requests: Sequence[Request]) -> None:
        self._engine = engine
        self._requests = requests
        self._unfinished: set[Request] = set()

    def __enter__(self) -> Self:
        try:
            self.add(self._requests)
        except KeyboardInterrupt:
            self.__exit__()
            raise
        return self

    def add(self, requests: Sequence[Request]) -> None:
        self._unfinished.update(requests)
        self._engine.submit(requests, self._deliver)

    def __exit__(self, *_: object) -> None:
        if self._unfinished:
            self._engine.cancel(list(self._unfinished))

    def _deliver(self, updates: list[Update]) -> None:
        """Called on the engine's thread."""

    def _received(self, updates: list[Update]) -> list[Update]:
        for update in updates:
            if update.failure is not None:
                raise update.failure
            if update.result is not None:
                self._unfinished.discard(update.request)
        return updates


class Feed(_BaseFeed):
    def __init__(self, engine: Engine, requests: Sequence[Request]) -> None:
        super().__init__(engine, requests)
        self._arrived: queue.SimpleQueue[list[Update]] = queue.SimpleQueue()

    def _deliver(self, updates: list[Update]) -> None:
        self._arrived.put(updates)

    def __iter__(self) -> Iterator[list[Update]]:
        while self._unfinished:
            yield self._received(self._arrived.get())

    def take(self, seconds: float) -> list[Update]:
        """The next updates, or none if they take longer."""
        try:
            return self._received(self._arrived.get(timeout=seconds))
        except queue.Empty:
            return []


class AsyncFeed(_BaseFeed):
    """A reader that falls behind gets all that has arrived in one list."""

    def __init__(self, engine: Engine, requests: Sequence[Request]) -> None:
        import asyncio  # slow to import, and of no use to a blocking call

        super().__init__(engine, requests)
        self._loop = asyncio.get_running_loop()
        self._arrived: deque[Update] = deque()
        self._wake = asyncio.Event()

    def _deliver(self, updates: list[Update]) -> None:
        self._arrived.extend(updates)
        if not self._wake.is_set():
            with contextlib.suppress(RuntimeError):  # the loop has closed, and the reader with it
                self._loop.call_soon_threadsafe(self._wake.set)

    async def __aiter__(self) -> AsyncIterator[list[Update]]:
        while self._unfinished:
            if updates := await self.take():
                yield updates

    async def take(self, waits: bool = True) -> list[Update]:
        if waits:
            await self._wake.wait()
        self._wake.clear()
        return self._received([self._arrived.popleft() for _ in range(len(self._arrived))])
