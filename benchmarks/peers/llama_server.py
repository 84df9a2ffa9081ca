"""llama.cpp's server, sandboxed, and reached through a Unix socket."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import httpx

from ..common.report import THREADS
from .sandbox import sandbox_variables, sandboxed


@contextmanager
def llama_server(program: str, *flags: object) -> Iterator[httpx.Client]:
    with tempfile.TemporaryDirectory() as folder:
        socket = f"{folder}/llama.sock"
        command = [program, *map(str, flags), "--threads", str(THREADS), "--host", socket, "--offline"]
        client = httpx.Client(transport=httpx.HTTPTransport(uds=socket), base_url="http://localhost", timeout=600)
        quiet = {"stdout": sys.stderr, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(sandboxed(command), env=sandbox_variables(), **quiet) as server, client:
            try:
                _wait_for(server, client, command)
                yield client
            finally:
                server.kill()


def _wait_for(server: subprocess.Popen[bytes], client: httpx.Client, command: list[str]) -> None:
    while server.poll() is None:
        with suppress(httpx.ConnectError):
            if client.get("/health").is_success:
                return
        time.sleep(0.2)
    raise SystemExit(f"llama-server did not start: {' '.join(command)}")
