import asyncio

import pytest

from logitry.cluster.gathering import gathered
from logitry.server.responder import Piece


async def queued(queue):
    while isinstance(item := await queue.get(), Piece):
        yield item
    if item is not None:
        raise item


def stream(data, note=""):
    return Piece(data, streamed=True, note=note)


def run(scenario):
    """With a pause that never ends."""

    async def main():
        queue = asyncio.Queue()
        await asyncio.wait_for(scenario(queue.put_nowait, gathered(queued(queue), lambda: 3600)), 60)

    asyncio.run(main())


def test_the_first_data_and_the_end_do_not_wait_and_the_rest_gathers():
    async def scenario(put, pieces):
        for data in (b"", b"a"):
            put(stream(data))
            assert await anext(pieces) == stream(data)
        following = asyncio.ensure_future(anext(pieces))
        put(stream(b"b"))
        await asyncio.sleep(0.01)
        put(stream(b"c", "last"))
        put(None)
        assert await following == stream(b"bc", "last")
        assert await anext(pieces, None) is None

    run(scenario)


def test_a_fault_is_passed_on():
    async def scenario(put, pieces):
        put(KeyError())
        with pytest.raises(KeyError):
            await anext(pieces)

    run(scenario)
