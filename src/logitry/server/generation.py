"""What the two generation routes share: from a body to engine requests, and from their updates to a reply."""

import secrets
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from logitry.api.defaults import with_defaults
from logitry.api.runtime import Prompt, Runtime
from logitry.contract.errors import InvalidRequest
from logitry.contract.outputs import CompletionOutput, Delta, RequestOutput
from logitry.contract.params import SamplingParams
from logitry.engine.request import Request, Update
from logitry.server import limits, logprobs
from logitry.server.fields import ParamsBuilder
from logitry.server.json_fields import Fields
from logitry.server.wire import finite

Json = dict[str, Any]


class Generation(ABC):
    """One call of a route. Submit `requests` and `take` their updates until `finished`. Unstreamed, then get `reply`.

    An unstreamed choice is written as one long delta, so that a choice's chunks add up to it.
    """

    id_prefix: str
    reply_kind: str
    chunk_kind: str

    def __init__(
        self,
        runtime: Runtime,
        model: str,
        fields: Fields,
        builder: ParamsBuilder,
        prompts: Sequence[Prompt],
        special: bool,
    ) -> None:
        """`special` is the route's default for `add_special_tokens`."""
        self.stream = fields.flag("stream")
        stream_options = fields.nested("stream_options", ("include_usage", "include_obfuscation"))
        self._streams_usage = stream_options.flag("include_usage")
        self._returns_token_ids = fields.flag("return_token_ids")
        self._prompt_alternatives = fields.given.get("prompt_logprobs")
        with builder.as_spelt():
            self.params = with_defaults(builder.defaults, builder.values)
            self.rows = len(prompts) * (self.params.beam_width or self.params.best_of or self.params.n)
            if self.rows > limits.MAX_ROWS:
                raise InvalidRequest(f"the prompts ask for {self.rows} rows, and the limit is {limits.MAX_ROWS}", "n")
            special = fields.flag("add_special_tokens", special)
            prepare = partial(runtime.prepare, stream=self.stream, add_special_tokens=special)
            if self.params.max_tokens is None or "max_tokens" in builder.values:
                self.requests = prepare(prompts, self.params)
            else:
                self.requests = [_capped(prepare, prompt, self.params) for prompt in prompts]
        self._places = {request: place for place, request in enumerate(self.requests)}
        self._results: dict[Request, RequestOutput] = {}
        self._head = {
            "id": self.id_prefix + secrets.token_hex(12),
            "object": self.chunk_kind if self.stream else self.reply_kind,
            "created": int(time.time()),
            "model": model,
        }

    @property
    def finished(self) -> bool:
        return len(self._results) == len(self.requests)

    def take(self, updates: list[Update]) -> list[Json]:
        """The chunks that the updates make. Raises if they show that every output has failed."""
        self._results.update((update.request, update.result) for update in updates if update.result is not None)
        if self.finished:
            outputs = [output for result in self._results.values() for output in result.outputs]
            if all(output.finish_reason == "error" for output in outputs):
                raise InvalidRequest(str(outputs[0].stop_reason))
        head = self._head | {"usage": None} if self._streams_usage else self._head
        chunks = [
            head | chunk
            for update in updates
            for delta in update.deltas
            for chunk in self._chunks(update.request, delta, _ended(update.request, delta))
        ]
        if self.stream and self._streams_usage and self.finished:
            chunks.append(head | {"choices": [], "usage": self.usage()})
        return chunks

    def reply(self) -> Json:
        choices = [
            self._choice(request, _as_delta(output), output)
            for request in self.requests
            for output in self._results[request].outputs
        ]
        return self._head | {"choices": choices, "usage": self.usage()}

    def usage(self) -> Json:
        results = self._results.values()
        prompt = sum(len(result.prompt_token_ids) for result in results)
        generated = sum(len(output.token_ids) for result in results for output in result.outputs)
        return {
            "prompt_tokens": prompt,
            "completion_tokens": generated,
            "total_tokens": prompt + generated,
            "prompt_tokens_details": {"cached_tokens": sum(result.num_cached_tokens for result in results)},
        }

    @abstractmethod
    def _content(self, request: Request, delta: Delta, index: int) -> Json:
        """The part of a choice that differs between the routes."""

    def _chunks(self, request: Request, delta: Delta, ended: CompletionOutput | None) -> list[Json]:
        return [{"choices": [self._choice(request, delta, ended)]}]

    def _choice(self, request: Request, delta: Delta, ended: CompletionOutput | None) -> Json:
        index = self._places[request] * self.params.n + delta.index
        choice: Json = {"index": index, "finish_reason": delta.finish_reason} | self._content(request, delta, index)
        if self._returns_token_ids:
            choice["token_ids"] = delta.token_ids
        if ended is not None:
            for name in ("stop_reason", "item_index", "score", "cumulative_logprob"):
                if (value := getattr(ended, name)) is not None:
                    choice[name] = finite(value) if isinstance(value, float) else value
        return choice

    def _prompt_report(self, request: Request) -> Json:
        report: Json = {"prompt_token_ids": request.prompt.tolist()} if self._returns_token_ids else {}
        if self._prompt_alternatives is not None and request.prompt_logprobs is not None:
            report["prompt_logprobs"] = logprobs.prompt_logprobs(request.prompt_logprobs, self._prompt_alternatives)
        return report


def _capped(prepare: Callable[..., list[Request]], prompt: Prompt, params: SamplingParams) -> Request:
    """A `max_tokens` that the client did not ask for is cut to what fits."""
    try:
        return prepare([prompt], params)[0]
    except InvalidRequest as error:
        if error.param not in ("max_tokens", "beam_width"):
            raise
        return prepare([prompt], replace(params, max_tokens=None))[0]


def _ended(request: Request, delta: Delta) -> CompletionOutput | None:
    if delta.finish_reason is None:
        return None
    return next(output for output in reversed(request.outputs) if output.index == delta.index)


def _as_delta(output: CompletionOutput) -> Delta:
    return Delta(output.index, output.text, output.token_ids, output.logprobs, output.finish_reason, output.stop_reason)
