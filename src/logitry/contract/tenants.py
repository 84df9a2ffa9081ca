"""Whom the work at hand is for. A tenant is the holder of one API key, and tenants share no cache."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

_TENANT: ContextVar[str] = ContextVar("tenant", default="")


def current_tenant() -> str:
    """Empty in the library, and on a server that has no key."""
    return _TENANT.get()


@contextlib.contextmanager
def acting_for(tenant: str) -> Iterator[None]:
    token = _TENANT.set(tenant)
    try:
        yield
    finally:
        _TENANT.reset(token)
