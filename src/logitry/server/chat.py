"""POST /v1/chat/completions."""

from logitry.api.runtime import Runtime
from logitry.contract import checks
from logitry.contract.errors import InvalidRequest
from logitry.contract.outputs import CompletionOutput, Delta
from logitry.engine.request import Request
from logitry.server.conversation import CONVERSATION_FIELDS, rendered
from logitry.server.fields import GENERATION_FIELDS, ParamsBuilder
from logitry.server.generation import Generation, Json
from logitry.server.json_fields import Fields
from logitry.server.logprobs import chat_logprobs
from logitry.server.tool_parser import CallParser
from logitry.server.tools import Tools

_UNSUPPORTED = frozenset(
    {"audio", "function_call", "functions", "moderation", "prediction", "reasoning_effort", "verbosity"}
    | {"web_search_options"}
)


class Chat(Generation):
    known_fields = (
        GENERATION_FIELDS | CONVERSATION_FIELDS | _UNSUPPORTED | {"max_completion_tokens", "top_logprobs", "modalities"}
    )
    id_prefix = "chatcmpl-"
    reply_kind = "chat.completion"
    chunk_kind = "chat.completion.chunk"

    def __init__(self, runtime: Runtime, model: str, fields: Fields, defaults: Json) -> None:
        if unsupported := sorted(_UNSUPPORTED.intersection(fields.given)):
            raise InvalidRequest(f"{unsupported[0]} is not supported", unsupported[0])
        checks.one_of("modalities", fields.given.get("modalities", ["text"]), (["text"],))
        builder = ParamsBuilder(fields, defaults)
        builder.spellings["prompt"] = "messages"
        if "max_completion_tokens" in fields.given:
            builder.set("max_tokens", fields.given["max_completion_tokens"], "max_completion_tokens")
        _read_logprobs(fields, builder)
        self._tools = Tools(runtime, fields)
        self._tools.constrain(builder)
        super().__init__(runtime, model, fields, builder, [rendered(runtime, fields, self._tools)], special=False)
        self._parsers: dict[int, CallParser] = {}
        self._opened = 0

    def reply(self) -> Json:
        return super().reply() | self._prompt_report(self.requests[0])

    def _chunks(self, request: Request, delta: Delta, ended: CompletionOutput | None) -> list[Json]:
        # The official client files choices by position, so they must open in order.
        opening = {"delta": {"role": "assistant", "content": ""}, "logprobs": None, "finish_reason": None}
        chunks = [
            {"choices": [{"index": index} | opening]} | ({} if index else self._prompt_report(request))
            for index in range(self._opened, delta.index + 1)
        ]
        self._opened += len(chunks)
        return chunks + super()._chunks(request, delta, ended)

    def _content(self, request: Request, delta: Delta, index: int) -> Json:
        message: Json = {"content": delta.text}
        content: Json = {"logprobs": None}
        if self._tools.callable:
            if index not in self._parsers:
                self._parsers[index] = self._tools.parser()
            parser = self._parsers[index]
            text, calls = parser.feed(delta.text, last=delta.finish_reason is not None)
            message = {"content": text}
            if calls:
                calls = calls if self.stream else [{key: call[key] for key in call if key != "index"} for call in calls]
                message = {"content": text or None, "tool_calls": calls}
            if delta.finish_reason == "stop" and parser.has_called:
                content["finish_reason"] = "tool_calls"
        if self.params.logprobs is not None:
            pieces = request.vocabulary.pieces
            content["logprobs"] = chat_logprobs(delta.logprobs or [], delta.token_ids, self.params.logprobs, pieces)
        return content | ({"delta": message} if self.stream else {"message": {"role": "assistant"} | message})


def _read_logprobs(fields: Fields, builder: ParamsBuilder) -> None:
    """OpenAI has a switch and a count where SamplingParams has a count, and this route takes either."""
    wanted = builder.values.get("logprobs", False)
    count = fields.given.get("top_logprobs")
    if isinstance(wanted, bool):
        builder.values.pop("logprobs", None)
    if wanted is False and count not in (None, 0):
        raise InvalidRequest("top_logprobs needs logprobs to be true", "top_logprobs")
    if wanted is not False and count is not None:
        builder.set("logprobs", count, "top_logprobs")
    elif wanted is True:
        builder.values["logprobs"] = 0
