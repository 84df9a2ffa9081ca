"""What every request passes: the log, and the count."""

import logging
import time
from collections import Counter
from urllib.parse import quote

from starlette.types import ASGIApp, Message, Receive, Scope, Send

_log = logging.getLogger("logitry")
_CLIENT_LEFT = 499  # nginx's status for it


class RequestLog:
    """One line a request. Of what the client wrote it has only the method and the path."""

    def __init__(self, app: ASGIApp, counts: Counter[tuple[str, str, str]]) -> None:
        """`counts` is by route, model and status. No client can add to their values."""
        self._app, self._counts = app, counts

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
            status = status if complete else _CLIENT_LEFT
            route = scope["route"].path_format if "route" in scope else "other"
            self._counts[route, state.get("model", ""), str(status)] += 1
            outcome = f"{status} {time.monotonic() - start:.3f}s {state.get('note', '')}"
            _log.info("%s %s %s", scope["method"], quote(scope["path"][:200]), outcome.rstrip())
