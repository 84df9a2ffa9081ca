"""The routes of one loaded model, apart from HTTP. The server and batch jobs both call these."""

import time
from typing import Any

from logitry.api.runtime import Runtime
from logitry.contract import checks, deadlines
from logitry.contract.errors import InvalidRequest
from logitry.server import catalogs, limits, wire
from logitry.server.dialects import DIALECTS, chat, messages_input
from logitry.server.errors import check_model
from logitry.server.generation import Generation, Served
from logitry.server.json_fields import Fields, Json
from logitry.server.options import BatchOptions, ServeOptions, seconds
from logitry.server.store import HistoryStore

GENERATION_ROUTES = tuple(DIALECTS)
ROUTES = (*GENERATION_ROUTES, "/v1/messages/count_tokens", "/tokenize", "/detokenize")


class Endpoints:
    def __init__(self, runtime: Runtime, model: str, options: BatchOptions) -> None:
        self.runtime = runtime
        self.model = model
        self._timeout = options.request_timeout if isinstance(options, ServeOptions) else None
        # With replicas, the next request may reach another one.
        keeps_histories = isinstance(options, ServeOptions) and (options.replicas or 1) == 1
        self._served = Served(runtime, model, options.request_defaults, HistoryStore() if keeps_histories else None)

    def call(self, route: str, data: bytes) -> Generation | Json:
        """Work for the engine, or the reply if it needs none. This may take a while, and is thread-safe."""
        if route == catalogs.LISTING:
            return catalogs.listing(self.runtime.catalogs)
        if catalogs.is_change(route):
            return catalogs.change(self.runtime.catalogs, route, data)
        body = wire.parsed(data)
        if route == "/tokenize":
            return self._tokenize(self._fields(body, chat.CONVERSATION_FIELDS | {"prompt", "add_special_tokens"}))
        if route == "/detokenize":
            return {"prompt": self.runtime.detokenize(self._fields(body, {"tokens"}).required("tokens", _token_list))}
        if route == "/v1/messages/count_tokens":
            fields = self._fields(body, messages_input.CONVERSATION_FIELDS)
            prompt = messages_input.read_conversation(self.runtime, fields).prompt()
            return {"input_tokens": len(self._tokens("messages", prompt, add_special_tokens=False))}
        return self.generation(route, body)

    def generation(self, route: str, body: Any) -> Generation:
        dialect = DIALECTS[route]
        fields = self._fields(body, dialect.known_fields)
        timeouts = filter(None, [fields.get("timeout", seconds), self._timeout])
        deadline = min((time.monotonic() + timeout for timeout in timeouts), default=None)
        with deadlines.until(deadline):
            work = dialect(self._served, fields)
        for request in work.requests:
            request.deadline = deadline
        return work

    def _fields(self, body: Any, known: set[str] | frozenset[str]) -> Fields:
        fields = Fields("", body, known | {"model"})
        check_model(fields.get("model", checks.text, self.model), self.model)
        return fields

    def _tokenize(self, fields: Fields) -> Json:
        is_chat = "messages" in fields.given
        if stray := sorted(({"prompt"} if is_chat else chat.CONVERSATION_FIELDS) & fields.given.keys()):
            raise InvalidRequest(f"{stray[0]} goes {'without' if is_chat else 'with'} messages", stray[0])
        if is_chat:
            name, text = "messages", chat.read_conversation(self.runtime, fields).prompt()
        else:
            name, text = "prompt", fields.required("prompt", checks.text)
        tokens = self._tokens(name, text, fields.flag("add_special_tokens", not is_chat))
        return {"count": len(tokens), "max_model_len": self.runtime.max_model_len, "tokens": tokens}

    def _tokens(self, name: str, text: str, add_special_tokens: bool) -> list[int]:
        if len(text) > limits.MAX_TOKENIZE_LENGTH:
            raise InvalidRequest(f"{name} is over the limit of {limits.MAX_TOKENIZE_LENGTH} characters", name)
        return self.runtime.tokenize(text, add_special_tokens)


def _token_list(name: str, value: Any) -> list[Any]:
    return checks.listed(name, value, limits.MAX_TOKENIZE_LENGTH)
