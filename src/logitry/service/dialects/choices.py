"""What completions and chat share: a reply is a list of choices, and a chunk adds to one of them."""

import secrets
import time
from abc import abstractmethod
from collections.abc import Iterator

from logitry.contract.outputs import CompletionOutput, Delta
from logitry.engine.request import Request, Update
from logitry.service.bodies.json_fields import Fields, Json
from logitry.service.generation import Generation, Served, as_delta, output_report


class Choices(Generation):
    stream_end = b"data: [DONE]\n\n"
    id_prefix: str
    reply_kind: str
    chunk_kind: str

    def __init__(self, served: Served, fields: Fields) -> None:
        """Called once the requests are prepared."""
        options = fields.nested("stream_options", ("include_usage", "continuous_usage_stats", "include_obfuscation"))
        self._usage_in_each = options.flag("continuous_usage_stats")
        self._usage_at_end = options.flag("include_usage") or self._usage_in_each
        self._places = {request: place for place, request in enumerate(self.requests)}
        self._prompt_tokens = sum(len(request.given_prompt) for request in self.requests)
        self._tokens_sent = 0
        self._head = {
            "id": self.id_prefix + secrets.token_hex(12),
            "object": self.chunk_kind if self.stream else self.reply_kind,
            "created": int(time.time()),
            "model": served.model,
        }

    def reply(self) -> Json:
        choices = (
            self._choice(request, as_delta(output), output)
            for request in self.requests
            for output in self._results[request].outputs
        )
        return self._head | {"choices": choices, "usage": self._final_usage()}

    @abstractmethod
    def _content(self, request: Request, delta: Delta, index: int) -> Json:
        """The part of a choice that differs between the routes."""

    def _openings(self, request: Request, delta: Delta) -> list[Json]:
        """The chunks that must come before the delta's."""
        return []

    def _chunks(self, updates: list[Update]) -> Iterator[Json]:
        for request, deltas, *_ in updates:
            for delta in deltas:
                yield from map(self._chunk, self._openings(request, delta))
                self._tokens_sent += len(delta.token_ids)
                yield self._chunk({"choices": [self._choice(request, delta, _ended(request, delta))]})
        if self._usage_at_end and self.finished:
            yield self._head | {"choices": [], "usage": self._final_usage()}

    def _chunk(self, body: Json) -> Json:
        if self._usage_at_end:
            body["usage"] = _counts(self._prompt_tokens, self._tokens_sent) if self._usage_in_each else None
        return self._head | body

    def _choice(self, request: Request, delta: Delta, ended: CompletionOutput | None) -> Json:
        index = self._places[request] * self.params.n + delta.index
        choice: Json = {"index": index, "finish_reason": delta.finish_reason} | self._content(request, delta, index)
        if self._returns_token_ids:
            choice["token_ids"] = delta.token_ids
        if delta.stop_reason is not None:
            choice["stop_reason"] = delta.stop_reason
        return choice if ended is None else choice | output_report(ended)

    def _final_usage(self) -> Json:
        usage = self.usage
        details: Json = {"prompt_tokens_details": {"cached_tokens": usage.cached}}
        if any(request.reasoning for request in self.requests):
            details["completion_tokens_details"] = {"reasoning_tokens": usage.thinking}
        return _counts(usage.prompt, usage.generated) | details


def thinking_fields(thought: str) -> Json:
    """Clients look under one name or the other."""
    return {"reasoning": thought, "reasoning_content": thought} if thought else {}


def _counts(prompt: int, generated: int) -> Json:
    return {"prompt_tokens": prompt, "completion_tokens": generated, "total_tokens": prompt + generated}


def _ended(request: Request, delta: Delta) -> CompletionOutput | None:
    if delta.finish_reason is None:
        return None
    return next(output for output in reversed(request.outputs) if output.index == delta.index)
