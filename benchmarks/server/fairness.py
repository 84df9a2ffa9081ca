"""How long a newcomer waits beside a heavy neighbour, and what a dropped request leaves behind. Over HTTP."""

import contextlib
import json
import random
import socket
import statistics
import string
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from ..common import report
from ..common.memory import peak_resident_bytes, restart_peak
from ..common.timing import seconds
from .client import Server, answer_all, request_bytes, serving

Body = dict[str, Any]
_USUAL = {"prompt": "The capital of France is", "temperature": 0, "max_tokens": 8}
_RNG = random.Random(0)


def _ids(count: int) -> list[int]:
    return _RNG.choices(range(1000, 9000), k=count)


def _word(length: int) -> str:
    return "".join(_RNG.choices(string.ascii_lowercase, k=length))


def _schema() -> Body:
    return {"type": "object", "properties": {_word(9): {"type": "string"} for _ in range(300)}}


NEIGHBOURS: dict[str, Callable[[], list[Body]]] = {
    "prompts": lambda: [{"prompt": [_ids(1000) for _ in range(10)], "max_tokens": 1}],
    "scored": lambda: [{"prompt": _ids(8000), "prompt_logprobs": 0, "max_tokens": 0}],
    "rows": lambda: [{"prompt": ["a", "b"], "n": 1024, "max_tokens": 200, "temperature": 1, "ignore_eos": True}],
    "schemas": lambda: [{"guided_json": _schema(), "max_tokens": 1} for _ in range(200)],
}
DROPPED: dict[str, Callable[[], list[Body]]] = {
    "many schemas": lambda: [{"prompt": ["a"] * 2048, "guided_json": _schema()} for _ in range(32)],
    "regex": lambda: [{"guided_regex": "(?i)" + "[\x01-\U0010fffe]" * 19_000 + "a" * place} for place in range(32)],
    "bad words": lambda: [{"bad_words": [_word(300) for _ in range(100_000)]}] * 2,
    "report": lambda: [{"prompt": _ids(8000), "prompt_logprobs": 20, "n": 1024, "max_tokens": 0}],
    "long reply": lambda: [{"prompt": _ids(700), "prompt_logprobs": 20, "n": 1024, "max_tokens": 0}],
}


@contextlib.contextmanager
def _sent(server: Server, bodies: list[Body]) -> Iterator[list[socket.socket]]:
    with contextlib.ExitStack() as stack:
        connections = [stack.enter_context(socket.create_connection(("127.0.0.1", server.port))) for _ in bodies]
        for connection, fields in zip(connections, bodies, strict=True):
            connection.sendall(request_bytes(json.dumps(_USUAL | fields).encode()))
        yield connections


def _one_token(server: Server, **fields: object) -> float:
    return answer_all([(server, _USUAL | {"max_tokens": 1} | fields)], clients=1)


def _newcomer(server: Server) -> float:
    return _one_token(server, prompt=_ids(8))


def beside(server: Server, name: str, rounds: int) -> list[str]:
    """The neighbour of 2,048 rows takes minutes, so it is dropped, and its step is timed instead."""
    alone = statistics.median(_newcomer(server) for _ in range(9))
    with _sent(server, NEIGHBOURS[name]()) as connections, ThreadPoolExecutor(1) as reader:
        if name == "rows":
            time.sleep(3)
            steps, elapsed = server.metric("steps_total"), seconds(lambda: time.sleep(10))
            own = f"{elapsed / (server.metric('steps_total') - steps):.2f} s a step"
            waits = [_newcomer(server) for _ in range(rounds)]
        else:
            whole = reader.submit(seconds, lambda: [connection.recv(1) for connection in connections])
            waits = []
            while not whole.done():
                time.sleep(0.3)
                waits.append(_newcomer(server))
            own = f"{whole.result():.1f} s"
    return [name, own, *(f"{wait:.3f} s" for wait in (alone, statistics.median(waits), max(waits)))]


def dropped(server: Server, name: str) -> list[str]:
    process = server.process

    def processor_seconds() -> float:
        return sum(sum(each.cpu_times()[:4]) for each in (process, *process.children()))

    restart_peak(process.pid)
    before = process.memory_info().rss
    with _sent(server, DROPPED[name]()):
        time.sleep(3)
    time.sleep(2)
    start = processor_seconds()
    time.sleep(1)
    sizes = peak_resident_bytes(process.pid) - before, process.memory_info().rss - before
    return [name, f"{processor_seconds() - start:.0%}", *(f"{size / 1e6:+.0f} MB" for size in sizes)]


def main() -> None:
    arguments = report.command_line([*NEIGHBOURS, *DROPPED], rounds=5).parse_args()
    with serving() as server:
        _one_token(server, guided_json=_schema())
        left = [dropped(server, name) for name in arguments.rows if name in DROPPED]
        waits = [beside(server, name, arguments.rounds) for name in arguments.rows if name in NEIGHBOURS]
    tables = [
        report.table(["Neighbour", "Its own time", "The newcomer alone", "Beside it", "At worst"], waits),
        report.table(["Dropped after 3 s", "Busy 2 s later", "Peak memory", "Memory afterwards"], left),
    ]
    report.save("fairness", "\n".join(tables), {"waits": waits, "dropped": left})


if __name__ == "__main__":
    main()
