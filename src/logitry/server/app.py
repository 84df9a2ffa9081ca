"""The routes."""

import asyncio
import contextlib
import time
from importlib import resources

from fastapi import FastAPI, Request, Response
from fastapi.middleware.cors import CORSMiddleware
from starlette.exceptions import HTTPException
from starlette.types import Receive, Scope, Send

from logitry.contract.errors import LogitryError
from logitry.server import limits, metrics, wire
from logitry.server.endpoints import ROUTES
from logitry.server.errors import Refusal, check_model
from logitry.server.json_fields import Json
from logitry.server.middleware import RequestLog, key_check
from logitry.server.options import ServeOptions
from logitry.server.service import Piece, Service, error_piece

_JSON = "application/json"
_STATUS_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}
_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
]
_FILE_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_FILE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


def create_app(service: Service, model: str, options: ServeOptions) -> FastAPI:
    app = FastAPI(openapi_url=None)
    check_key = key_check(options.api_key)
    served, started = options.served_model_name or model, int(time.time())
    files = {file.name: file.read_bytes() for file in (resources.files(__package__) / "playground").iterdir()}

    async def post(request: Request) -> Response:
        check_key(request)
        return _Relay(service, request.scope["route"].path)

    for route in ROUTES:
        app.post(route)(post)

    async def card() -> Json:
        length = await service.max_model_len()
        return {"id": served, "object": "model", "created": started, "owned_by": "logitry", "max_model_len": length}

    @app.get("/v1/models")
    async def models(request: Request) -> Response:
        check_key(request)
        return Response(wire.encoded({"object": "list", "data": [await card()]}), media_type=_JSON)

    @app.get("/v1/models/{name:path}")
    async def one_model(request: Request, name: str) -> Response:
        check_key(request)
        check_model(name, served)
        return Response(wire.encoded(await card()), media_type=_JSON)

    @app.get("/health")
    async def health() -> Response:
        if (failure := await service.failure()) is not None:
            raise LogitryError(failure)
        return Response()

    @app.get("/metrics")
    async def exposition() -> Response:
        return Response(metrics.exposition(await service.stats()), media_type=metrics.CONTENT_TYPE)

    @app.get("/")
    async def page() -> Response:
        return await page_part("index.html")

    @app.get("/playground/{name}")
    async def page_part(name: str) -> Response:
        if name not in files:
            raise HTTPException(404)
        return Response(files[name], headers=_FILE_HEADERS, media_type=_FILE_TYPES[name.rpartition(".")[2]])

    @app.exception_handler(LogitryError)
    async def refused(request: Request, error: LogitryError) -> Response:
        return _whole(error_piece(request.scope["path"], error))

    @app.exception_handler(HTTPException)
    async def unrouted(request: Request, error: HTTPException) -> Response:
        message = f"{error.detail}: {request.method} {request.scope['path'][:200]}"
        response = _whole(error_piece(request.scope["path"], Refusal(error.status_code, None, message)))
        response.headers.update(error.headers or {})
        return response

    if options.allowed_origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=options.allowed_origins,
            allow_methods=["GET", "POST"],
            allow_headers=["*"],
            expose_headers=["Retry-After"],
        )
    app.add_middleware(RequestLog)
    return app


def _whole(piece: Piece) -> Response:
    return Response(piece.data, piece.status, _STATUS_HEADERS.get(piece.status), _JSON)


class _Relay(Response):
    """Passes a body to the service and its reply back, for as long as the client takes part."""

    def __init__(self, service: Service, route: str) -> None:
        super().__init__()
        self._service = service
        self._route = route

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            body = await _body(scope, receive)
        except Refusal as error:
            return await _whole(error_piece(self._route, error))(scope, receive, send)
        if body is None:
            return None
        async with asyncio.TaskGroup() as tasks:
            relay = tasks.create_task(self._relay(body, scope, receive, send))
            departure = tasks.create_task(_departure(receive))
            relay.add_done_callback(lambda _: departure.cancel())
            departure.add_done_callback(lambda _: relay.cancel())

    async def _relay(self, body: bytes, scope: Scope, receive: Receive, send: Send) -> None:
        started = False
        async with contextlib.aclosing(self._service.respond(self._route, body)) as pieces:
            async for piece in pieces:
                scope["state"]["note"] = piece.note
                if not piece.streamed:
                    return await _whole(piece)(scope, receive, send)
                if not started:
                    await send({"type": "http.response.start", "status": 200, "headers": list(_STREAM_HEADERS)})
                    started = True
                try:
                    async with asyncio.timeout(limits.MAX_STALL_SECONDS):
                        await send({"type": "http.response.body", "body": piece.data, "more_body": True})
                except TimeoutError:
                    return None
        await send({"type": "http.response.body"})


async def _body(scope: Scope, receive: Receive) -> bytes | None:
    """None if the client has left."""
    wire.check_size(int(Request(scope).headers.get("content-length", 0)))
    body = bytearray()
    while True:
        try:
            async with asyncio.timeout(limits.MAX_STALL_SECONDS):
                message = await receive()
        except TimeoutError:
            raise Refusal(408, None, f"no more of the body came in {limits.MAX_STALL_SECONDS} seconds") from None
        if message["type"] == "http.disconnect":
            return None
        body += message.get("body", b"")
        wire.check_size(len(body))
        if not message.get("more_body"):
            return bytes(body)


async def _departure(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
