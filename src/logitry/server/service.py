"""What the HTTP app asks of the engines behind it, in values that can cross between processes."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, Protocol

from logitry.api.feed import AsyncFeed
from logitry.contract.errors import LogitryError
from logitry.engine.request import Update
from logitry.server import wire
from logitry.server.dialects import dialect_of
from logitry.server.endpoints import Endpoints
from logitry.server.errors import Refusal
from logitry.server.generation import Generation

_MOST_TOKENS_ON_THE_LOOP = 512
_PREPARERS = 32


class Piece(NamedTuple):
    """A part of a reply. The first decides the status, and whether it is a stream of events or the whole reply."""

    data: bytes
    status: int = 200
    streamed: bool = False
    note: str = ""  # for the request's line in the log


class Service(Protocol):
    def respond(self, route: str, body: bytes) -> AsyncGenerator[Piece, None]:
        """The reply to a POST, errors included. Closing the generator frees the request."""

    async def failure(self) -> str | None:
        """Why requests cannot be served, or None if they can."""

    async def stats(self) -> dict[str, Any]:
        """As LLM.stats has them."""

    async def max_model_len(self) -> int: ...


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
        self._preparing = 0
        # Not the loop's own pool, where a few slow grammars would hold up every reply.
        self._preparers = ThreadPoolExecutor(_PREPARERS, "logitry-prepare")

    async def respond(self, route: str, body: bytes) -> AsyncGenerator[Piece, None]:
        streamed, chunks_sent = False, 0
        try:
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

    async def failure(self) -> str | None:
        return self._engine.failure

    async def stats(self) -> dict[str, Any]:
        return self._engine.stats()

    async def max_model_len(self) -> int:
        return self._endpoints.runtime.max_model_len

    def close(self) -> None:
        self._preparers.shutdown(wait=False, cancel_futures=True)
        self._endpoints.runtime.close()

    async def _prepared(self, route: str, body: bytes) -> Generation | bytes:
        def prepare() -> Generation | bytes:
            work = self._endpoints.call(route, wire.parsed(body))
            return work if isinstance(work, Generation) else wire.encoded(work)

        if self._engine.failure is not None:
            raise LogitryError(self._engine.failure)
        if self._preparing + self._engine.stats()["requests_waiting"] >= self._max_waiting:
            raise Refusal(429, "queue_full", f"the queue is full, with {self._max_waiting} requests waiting")
        self._preparing += 1
        try:
            return await asyncio.get_running_loop().run_in_executor(self._preparers, prepare)
        finally:
            self._preparing -= 1

    async def _generated(self, work: Generation) -> AsyncGenerator[Piece, None]:
        def written(updates: list[Update]) -> Piece:
            events = b"".join(map(work.framed, work.take(updates)))
            if not work.finished:
                return Piece(events, streamed=True)
            note = f"prompt_tokens={work.usage.prompt} completion_tokens={work.usage.generated}"
            return Piece(
                events + work.stream_end if work.stream else wire.encoded(work.reply()), 200, work.stream, note
            )

        with AsyncFeed(self._engine, work.requests) as feed:
            if work.stream:
                yield Piece(b"", streamed=True)
            async for updates in feed:
                piece = await asyncio.to_thread(written, updates) if _is_long(work, updates) else written(updates)
                if piece.data:
                    yield piece


def _is_long(work: Generation, updates: list[Update]) -> bool:
    """Whether writing these out could hold up the other streams."""
    if not work.stream or work.params.prompt_logprobs is not None:
        return True
    return sum(len(delta.token_ids) for update in updates for delta in update.deltas) > _MOST_TOKENS_ON_THE_LOOP
