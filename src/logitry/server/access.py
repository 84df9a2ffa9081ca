"""Who is answered: the holders of a key, and in a browser only the pages that may call this server."""

import hashlib
from collections.abc import Collection, Sequence

from starlette.datastructures import Headers
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from logitry.server.relay import whole
from logitry.server.responder import error_piece
from logitry.service.bodies.errors import Refusal

_LOOPBACK_NAMES = ("localhost", "*.localhost", "127.0.0.1", "[::1]", "0.0.0.0")
_PLAYGROUND_HEADER = "logitry-playground"


class Keys:
    def __init__(self, keys: Collection[str]) -> None:
        # A tenant is a key's digest. The time taken to look one up tells nothing of the key.
        self._tenants = set(map(_digest, keys))

    def tenant(self, headers: Headers) -> str:
        if not self._tenants:
            return ""
        scheme, _, bearer = headers.get("authorization", "").partition(" ")
        for key in (bearer if scheme.lower() == "bearer" else "", headers.get("x-api-key", "")):
            if (tenant := _digest(key.strip())) in self._tenants:
                return tenant
        message = "the API key is missing or wrong: send `Authorization: Bearer KEY` or `x-api-key: KEY`"
        raise Refusal(401, "invalid_api_key", message)


def _digest(key: str) -> str:
    return hashlib.sha256(key.encode("latin-1")).hexdigest()


class SiteCheck:
    """Any page that a user opens can post to a server near them, and by DNS rebinding can read its replies too."""

    def __init__(self, app: ASGIApp, hosts: Sequence[str], origins: Collection[str]) -> None:
        """With no `hosts`, any is answered."""
        self._app, self._origins = app, origins
        self._hosts = TrustedHostMiddleware(_silent, [*_LOOPBACK_NAMES, *hosts] if hosts else None, www_redirect=False)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and (refusal := await self._refusal(scope, receive)):
            return await whole(error_piece(scope["path"], refusal))(scope, receive, send)
        await self._app(scope, receive, send)

    async def _refusal(self, scope: Scope, receive: Receive) -> Refusal | None:
        headers, objections = Headers(scope=scope), []

        async def note(message: Message) -> None:
            objections.append(message)

        await self._hosts(scope, receive, note)  # whose own reply would not say what to do
        if objections and "host" in headers:
            message = f"this server does not answer to the name {headers['host'][:200]!r}: list it in --allowed-hosts"
            return Refusal(403, "host_not_allowed", message)
        # A page's own scripts are fetched with an Origin, and they are no secret.
        origin = None if scope["path"].startswith("/playground/") else headers.get("origin")
        if origin is None or origin in self._origins or "*" in self._origins or _is_own(origin, headers):
            return None
        message = f"pages from {origin[:200]!r} may not call this server: list that in --allowed-origins"
        return Refusal(403, "origin_not_allowed", message)


async def _silent(scope: Scope, receive: Receive, send: Send) -> None:
    pass


def _is_own(origin: str, headers: Headers) -> bool:
    """A proxy may have rewritten Host. Then the browser's word decides, which it gives only over HTTPS or loopback.

    Failing that there is the playground's header, which another site could send only after a preflight that we refuse.
    """
    if (site := headers.get("sec-fetch-site")) is not None:
        return site == "same-origin"
    return origin.partition("://")[2].lower() == headers.get("host", "").lower() != "" or _PLAYGROUND_HEADER in headers
