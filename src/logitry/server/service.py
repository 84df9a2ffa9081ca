"""What the HTTP app asks of the engines behind it, in values that can cross between processes."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Iterator
from typing import Any, NamedTuple, Protocol

from logitry.api.feed import AsyncFeed
from logitry.contract.errors import LogitryError
from logitry.engine.request import Update
from logitry.server import wire
from logitry.server.dialects import dialect_of
from logitry.server.endpoints import Endpoints
from logitry.server.errors import Refusal
from logitry.server.generation import Generation
from logitry.server.idling import Idling
from logitry.server.json_fields import Json
from logitry.server.preparation import Preparers

_MOST_TOKENS_ON_THE_LOOP = 512
_PIECE_BYTES = 2**20


class Piece(NamedTuple):
    """A part of a reply. The first decides the status, and whether it is a stream of events or one document."""

    data: bytes
    status: int = 200
    streamed: bool = False
    note: str = ""  # for the request's line in the log
    has_more: bool = False  # of the same document


class Service(Protocol):
    def respond(self, route: str, body: bytes) -> AsyncGenerator[Piece, None]:
        """The reply to a path's POST or to "METHOD PATH", errors included. Closing the generator frees the request."""

    async def failure(self) -> str | None:
        """Why requests cannot be served, or None if they can."""

    async def stats(self) -> dict[str, Any]:
        """As LLM.stats has them."""

    async def model_facts(self) -> Json:
        """For its card under /v1/models."""


def error_piece(path: str, error: LogitryError, streamed: bool = False, chunks_sent: int = 0) -> Piece:
    """The whole reply to a failed request or, once a stream has started, its end."""
    dialect = dialect_of(path)
    status, body = dialect.error_reply(error)
    if streamed:
        end = dialect.framed(dialect.error_chunk(error, chunks_sent)) + dialect.stream_end
        return Piece(end, streamed=True, note=f"error={status}")
    return Piece(wire.encoded(body), status)


class LocalService:
    """The engine in this process."""

    def __init__(self, endpoints: Endpoints, max_waiting_requests: int) -> None:
        self._endpoints = endpoints
        self._engine = endpoints.runtime.engine
        self._max_waiting = max_waiting_requests
        self._preparers = Preparers(max_waiting_requests)
        self._idling = Idling()

    async def respond(self, route: str, body: bytes) -> AsyncGenerator[Piece, None]:
        streamed, chunks_sent = False, 0
        try:
            with self._idling.busy():
                work = await self._prepared(route, body)
                if isinstance(work, bytes):
                    yield Piece(work)
                    return
                async with contextlib.aclosing(self._generated(work)) as pieces:
                    async for piece in pieces:
                        streamed, chunks_sent = piece.streamed, work.chunks_sent
                        yield piece
        except LogitryError as error:
            yield error_piece(route, error, streamed, chunks_sent)

    def change_catalog(self, route: str, body: bytes) -> Piece:
        """At once and on this thread, whatever the queue holds."""
        try:
            return Piece(wire.encoded(self._endpoints.call(route, body)))
        except LogitryError as error:
            return error_piece(route, error)

    async def failure(self) -> str | None:
        return self._engine.failure

    async def stats(self) -> dict[str, Any]:
        return self._engine.stats() | {"requests_preparing": self._preparers.count}

    async def model_facts(self) -> Json:
        runtime = self._endpoints.runtime
        return {
            "max_model_len": runtime.max_model_len,
            "has_chat_template": runtime.chat_template.source is not None,
            "has_encoder": runtime.decoder_tokens is not None,
            "thinks": runtime.chat_template.reasoning is not None,
        }

    def close(self) -> None:
        self._preparers.close()
        self._endpoints.runtime.close()

    async def _prepared(self, route: str, body: bytes) -> Generation | bytes:
        def prepare() -> Generation | bytes:
            work = self._endpoints.call(route, body)
            return work if isinstance(work, Generation) else wire.encoded(work)

        if self._engine.failure is not None:
            raise LogitryError(self._engine.failure)
        if self._preparers.count + self._engine.stats()["requests_waiting"] >= self._max_waiting:
            raise Refusal(429, "queue_full", f"the queue is full, with {self._max_waiting} requests waiting")
        return await self._preparers.run(prepare, len(body))

    async def _generated(self, work: Generation) -> AsyncGenerator[Piece, None]:
        with AsyncFeed(self._engine, work.requests) as feed:
            if work.stream:
                yield Piece(b"", streamed=True)
            async for updates in feed:
                pieces, is_long = _written(work, updates), _is_long(work, updates)
                while piece := await asyncio.to_thread(next, pieces, None) if is_long else next(pieces, None):
                    yield piece
                    if not piece.has_more:
                        break


def _written(work: Generation, updates: list[Update]) -> Iterator[Piece]:
    """Each is written only when it is asked for, so a long reply is never held whole."""
    parts = map(work.framed, work.take(updates))
    note, end = "", b""
    if work.finished:
        note = f"prompt_tokens={work.usage.prompt} completion_tokens={work.usage.generated}"
        end = work.stream_end if work.stream else b""
    held = bytearray()
    for part in wire.in_parts(work.reply()) if work.finished and not work.stream else parts:
        held += part
        if len(held) > _PIECE_BYTES:
            yield Piece(bytes(held), 200, work.stream, note, has_more=True)
            held.clear()
    if held or work.finished:
        yield Piece(bytes(held + end), 200, work.stream, note)


def _is_long(work: Generation, updates: list[Update]) -> bool:
    """Whether writing these out could hold up the other streams."""
    if not work.stream or work.params.prompt_logprobs is not None:
        return True
    return sum(len(delta.token_ids) for update in updates for delta in update.deltas) > _MOST_TOKENS_ON_THE_LOOP
