"""`logitry serve` in one process."""

import asyncio
import contextlib
import ipaddress
import logging
import os
import signal
import socket
import time
import types
from collections.abc import Mapping
from typing import Any

import uvicorn

from logitry.contract.errors import LogitryError
from logitry.server.app import create_app
from logitry.server.responder import LocalResponder, Responder
from logitry.service.bodies import limits
from logitry.service.options import ServeOptions

_log = logging.getLogger("logitry")
_TICKS_A_SECOND = 10


def serve(sources: Mapping[str, str], options: ServeOptions) -> None:
    """`sources` has each model's hub name or path, by its name in requests."""
    # The port comes first, so that nobody waits for a model to learn that it is taken.
    with listening(options.host, options.port) as listener:
        responder = LocalResponder(sources, options)
        with contextlib.closing(responder):
            run(listener, responder, sources, options)


def listening(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "there is no such host"
        raise LogitryError(f"cannot listen on {host} port {port}: {cause}") from None
    # Connections inherit these. Without the second, which is Linux's, a reply that nobody reads stays in memory.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    if hasattr(socket, "TCP_USER_TIMEOUT"):
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, int(2000 * limits.MAX_STALL_SECONDS))
    return listener


def run(listener: socket.socket, responder: Responder, sources: Mapping[str, str], options: ServeOptions) -> None:
    """Serve until a signal comes and the requests under way have ended, or have had their time."""
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    _log.addHandler(handler)
    _log.setLevel(logging.INFO)
    _log.propagate = False
    address, port, *_ = listener.getsockname()
    host = f"[{options.host}]" if ":" in options.host else options.host
    # A key stops a page that has rebound its own name to us. Off loopback, we cannot know our names.
    checks_host = options.allowed_hosts or (not options.api_key and ipaddress.ip_address(address).is_loopback)
    config = uvicorn.Config(
        create_app(responder, options, [host, *options.allowed_hosts] if checks_host else ()),
        loop="asyncio",  # and not whatever else is installed, so that every install behaves alike
        http="h11",
        ws="none",
        log_level="warning",
        access_log=False,
        timeout_keep_alive=limits.MAX_IDLE_SECONDS,
    )
    _log.info("Serving %s on http://%s:%d", ", ".join(sources), host, port)
    _Server(config, options.drain_timeout).run([listener])


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, drain_seconds: float) -> None:
        super().__init__(config)
        self._drain_seconds = drain_seconds
        self._idle_since: dict[tuple[Any, Any], float] = {}  # by connection and its last request

    async def on_tick(self, counter: int) -> bool:
        if counter % _TICKS_A_SECOND == 0:
            self._close_idle_connections()
        return await super().on_tick(counter)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        asyncio.get_running_loop().call_later(self._drain_seconds, self._drop_connections)
        await super().shutdown(sockets)

    def _close_idle_connections(self) -> None:
        """uvicorn's own timer runs only from a reply to the next byte, so it misses a head that never ends."""
        now = time.monotonic()
        latest = [(connection, getattr(connection, "cycle", None)) for connection in self.server_state.connections]
        idle = [(connection, cycle) for connection, cycle in latest if cycle is None or cycle.response_complete]
        self._idle_since = {key: self._idle_since.get(key, now) for key in idle}
        for (connection, _), since in self._idle_since.items():
            if now - since > limits.MAX_IDLE_SECONDS:
                connection.transport.close()

    def _drop_connections(self) -> None:
        for connection in list(self.server_state.connections):
            connection.transport.abort()

    def handle_exit(self, sig: int, frame: types.FrameType | None) -> None:
        """The first signal starts the drain, after which the exit is a success. A second one kills."""
        self.should_exit = True
        for each in (signal.SIGINT, signal.SIGTERM):
            signal.signal(each, signal.SIG_DFL)
