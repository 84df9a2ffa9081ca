"""Fewer and larger pieces of a stream, since a message through Ray costs more than a token does."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable

from logitry.server.responder import Piece


async def gathered(pieces: AsyncIterator[Piece], pause: Callable[[], float]) -> AsyncGenerator[Piece, None]:
    """After passing on some data, lets `pause()` seconds' worth gather. The first data and the end never wait."""
    held: list[Piece] = []
    has_news = asyncio.Event()

    async def collect() -> None:
        async for piece in pieces:
            held.append(piece)
            has_news.set()

    collecting = asyncio.create_task(collect())
    collecting.add_done_callback(lambda _: has_news.set())
    try:
        while held or not collecting.done():
            if not held:
                has_news.clear()
                await has_news.wait()
                continue
            joined = held[-1]._replace(data=b"".join(piece.data for piece in held))
            held.clear()
            yield joined
            if joined.data:
                await asyncio.wait([collecting], timeout=pause())
        collecting.result()
    finally:
        collecting.cancel()
