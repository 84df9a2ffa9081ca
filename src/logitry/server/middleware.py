"""What every request passes: the log, and the check of its key."""

import hashlib
import hmac
import logging
import time
from collections.abc import Callable
from urllib.parse import quote

from fastapi import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from logitry.server.errors import Refusal

_log = logging.getLogger("logitry")
_CLIENT_LEFT = 499  # nginx's status for it


def key_check(key: str | None) -> Callable[[Request], None]:
    # Comparing digests hides the key's length too.
    expected = key and hashlib.sha256(key.encode()).digest()

    def check(request: Request) -> None:
        if not expected:
            return
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        keys = (bearer if scheme.lower() == "bearer" else "", request.headers.get("x-api-key", ""))
        digests = (hashlib.sha256(given.strip().encode("latin-1")).digest() for given in keys)
        if not any(hmac.compare_digest(digest, expected) for digest in digests):
            message = "the API key is missing or wrong: send `Authorization: Bearer KEY` or `x-api-key: KEY`"
            raise Refusal(401, "invalid_api_key", message)

    return check


class RequestLog:
    """One line a request. Of what the client wrote it has only the method and the path."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        state = scope.setdefault("state", {})
        start, status, complete = time.monotonic(), 0, False

        async def watched(message: Message) -> None:
            nonlocal status, complete
            status = message.get("status", status)
            complete = message["type"] == "http.response.body" and not message.get("more_body")
            await send(message)

        try:
            await self._app(scope, receive, watched)
        except Exception:
            status, complete = 500, True
            raise
        finally:
            outcome = f"{status if complete else _CLIENT_LEFT} {time.monotonic() - start:.3f}s {state.get('note', '')}"
            _log.info("%s %s %s", scope["method"], quote(scope["path"][:200]), outcome.rstrip())
