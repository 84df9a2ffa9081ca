"""What a table job asks of each row, and the answer that it gets."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from logitry.api.defaults import IN_A_CHAT
from logitry.api.ranking import Ranking, Trees
from logitry.api.runtime import Runtime
from logitry.batch.records import Line, Task
from logitry.contract.errors import InvalidRequest
from logitry.contract.params import SamplingParams
from logitry.engine.request import Request
from logitry.server.options import BatchOptions

_FIELD = re.compile(r"\{\{|\}\}|\{([^{}]+)\}|[{}]")
_ESCAPES = {r"\n": "\n", r"\t": "\t", "\\\\": "\\"}


class Answer(NamedTuple):
    """The columns that a job adds."""

    answer: str | None = None
    score: float | None = None
    finish_reason: str | None = None
    error: str | None = None

    @classmethod
    def failed(cls, cause: object) -> "Answer":
        return cls(finish_reason="error", error=str(cause))


@dataclass(frozen=True)
class Question:
    """The prompt is `texts`, with a cell from each of `columns` between them."""

    texts: list[str]
    columns: list[str]
    is_chat: bool
    system: str | None
    candidates: Sequence[str] | None
    fields: Mapping[str, Any]  # of SamplingParams

    @classmethod
    def checked(
        cls, prompt: str, is_chat: bool, system: str | None, candidates: Sequence[str] | None, fields: Mapping[str, Any]
    ) -> "Question":
        params = SamplingParams(**fields)
        for name in fields.keys() - {"length_penalty"} if candidates else ():
            raise InvalidRequest(f"{name} has no effect on --rank, which scores each candidate exactly", name)
        surplus = {"n": params.n > 1, "logprobs": params.logprobs, "prompt_logprobs": "prompt_logprobs" in fields}
        for name in filter(surplus.get, surplus):
            raise InvalidRequest(
                f"a table has one answer and one score a row, and no column for what {name} adds", name
            )
        system = None if system is None else _unescaped(system)
        return cls(*_parsed(prompt), is_chat or system is not None, system, candidates, fields)


class Asker:
    """Puts one question to one model."""

    def __init__(self, runtime: Runtime, question: Question, options: BatchOptions) -> None:
        self._runtime, self._question, self._trees = runtime, question, Trees(runtime)
        self._params = SamplingParams(**options.request_defaults | dict(question.fields))
        self._defaults = {"n": 1} | (IN_A_CHAT if question.is_chat else {})
        self._task(0, ["a"] * len(question.columns))  # what would fail in every row stops the job instead

    def start(self, line: Line) -> Task | bytes:
        """A line holds the row's cells, and what is wrong with the row. A record holds its number and its Answer."""
        cells, fault = json.loads(line.content)
        try:
            return _failure(line.number, fault) if fault else self._task(line.number, cells)
        except InvalidRequest as error:
            return _failure(line.number, error)

    def _task(self, number: int, cells: list[str]) -> Task:
        question, prompts = self._question, [self._prompt(cells)]
        failed = partial(_failure, number)
        if question.candidates:
            ranking = Ranking(self._runtime, prompts, question.candidates, trees=self._trees, **question.fields)
            return Task(ranking.requests, 1, lambda _: _record(number, _best(ranking)), failed)
        # With its number as its seed, a row draws the same answer in a job that was resumed.
        defaults = self._defaults | {"seed": number}
        [request] = self._runtime.prepare(prompts, self._params, defaults=defaults)
        rows = request.params.beam_width or request.samples
        return Task([request], rows, lambda _: _record(number, _generated(request)), failed)

    def _prompt(self, cells: list[str]) -> list[int]:
        question, runtime = self._question, self._runtime
        parts = [(question.texts[0], False)]
        for cell, text in zip(cells, question.texts[1:], strict=True):
            parts += [(cell, True), (text, False)]
        text = runtime.tokenizer.literal.marked(parts)
        if question.is_chat:
            messages = [{"role": "system", "content": question.system}] if question.system is not None else []
            text = runtime.chat_template.render([*messages, {"role": "user", "content": text}], {})
        elif question.candidates:
            text = text.removesuffix(" ")  # as rank does
        return runtime.tokenizer.literal.encode(text, add_special_tokens=not question.is_chat)


def _best(ranking: Ranking) -> Answer:
    best = ranking.results()[0][0]
    return Answer(best.text, best.score, "stop")


def _generated(request: Request) -> Answer:
    [output] = request.outputs
    if output.finish_reason == "error":
        return Answer.failed(output.stop_reason)
    return Answer(
        output.text, output.cumulative_logprob if output.score is None else output.score, output.finish_reason
    )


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
    if not columns:
        raise InvalidRequest("--prompt names no column: write {name} where a row's cell belongs")
    texts[-1] += _unescaped(prompt[end:])
    return texts, columns


def _unescaped(text: str) -> str:
    """A shell passes these on as they were typed."""
    return re.sub(r"\\[nt\\]", lambda escape: _ESCAPES[escape[0]], text)
