"""What the dialects share: from controls and prompts to engine requests, and from their updates to a reply."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from typing import ClassVar, NamedTuple

from logitry.api.prompts import Prompt
from logitry.api.runtime import Runtime
from logitry.contract.errors import InvalidRequest, LogitryError
from logitry.contract.outputs import CompletionOutput, Delta, RequestOutput
from logitry.contract.params import SamplingParams
from logitry.engine.request import Request, Update
from logitry.service import logprobs
from logitry.service.bodies import limits, wire
from logitry.service.bodies.errors import described
from logitry.service.bodies.fields import ParamsBuilder
from logitry.service.bodies.json_fields import Fields, Json
from logitry.service.store import HistoryStore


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
    refused_fields: ClassVar[Collection[str]] = ()  # of the known ones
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
            self.params = builder.params(runtime.defaults)
            self.rows = len(prompts) * (self.params.beam_width or self.params.best_of or self.params.n)
            if self.rows > limits.MAX_ROWS:
                raise InvalidRequest(f"the prompts ask for {self.rows} rows, and the limit is {limits.MAX_ROWS}", "n")
            special = fields.flag("add_special_tokens", special)
            self.requests = runtime.admit(prompts, self.params, stream=self.stream, add_special_tokens=special)
        _check_reply_size(self.requests, self.params)
        self._start()

    def _start(self) -> None:
        self._results: dict[Request, RequestOutput] = {}
        self._reported: tuple[Request | None, Json] = None, {}
        self.chunks_sent = 0

    @property
    def keep_alive(self) -> bytes:
        """What a stream sends when it has long had nothing to say."""
        return wire.KEEP_ALIVE

    @property
    def finished(self) -> bool:
        return len(self._results) == len(self.requests)

    def take(self, updates: list[Update]) -> Iterator[Json]:
        """The chunks that the updates make. Raises if they show that every output has failed."""
        self._results.update((update.request, update.result) for update in updates if update.result is not None)
        if self.finished:
            outputs = [output for result in self._results.values() for output in result.outputs]
            if outputs and all(output.finish_reason == "error" for output in outputs):
                raise InvalidRequest(str(outputs[0].stop_reason))
        return self._counted(updates) if self.stream else iter(())

    def _counted(self, updates: list[Update]) -> Iterator[Json]:
        for chunk in self._chunks(updates):
            yield chunk
            self.chunks_sent += 1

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
        """The last one is kept, since each of a prompt's choices repeats it."""
        if self._reported[0] is request:
            return self._reported[1]
        report: Json = {"prompt_token_ids": request.given_prompt.tolist()} if self._returns_token_ids else {}
        if self._prompt_alternatives is not None and request.prompt_logprobs is not None:
            report["prompt_logprobs"] = logprobs.prompt_logprobs(request.prompt_logprobs, self._prompt_alternatives)
        self._reported = request, report
        return report


class Unstreamed(Generation):
    """A route that scores and writes no text. It makes its requests itself."""

    def _start_with(self, requests: list[Request], rows: int) -> None:
        self.stream, self.requests, self.rows = False, requests, rows
        self._start()

    def _chunks(self, updates: list[Update]) -> Iterator[Json]:
        return iter(())


def output_report(output: CompletionOutput) -> Json:
    """What no dialect has a place for."""
    values = {name: getattr(output, name) for name in ("item_index", "item_ids", "score", "cumulative_logprob")}
    return {name: wire.finite(v) if isinstance(v, float) else v for name, v in values.items() if v is not None}


def as_delta(output: CompletionOutput) -> Delta:
    ending = output.finish_reason, output.stop_reason
    return Delta(output.index, output.text, output.token_ids, output.logprobs, *ending, output.reasoning or "")


def _check_reply_size(requests: list[Request], params: SamplingParams) -> None:
    """Only what is sure to come is counted."""
    tokens = sum(r.controls.max_tokens if params.ignore_eos else r.controls.min_tokens for r in requests)
    own = 0 if params.logprobs is None else (params.logprobs + 1) * tokens * params.n
    each = 0 if params.prompt_logprobs is None else params.prompt_logprobs + 1
    prompts = each * sum(len(request.prompt) for request in requests)
    sizes = own + prompts, own + prompts * params.n
    for size, limit in zip(sizes, (limits.MAX_LOGPROBS_HELD, limits.MAX_LOGPROBS_WRITTEN), strict=True):
        if size > limit:
            name = "prompt_logprobs" if size > 2 * own else "logprobs"
            message = f"{name} would put {size} log-probabilities in the reply, and the limit is {limit}"
            raise InvalidRequest(message, name)
