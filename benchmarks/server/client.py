"""A `logitry serve` process, and requests to it."""

import asyncio
import contextlib
import json
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import httpx
import psutil

from ..common.timing import seconds
from ..common.workloads import MODEL

PROGRAM = Path(sys.executable).with_name("logitry")


class Server(NamedTuple):
    process: psutil.Process
    port: int

    def metric(self, name: str) -> float:
        page = httpx.get(f"http://127.0.0.1:{self.port}/metrics", trust_env=False, timeout=None).text
        return float(re.findall(rf"^logitry_{name} (\S+)", page, re.MULTILINE)[0])


class Reply(NamedTuple):
    status: int
    texts: list[str]
    token_times: list[float]  # since the request, of the tokens of choice 0


@contextlib.contextmanager
def serving(*flags: str, others: Sequence[str] = ()) -> Iterator[Server]:
    command = [PROGRAM, "serve", MODEL, *others, "--port", "0", "--device", "cpu"]
    with tempfile.NamedTemporaryFile() as log:
        process = subprocess.Popen([*command, *flags], stderr=log)
        try:
            while not (address := re.search(r"Serving .*:(\d+)\n", Path(log.name).read_text())):
                if process.poll() is not None:
                    raise RuntimeError(Path(log.name).read_text())
                time.sleep(0.1)
            yield Server(psutil.Process(process.pid), int(address[1]))
        finally:
            process.kill()
            process.wait()


def request_bytes(body: bytes) -> bytes:
    """For a bare socket, because a client library would take a good share of the cores."""
    headers = f"Host: localhost\r\nConnection: close\r\nContent-Length: {len(body)}"
    return f"POST /v1/completions HTTP/1.1\r\n{headers}\r\n\r\n".encode() + body


async def post(server: Server, body: bytes) -> tuple[int, asyncio.StreamReader, asyncio.StreamWriter]:
    reader, writer = await asyncio.open_connection("127.0.0.1", server.port, limit=2**24)
    writer.write(request_bytes(body))
    return int((await reader.readuntil(b"\r\n\r\n")).split()[1]), reader, writer


async def ask(server: Server, fields: dict[str, Any], drop_after: int = sys.maxsize) -> Reply:
    start, texts, times = time.perf_counter(), [""] * fields.get("n", 1), []
    status, reader, writer = await post(server, json.dumps(fields | {"return_token_ids": True}).encode())
    with contextlib.closing(writer):
        while len(times) < drop_after and (line := (await reader.readline()).removeprefix(b"data: ")):
            for choice in json.loads(line).get("choices", []) if line.startswith(b"{") else []:
                texts[choice["index"]] += choice["text"]
                if choice["index"] == 0:
                    times += [time.perf_counter() - start] * len(choice["token_ids"])
    return Reply(status, texts, times)


def answer_all(requests: Iterable[tuple[Server, dict[str, Any]]], clients: int) -> float:
    """The seconds that it takes, when each client sends the next request as soon as it has a reply."""
    remaining = iter(requests)

    async def client() -> None:
        for server, body in remaining:
            if len((await ask(server, body)).token_times) != body["max_tokens"]:
                raise RuntimeError("a reply is short")

    async def all_clients() -> None:
        await asyncio.gather(*(client() for _ in range(clients)))

    return seconds(lambda: asyncio.run(all_clients()))
