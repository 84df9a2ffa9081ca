"""How long preparation learns that its client has left, or that its time is up. A thread cannot be stopped."""

import contextlib
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from functools import partial

from logitry.contract.errors import OutOfTime

_CHECKS: ContextVar[tuple[Callable[[], None], ...]] = ContextVar("checks", default=())


@contextlib.contextmanager
def checked_by(check: Callable[[], None]) -> Iterator[None]:
    """`check` raises to stop the work inside."""
    token = _CHECKS.set((*_CHECKS.get(), check))
    try:
        check()
        yield
    finally:
        _CHECKS.reset(token)


def until(deadline: float | None) -> contextlib.AbstractContextManager[None]:
    """By time.monotonic."""
    return contextlib.nullcontext() if deadline is None else checked_by(partial(_check_time, deadline))


def check_wanted() -> None:
    """Work that may take long calls this every few milliseconds."""
    for check in _CHECKS.get():
        check()


def _check_time(deadline: float) -> None:
    if time.monotonic() > deadline:
        raise OutOfTime("timeout passed while the request was being prepared")
