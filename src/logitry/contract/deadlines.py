"""How long preparation learns that its client has left, or that its time is up. A thread cannot be stopped."""

import contextlib
import threading
from collections.abc import Iterator
from contextvars import ContextVar

from logitry.contract.errors import LogitryError

_UNWANTED: ContextVar[threading.Event | None] = ContextVar("unwanted", default=None)


@contextlib.contextmanager
def wanted_until(unwanted: threading.Event) -> Iterator[None]:
    token = _UNWANTED.set(unwanted)
    try:
        check_wanted()
        yield
    finally:
        _UNWANTED.reset(token)


def check_wanted() -> None:
    """Work that may take long calls this every few milliseconds."""
    if (unwanted := _UNWANTED.get()) is not None and unwanted.is_set():
        raise LogitryError("the request was given up")
