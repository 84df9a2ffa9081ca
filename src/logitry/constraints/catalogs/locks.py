"""Waiting for a lock, for a request that may be cancelled meanwhile."""

import contextlib
import threading
from collections.abc import Iterator

from logitry.contract.deadlines import check_wanted

_CHECK_SECONDS = 0.02


@contextlib.contextmanager
def while_wanted(lock: threading.Lock) -> Iterator[None]:
    while not lock.acquire(timeout=_CHECK_SECONDS):
        check_wanted()
    try:
        yield
    finally:
        lock.release()
