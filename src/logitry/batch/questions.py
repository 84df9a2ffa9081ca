"""What a table job asks of each row, and the answer that it gets."""

import json
import re
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from logitry.api.calibration import NO_CONTENT
from logitry.api.defaults import IN_A_CHAT
from logitry.api.feed import Feed
from logitry.api.gallery import require_sight
from logitry.api.prompts import Prompt
from logitry.api.ranking import Ranking, Trees
from logitry.api.runtime import Runtime
from logitry.batch.records import Line, Task
from logitry.contract.errors import InvalidRequest
from logitry.contract.outputs import CompletionOutput
from logitry.contract.params import SamplingParams
from logitry.engine.request import Request
from logitry.service.options import BatchOptions
from logitry.tables.json_lines import json_value

Images = Sequence[tuple[str, str]]  # each one's column, and its path or URL

_FIELD = re.compile(r"\{\{|\}\}|\{([^{}]+)\}|[{}]")
_ESCAPES = {r"\n": "\n", r"\t": "\t", "\\\\": "\\"}


class Answer(NamedTuple):
    """The values of the columns that a job adds, and the model's `task`, which decides which those are."""

    answer: str | None = None
    score: float | None = None
    finish_reason: str | None = None
    error: str | None = None
    probability: float | None = None  # under --rank, and from a classifier
    embedding: list[float] | None = None
    task: str = "generate"

    @classmethod
    def failed(cls, cause: object) -> "Answer":
        return cls(finish_reason="error", error=str(cause))


@dataclass(frozen=True)
class Question:
    """The prompt is `texts`, with a cell from each of `columns` between them."""

    template: str  # as it was typed
    texts: list[str]
    columns: list[str]
    is_chat: bool
    system: str | None
    candidates: Sequence[str] | None
    calibrate: bool | str
    fields: Mapping[str, Any]  # of SamplingParams
    pooling: Mapping[str, Any]  # keywords of `embed` or `classify`
    image_columns: Sequence[str] = ()

    @classmethod
    def checked(
        cls,
        prompt: str,
        fields: Mapping[str, Any],
        is_chat: bool = False,
        system: str | None = None,
        candidates: Sequence[str] | None = None,
        calibrate: bool | str = False,
        image_columns: Sequence[str] = (),
        **pooling: Any,
    ) -> "Question":
        params = SamplingParams(**fields)
        if calibrate is not False and not (candidates and calibrate):
            raise InvalidRequest("it goes with --rank, alone or followed by the prompt with no content", "calibrate")
        for name in fields.keys() - {"length_penalty", "cache_salt", "adapter"} if candidates else ():
            raise InvalidRequest(f"{name} has no effect on --rank, which scores each candidate exactly", name)
        surplus = {"n": params.n > 1, "logprobs": params.logprobs, "prompt_logprobs": "prompt_logprobs" in fields}
        for name in filter(surplus.get, surplus):
            raise InvalidRequest(
                f"a table has one answer and one score a row, and no column for what {name} adds", name
            )
        system = None if system is None else _unescaped(system)
        calibrate = _unescaped(calibrate) if isinstance(calibrate, str) else calibrate
        is_chat = is_chat or system is not None or bool(image_columns)
        texts, columns = _parsed(prompt)
        if not (columns or image_columns):
            raise InvalidRequest("--prompt names no column: write {name} where a row's cell belongs")
        return cls(prompt, texts, columns, is_chat, system, candidates, calibrate, fields, pooling, image_columns)


