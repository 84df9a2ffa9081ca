"""The routes."""

import time
from importlib import resources

from fastapi import FastAPI, Request, Response
from fastapi.middleware.cors import CORSMiddleware
from starlette.exceptions import HTTPException

from logitry.contract.errors import LogitryError
from logitry.server import catalogs, metrics, wire
from logitry.server.endpoints import ROUTES
from logitry.server.errors import Refusal, check_model
from logitry.server.json_fields import Json
from logitry.server.middleware import RequestLog, key_check
from logitry.server.options import ServeOptions
from logitry.server.relay import JSON, Relay, Uploads, whole
from logitry.server.service import Service, error_piece

_FILE_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_FILE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


def create_app(service: Service, model: str, options: ServeOptions) -> FastAPI:
    app = FastAPI(openapi_url=None)
    check_key, uploads = key_check(options.api_key), Uploads()
    served, started = options.served_model_name or model, int(time.time())
    files = {file.name: file.read_bytes() for file in (resources.files(__package__) / "playground").iterdir()}

    async def post(request: Request) -> Response:
        check_key(request)
        return Relay(service, uploads, request.scope["route"].path)

    for route in ROUTES:
        app.post(route)(post)

    @app.get(catalogs.PATH)
    async def all_catalogs(request: Request) -> Response:
        check_key(request)
        return Relay(service, uploads, catalogs.LISTING)

    @app.api_route(catalogs.PATH + "/{name:path}", methods=list(catalogs.CHANGES))
    async def change_catalog(request: Request, name: str) -> Response:
        check_key(request)
        if not options.allow_catalog_updates:
            raise Refusal(403, "catalog_updates_off", "this server was started without --allow-catalog-updates")
        return Relay(service, uploads, f"{request.method} {catalogs.PATH}/{name}")

    async def card() -> Json:
        return {
            "id": served,
            "object": "model",
            "created": started,
            "owned_by": "logitry",
        } | await service.model_facts()

    @app.get("/v1/models")
    async def models(request: Request) -> Response:
        check_key(request)
        return Response(wire.encoded({"object": "list", "data": [await card()]}), media_type=JSON)

    @app.get("/v1/models/{name:path}")
    async def one_model(request: Request, name: str) -> Response:
        check_key(request)
        check_model(name, served)
        return Response(wire.encoded(await card()), media_type=JSON)

    @app.api_route("/health", methods=["GET", "HEAD"])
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
        return whole(error_piece(request.scope["path"], error))

    @app.exception_handler(HTTPException)
    async def unrouted(request: Request, error: HTTPException) -> Response:
        message = f"{error.detail}: {request.method} {request.scope['path'][:200]}"
        response = whole(error_piece(request.scope["path"], Refusal(error.status_code, None, message)))
        response.headers.update(error.headers or {})
        return response

    if options.allowed_origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=options.allowed_origins,
            allow_methods=["GET", "POST", *catalogs.CHANGES],
            allow_headers=["*"],
            expose_headers=["Retry-After"],
        )
    app.add_middleware(RequestLog)
    return app
