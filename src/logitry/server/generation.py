"""What the dialects share: from controls and prompts to engine requests, and from their updates to a reply."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import ClassVar, NamedTuple

from logitry.api.defaults import with_defaults
from logitry.api.prompts import Prompt, one_of_many
from logitry.api.runtime import Runtime
from logitry.contract.errors import InvalidRequest, LogitryError
from logitry.contract.outputs import CompletionOutput, Delta, RequestOutput
from logitry.contract.params import SamplingParams
from logitry.engine.request import Request, Update
from logitry.server import limits, logprobs, wire
from logitry.server.errors import described
from logitry.server.fields import ParamsBuilder
from logitry.server.json_fields import Fields, Json
from logitry.server.store import HistoryStore


class Served(NamedTuple):
    """What a request finds at the server, or in a batch job."""

    runtime: Runtime
    model: str
    defaults: Json  # for the controls that it leaves out
    histories: HistoryStore | None


class Usage(NamedTuple):
    prompt: int
    cached: int
    generated: int
    thinking: int


class Generation(ABC):
    """One call of a route. Submit `requests` and `take` their updates until `finished`. Unstreamed, then get `reply`.

    An unstreamed output is written as one long delta, so that a stream's chunks add up to it.
    """

    known_fields: ClassVar[frozenset[str]]
    stream_end: ClassVar[bytes] = b""

    @abstractmethod
    def __init__(self, served: Served, fields: Fields) -> None: ...

    def _prepare(
        self, runtime: Runtime, fields: Fields, builder: ParamsBuilder, prompts: Sequence[Prompt], special: bool
    ) -> None:
        """`special` is the route's default for `add_special_tokens`."""
        self.stream = fields.flag("stream")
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
                self.requests = list(_capped(prepare, prompts, self.params))
        self._results: dict[Request, RequestOutput] = {}
        self.chunks_sent = 0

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
        chunks = []
        for chunk in self._chunks(updates) if self.stream else ():
            chunks.append(chunk)
            self.chunks_sent += 1
        return chunks

    @abstractmethod
    def reply(self) -> Json: ...

    @abstractmethod
    def _chunks(self, updates: list[Update]) -> Iterator[Json]: ...

    @staticmethod
    def framed(chunk: Json) -> bytes:
        return wire.event(chunk)

    @classmethod
    def error_reply(cls, error: LogitryError) -> tuple[int, Json]:
        return described(error)

    @classmethod
    def error_chunk(cls, error: LogitryError, chunks_sent: int) -> Json:
        return cls.error_reply(error)[1]

    @cached_property
    def usage(self) -> Usage:
        """Once it has finished."""
        results = self._results
        outputs = [(request, output.token_ids) for request, result in results.items() for output in result.outputs]
        return Usage(
            prompt=sum(len(result.prompt_token_ids) for result in results.values()),
            cached=sum(result.num_cached_tokens for result in results.values()),
            generated=sum(len(tokens) for _, tokens in outputs),
            thinking=sum(len(ids) - len(request.answer(ids)) for request, ids in outputs if request.reasoning),
        )

    def _prompt_report(self, request: Request) -> Json:
        report: Json = {"prompt_token_ids": request.given_prompt.tolist()} if self._returns_token_ids else {}
        if self._prompt_alternatives is not None and request.prompt_logprobs is not None:
            report["prompt_logprobs"] = logprobs.prompt_logprobs(request.prompt_logprobs, self._prompt_alternatives)
        return report


def output_report(output: CompletionOutput) -> Json:
    """What no dialect has a place for."""
    values = {name: getattr(output, name) for name in ("item_index", "item_ids", "score", "cumulative_logprob")}
    return {name: wire.finite(v) if isinstance(v, float) else v for name, v in values.items() if v is not None}


def as_delta(output: CompletionOutput) -> Delta:
    ending = output.finish_reason, output.stop_reason
    return Delta(output.index, output.text, output.token_ids, output.logprobs, *ending, output.reasoning or "")


def _capped(
    prepare: Callable[..., list[Request]], prompts: Sequence[Prompt], params: SamplingParams
) -> Iterator[Request]:
    """A `max_tokens` that is only a default, or a client's habit, is cut to what fits."""
    for place, prompt in enumerate(prompts):
        with one_of_many("prompt", place, len(prompts)):
            try:
                [request] = prepare([prompt], params)
            except InvalidRequest as error:
                if error.param not in ("max_tokens", "beam_width"):
                    raise
                [request] = prepare([prompt], replace(params, max_tokens=None))
        yield request
