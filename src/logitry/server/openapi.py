"""The OpenAPI description. A route's fields are those that it accepts."""

from collections.abc import Collection
from importlib.metadata import version

from logitry.server.field_types import schema_of
from logitry.service import catalogs
from logitry.service.abilities import NEEDED_BY
from logitry.service.bodies import forms
from logitry.service.bodies.json_fields import Json
from logitry.service.dialects import audio, dialect_of
from logitry.service.endpoints import FIELDS_BY_ROUTE, STORED_ROUTES

_PYTHON_ONLY = ("logits_processors",)
_OPEN_ROUTES = ("/health", "/openapi.json")
_REQUIRED: dict[str, tuple[str, ...]] = {
    "/v1/completions": ("prompt",),
    **dict.fromkeys(("/v1/chat/completions", "/v1/messages", "/v1/messages/count_tokens"), ("messages",)),
    "/v1/rank": ("candidates",),
    "/v1/decisions": ("input", "questions"),
    "/v1/systemone": ("state", "questions"),
    **dict.fromkeys(("/v1/embeddings", "/classify"), ("input",)),
    **dict.fromkeys(("/v1/rerank", "/v2/rerank"), ("query", "documents")),
    **dict.fromkeys(audio.TASKS, (forms.FILE,)),
    "/detokenize": ("tokens",),
}


def description() -> Json:
    paths: dict[str, Json] = {}

    def add(method: str, path: str, fields: Collection[str] | None = None) -> None:
        paths.setdefault(path, {})[method.lower()] = _operation(path, fields)

    for route, fields in FIELDS_BY_ROUTE.items():
        refused = audio.REFUSED_FIELDS if route in audio.TASKS else dialect_of(route).refused_fields
        add("POST", route, (fields | {"model"}).difference(refused, _PYTHON_ONLY))
    for method, path in map(str.split, (*STORED_ROUTES, catalogs.LISTING)):
        add(method, path)
    for method, keys in catalogs.CHANGES.items():
        add(method, catalogs.PATH + "/{name}", keys or None)
    for path in ("/v1/models", "/v1/models/{name}", "/metrics", *_OPEN_ROUTES):
        add("GET", path)
    keys_by_scheme = {
        "bearer": {"type": "http", "scheme": "bearer"},
        "header": {"type": "apiKey", "in": "header", "name": "x-api-key"},
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "Logitry", "version": version("logitry")},
        "servers": [{"url": "."}],
        "paths": paths,
        "security": [{scheme: []} for scheme in keys_by_scheme],
        "components": {"securitySchemes": keys_by_scheme},
    }


def _operation(path: str, fields: Collection[str] | None) -> Json:
    content: Json = {"text/plain" if path == "/metrics" else "application/json": {}}
    if fields and "stream" in fields:
        content["text/event-stream"] = {}
    if path in audio.TASKS:
        content |= {media_type: {} for media_type, _ in audio.FORMATS.values()}
    operation: Json = {
        "tags": [NEEDED_BY.get(path, "server")],
        "parameters": [
            {"name": part.strip("{}"), "in": "path", "required": True, "schema": {"type": "string"}}
            for part in path.split("/")
            if part.startswith("{")
        ],
        "responses": {
            "200": {"description": "The reply.", "content": {} if path == "/health" else content},
            "default": {"description": "An error, whose `error.message` names the cause."},
        },
    }
    if path in _OPEN_ROUTES:
        operation["security"] = []
    if fields:
        media_type = "multipart/form-data" if path in audio.TASKS else "application/json"
        operation["requestBody"] = {"required": True, "content": {media_type: {"schema": _body(path, fields)}}}
    return operation


def _body(path: str, fields: Collection[str]) -> Json:
    required = _REQUIRED.get(path, ())
    of_a_form: Json = {}
    if path in audio.TASKS:
        of_a_form = {forms.FILE: {"type": "string", "format": "binary"}, "response_format": {"enum": [*audio.FORMATS]}}
    properties = {name: of_a_form.get(name) or schema_of(path, name, name in required) for name in sorted(fields)}
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}
