"""POST /v1/completions."""

from typing import Any

from logitry.api.prompts import Prompt
from logitry.contract import checks
from logitry.contract.errors import InvalidRequest
from logitry.contract.limits import MAX_LOGPROBS
from logitry.contract.outputs import Delta, TokenLogprobs
from logitry.engine.request import Request
from logitry.server import limits
from logitry.server.dialects.choices import Choices, thinking_fields
from logitry.server.fields import GENERATION_FIELDS, ParamsBuilder
from logitry.server.generation import Served
from logitry.server.json_fields import Fields, Json
from logitry.server.logprobs import Offsets, completion_logprobs, prompt_offsets

_DEFAULT_MAX_TOKENS = 16


class Completion(Choices):
    known_fields = GENERATION_FIELDS | {"prompt", "echo", "suffix"}
    id_prefix = "cmpl-"
    reply_kind = chunk_kind = "text_completion"

    def __init__(self, served: Served, fields: Fields) -> None:
        if fields.get("suffix", checks.text):
            raise InvalidRequest("suffix is not supported: write the model's infill tokens into the prompt", "suffix")
        prompts = fields.required("prompt", _prompts)
        echo = fields.flag("echo")
        builder = ParamsBuilder(fields, served.defaults)
        if "max_tokens" not in served.defaults and not builder.picks_an_item:
            builder.values.setdefault("max_tokens", _DEFAULT_MAX_TOKENS)
        if echo and "logprobs" in builder.values:
            asked = [name for name in ("logprobs", "prompt_logprobs") if name in builder.values]
            counts = [checks.integer(name, builder.values[name], 0, MAX_LOGPROBS) for name in asked]
            builder.values["prompt_logprobs"] = max(counts)
        self._prepare(served.runtime, fields, builder, prompts, special=True)
        super().__init__(served, fields)
        self._echoes = {
            request: prompt if isinstance(prompt, str) else served.runtime.detokenize(prompt)
            for request, prompt in zip(self.requests, prompts, strict=True)
            if echo
        }
        self._offsets: dict[int, Offsets] = {}  # of the choices that have begun

    def _content(self, request: Request, delta: Delta, index: int) -> Json:
        pieces = request.vocabulary.pieces
        content: Json = {"text": delta.text, "logprobs": None} | thinking_fields(delta.reasoning)
        echo = None
        if index not in self._offsets:
            echo = self._echoes.get(request)
            self._offsets[index] = Offsets(request.pieces, len(echo or ""))
            content |= {"text": (echo or "") + delta.text} | self._prompt_report(request)
        if self.params.logprobs is not None:
            entries: list[TokenLogprobs | None] = [*(delta.logprobs or [])]
            tokens, offsets = delta.token_ids, self._offsets[index].advance(delta.token_ids)
            if echo is not None:
                prompt = request.prompt.tolist()
                entries = [*(request.prompt_logprobs or []), *entries]
                tokens, offsets = prompt + tokens, prompt_offsets(echo, prompt, pieces) + offsets
            content["logprobs"] = completion_logprobs(entries, tokens, offsets, self.params.logprobs, pieces)
        return content


def _prompts(name: str, value: Any) -> list[Prompt]:
    if not isinstance(value, list) or not value or not isinstance(value[0], str | list):
        return [value]
    return checks.listed(name, value, limits.MAX_PROMPTS)
