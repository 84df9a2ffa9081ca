"""The POST routes of one loaded model, apart from HTTP. The server and batch jobs both call these."""

from typing import Any

from logitry.api.defaults import model_defaults
from logitry.api.runtime import Runtime
from logitry.contract import checks
from logitry.contract.errors import InvalidRequest
from logitry.server import limits
from logitry.server.chat import Chat
from logitry.server.completions import Completion
from logitry.server.conversation import CONVERSATION_FIELDS, rendered
from logitry.server.errors import Refusal
from logitry.server.generation import Generation, Json
from logitry.server.json_fields import Fields
from logitry.server.options import BatchOptions
from logitry.server.tools import Tools

GENERATION_ROUTES: dict[str, type[Completion | Chat]] = {"/v1/completions": Completion, "/v1/chat/completions": Chat}
ROUTES = (*GENERATION_ROUTES, "/tokenize", "/detokenize")


class Endpoints:
    def __init__(self, runtime: Runtime, model: str, options: BatchOptions) -> None:
        self.runtime = runtime
        self.model = model
        self._defaults: Json = {"disable_additional_properties": options.disable_additional_properties}
        if options.generation_config == "auto":
            self._defaults |= model_defaults(runtime, {})

    def call(self, route: str, body: Any) -> Generation | Json:
        """Work for the engine, or the reply if it needs none. This may take a while, and is thread-safe."""
        if route == "/tokenize":
            return self._tokenize(self._fields(body, CONVERSATION_FIELDS | {"prompt", "add_special_tokens"}))
        if route == "/detokenize":
            return {"prompt": self.runtime.detokenize(self._fields(body, {"tokens"}).required("tokens", _tokens))}
        return self.generation(route, body)

    def generation(self, route: str, body: Any) -> Generation:
        kind = GENERATION_ROUTES[route]
        return kind(self.runtime, self.model, self._fields(body, kind.known_fields), self._defaults)

    def _fields(self, body: Any, known: set[str] | frozenset[str]) -> Fields:
        fields = Fields("", body, known | {"model"})
        if (model := fields.get("model", checks.text, self.model)) != self.model:
            message = f"the model {model[:200]!r} is not served here, but {self.model!r} is"
            raise Refusal(404, "model_not_found", message, "model")
        return fields

    def _tokenize(self, fields: Fields) -> Json:
        chat = "messages" in fields.given
        if stray := sorted(({"prompt"} if chat else CONVERSATION_FIELDS) & fields.given.keys()):
            raise InvalidRequest(f"{stray[0]} goes {'without' if chat else 'with'} messages", stray[0])
        if chat:
            name, text = "messages", rendered(self.runtime, fields, Tools(self.runtime, fields))
        else:
            name, text = "prompt", fields.required("prompt", checks.text)
        if len(text) > limits.MAX_TOKENIZE_LENGTH:
            raise InvalidRequest(f"{name} is over the limit of {limits.MAX_TOKENIZE_LENGTH} characters", name)
        tokens = self.runtime.tokenize(text, fields.flag("add_special_tokens", not chat))
        return {"count": len(tokens), "max_model_len": self.runtime.max_model_len, "tokens": tokens}


def _tokens(name: str, value: Any) -> list[Any]:
    return checks.listed(name, value, limits.MAX_TOKENIZE_LENGTH)
