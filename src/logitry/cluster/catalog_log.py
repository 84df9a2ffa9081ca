"""Changes to the catalogues, kept in order in the cluster's own store. Each replica applies them all, however late
it starts, so all come to the same catalogues.
"""

import asyncio
import json
import uuid
from collections import defaultdict
from collections.abc import Awaitable, Callable

from ray.experimental import internal_kv

from logitry.server.responder import Piece
from logitry.service.catalogs import method_and_name

_NAMESPACE = "logitry-catalogs"
_MOST_OUTCOMES = 256


class CatalogLog:
    """Entries are numbered from 0, with no gaps. One that no longer matters is blank. Every call may block."""

    def __init__(self) -> None:
        self._prefix = f"{uuid.uuid4()}/"

    def __len__(self) -> int:
        return len(internal_kv._internal_kv_list(self._prefix, namespace=_NAMESPACE))

    def append(self, route: str, body: bytes, number: int) -> int:
        """Returns the entry's number, which is `number` unless another front has taken that."""
        entry = json.dumps(route).encode() + b"\n" + body
        while internal_kv._internal_kv_put(f"{self._prefix}{number}", entry, overwrite=False, namespace=_NAMESPACE):
            number += 1
        return number

    def read(self, number: int) -> tuple[str, bytes] | None:
        """The route, which is empty in a blank entry, and the body. None past the end."""
        if (entry := internal_kv._internal_kv_get(f"{self._prefix}{number}", namespace=_NAMESPACE)) is None:
            return None
        route, _, body = entry.partition(b"\n")
        return json.loads(route), body

    def blank(self, numbers: list[int]) -> None:
        for number in numbers:
            internal_kv._internal_kv_put(f"{self._prefix}{number}", b'""', namespace=_NAMESPACE)

    def delete(self) -> None:
        internal_kv._internal_kv_del(self._prefix, del_by_prefix=True, namespace=_NAMESPACE)


class LogReader:
    """A replica's place in the log."""

    def __init__(self, log: CatalogLog, apply: Callable[[str, bytes], Piece]) -> None:
        self._log, self._apply = log, apply
        self._applied = 0
        self._outcomes: dict[int, Piece] = {}
        self._turn = asyncio.Lock()
        self._read_on()

    async def catch_up(self, length: int) -> None:
        """To the log's end, unless it has applied `length` entries."""
        if self._applied < length:
            await asyncio.shield(self._read_in_turn())  # a caller who leaves must not let a second reader in

    async def outcome(self, number: int) -> Piece | None:
        await self.catch_up(number + 1)
        return self._outcomes.get(number)

    def look_ahead(self) -> None:
        """In the background, for a change that another front made while this replica was starting."""
        if not self._turn.locked():
            self._looking = asyncio.create_task(self._read_in_turn())

    async def _read_in_turn(self) -> None:
        async with self._turn:
            await asyncio.to_thread(self._read_on)

    def _read_on(self) -> None:
        while entry := self._log.read(self._applied):
            if entry[0]:
                self._outcomes[self._applied] = self._apply(*entry)
            self._outcomes.pop(self._applied - _MOST_OUTCOMES, None)
            self._applied += 1


class LogWriter:
    """A front's end of the log. `length` covers every change that it has answered."""

    def __init__(self, log: CatalogLog, outcome: Callable[[int], Awaitable[Piece | None]]) -> None:
        self._log, self._outcome = log, outcome
        self.length = len(log)
        self._entries: defaultdict[str, list[int]] = defaultdict(list)  # by catalogue
        self._turn = asyncio.Lock()

    async def change(self, route: str, body: bytes) -> Piece | None:
        """None if no replica has told the outcome. The change is in the log all the same."""
        return await asyncio.shield(self._change(route, body))

    async def _change(self, route: str, body: bytes) -> Piece | None:
        async with self._turn:
            number = await asyncio.to_thread(self._log.append, route, body, self.length)
            outcome = await self._outcome(number)
            self.length = number + 1
            method, name = method_and_name(route)
            if outcome is not None and outcome.status != 200:
                await asyncio.to_thread(self._log.blank, [number])
                return outcome
            if outcome is not None and method != "PATCH":
                await asyncio.to_thread(self._log.blank, self._entries.pop(name, []))
            self._entries[name].append(number)
            return outcome
