"""From lines to records on one engine, which is kept full."""

import contextlib
import queue
from collections.abc import Generator, Iterable, Iterator
from typing import Any, NamedTuple

from logitry.batch.records import Line, answer_record, error_record
from logitry.contract import checks
from logitry.contract.errors import InvalidRequest, LogitryError
from logitry.engine.request import Request, Update
from logitry.server import wire
from logitry.server.endpoints import GENERATION_ROUTES, Endpoints
from logitry.server.generation import Generation
from logitry.server.json_fields import Fields, json_object
from logitry.server.loading import load_runtime
from logitry.server.options import BatchOptions

_SPARE_ROWS = 64  # waiting in the engine, to take the place of those that end


class _Task(NamedTuple):
    line: Line
    custom_id: str
    work: Generation


class Worker:
    def __init__(self, model: str, options: BatchOptions) -> None:
        self._endpoints = Endpoints(load_runtime(model, options), model, options)
        self._most_rows = options.max_num_seqs + _SPARE_ROWS

    def answer(self, lines: Iterable[Line]) -> Iterator[bytes]:
        """Each line's record, as soon as it is finished. Calls from several threads share the engine."""
        return _Run(self._endpoints).records(lines, self._most_rows)

    def close(self) -> None:
        self._endpoints.runtime.close()


class _Run:
    def __init__(self, endpoints: Endpoints) -> None:
        self._endpoints = endpoints
        self._arrived: queue.SimpleQueue[list[Update]] = queue.SimpleQueue()
        self._tasks: dict[Request, _Task] = {}
        self._rows = 0

    def records(self, lines: Iterable[Line], most_rows: int) -> Iterator[bytes]:
        for line in lines:
            yield from self._start(line)
            while self._rows >= most_rows or not self._arrived.empty():
                yield from self._collect()
        while self._tasks:
            yield from self._collect()

    def _start(self, line: Line) -> Iterator[bytes]:
        request = wire.parsed(line.content)
        try:
            work = self._generation(request)
        except InvalidRequest as error:
            yield error_record(line, request["custom_id"], error)
            return
        self._tasks |= dict.fromkeys(work.requests, _Task(line._replace(content=b""), request["custom_id"], work))
        self._rows += work.rows
        self._endpoints.runtime.engine.submit(work.requests, self._arrived.put)

    def _generation(self, request: dict[str, Any]) -> Generation:
        fields = Fields("", request, ("custom_id", "method", "url", "body"))
        checks.one_of("method", fields.get("method", checks.text, "POST").upper(), ("POST",))
        route = checks.one_of("url", fields.given.get("url"), tuple(GENERATION_ROUTES))
        work = self._endpoints.generation(route, fields.required("body", json_object))
        if work.stream:
            raise InvalidRequest("stream cannot be true in a batch", "stream")
        return work

    def _collect(self) -> Iterator[bytes]:
        for update in self._arrived.get():
            if update.failure is not None:
                raise LogitryError(update.failure)
            line, custom_id, work = self._tasks.pop(update.request)
            try:
                work.take([update])
                record = answer_record(line, custom_id, work.reply()) if work.finished else None
            except InvalidRequest as error:
                record = error_record(line, custom_id, error)
            if record is not None:
                self._rows -= work.rows
                yield record


def answer_here(model: str, options: BatchOptions, lines: Iterable[Line]) -> Generator[bytes, None, None]:
    with contextlib.closing(Worker(model, options)) as worker:
        yield from worker.answer(lines)