class Asker:
    """Puts one question to one model."""

    def __init__(self, runtime: Runtime, question: Question, options: BatchOptions) -> None:
        for name in question.pooling:
            advice = ": give --truncate-prompt-tokens" if name == "truncate" else ""
            raise InvalidRequest(f"it has no effect on a model that writes text{advice}", name)
        if question.image_columns:
            require_sight(runtime.sight, "image_column")
        self._fields = dict(question.fields)
        runtime = runtime.with_adapter(self._fields.pop("adapter", None))
        self._runtime, self._question, self._trees = runtime, question, Trees(runtime)
        self._params = SamplingParams(**options.request_defaults | self._fields)
        self._defaults = {"n": 1} | (IN_A_CHAT if question.is_chat else {})
        self._blank = self._ranked_with_no_content() if question.calibrate else None
        self._task(0, ["a"] * len(question.columns))  # what would fail in every row stops the job instead

    def start(self, line: Line) -> Task | bytes:
        """A line holds the row's cells, what is wrong with it, and its images. A record has its number and Answer."""
        cells, fault, *images = json.loads(line.content)
        try:
            return _failure(line.number, fault) if fault else self._task(line.number, cells, images)
        except InvalidRequest as error:
            return _failure(line.number, error)

    def _task(self, number: int, cells: list[str], images: Images = ()) -> Task:
        prompt, failed = self._prompt(self._question.texts, cells, images), partial(_failure, number)
        if self._question.candidates:
            ranking = self._ranking(prompt)
            return Task(ranking.requests, 1, lambda _: _record(number, _best(ranking, self._blank)), failed)
        # With its number as its seed, a row draws the same answer in a job that was resumed.
        defaults = self._defaults | {"seed": number}
        [request] = self._runtime.prepare([prompt], self._params, defaults=defaults)
        rows = request.params.beam_width or request.samples
        return Task([request], rows, lambda _: _record(number, _generated(request)), failed)

    def _ranking(self, prompt: Prompt) -> Ranking:
        return Ranking(self._runtime, [prompt], self._question.candidates, trees=self._trees, **self._fields)

    def _ranked_with_no_content(self) -> Ranking:
        question = self._question
        texts = [question.calibrate] if isinstance(question.calibrate, str) else question.texts
        ranking = self._ranking(self._prompt(texts, [NO_CONTENT] * (len(texts) - 1)))
        with Feed(self._runtime.engine, ranking.requests) as feed:
            deque(feed, maxlen=0)
        return ranking

    def _prompt(self, texts: list[str], cells: list[str], images: Images = ()) -> Prompt:
        question, runtime = self._question, self._runtime
        parts = [(texts[0], False)]
        for cell, text in zip(cells, texts[1:], strict=True):
            parts += [(cell, True), (text, False)]
        text = runtime.tokenizer.literal.marked(parts)
        if question.is_chat:
            return runtime.render_message(text, images, question.system, will_truncate=True)  # if admission does
        text = text.removesuffix(" ") if question.candidates else text  # as rank does
        return runtime.tokenizer.literal.encode(text, add_special_tokens=True)


def _best(ranking: Ranking, blank: Ranking | None) -> Answer:
    best = ranking.results(blank)[0][0]
    return Answer(best.text, best.score, "stop", probability=best.probability)


def _generated(request: Request) -> Answer:
    [output] = request.outputs
    if output.finish_reason == "error":
        return Answer.failed(output.stop_reason)
    score = output.cumulative_logprob if output.score is None else output.score
    error = _cut_off(output, request.params) if output.finish_reason == "length" else None
    return Answer(output.text, score, output.finish_reason, error)


def _cut_off(output: CompletionOutput, params: SamplingParams) -> str | None:
    """The beginning of a text is of some use, but not that of JSON, nor thinking with no answer after it."""
    advice = f"after {len(output.token_ids)} tokens: raise --max-tokens, or shorten the prompt"
    if output.reasoning and not output.text.strip():
        return f"it was cut off while thinking, {advice}"
    if params.guided_json is not None and not isinstance(json_value(output.text), dict | list | str):
        return f"its JSON was cut off {advice}"
    return None


def _record(number: int, answer: Answer) -> bytes:
    return json.dumps([number, *answer]).encode()


def _failure(number: int, cause: object) -> bytes:
    return _record(number, Answer.failed(cause))


def _parsed(prompt: str) -> tuple[list[str], list[str]]:
    texts, columns, end = [""], [], 0
    for found in _FIELD.finditer(prompt):
        texts[-1] += _unescaped(prompt[end : found.start()])
        end = found.end()
        if found[1]:
            columns.append(found[1])
            texts.append("")
        elif len(found[0]) == 2:
            texts[-1] += found[0][0]
        else:
            raise InvalidRequest(f"--prompt has a lone {found[0]}: write {found[0] * 2} for the brace itself")
    texts[-1] += _unescaped(prompt[end:])
    return texts, columns


def _unescaped(text: str) -> str:
    """A shell passes these on as they were typed."""
    return re.sub(r"\\[nt\\]", lambda escape: _ESCAPES[escape[0]], text)
