"""POST /v1/decisions, which is OpenAI's, and POST /v1/systemone, which is the same in `transformers serve`'s shape."""

import re
from functools import cached_property
from typing import Any

import numpy as np

from logitry.api.decisions import openai_format
from logitry.api.decisions.decision import Decision
from logitry.api.decisions.own_prompt import TYPE_NAMES
from logitry.api.decisions.questions import (
    CHOICE,
    MAX_OPTIONS,
    MAX_QUESTIONS,
    PREDICATE,
    Option,
    Subject,
    TypedQuestion,
    confidence,
    content,
    counted,
    expected_level,
)
from logitry.api.gallery import Gallery
from logitry.contract import checks
from logitry.contract.errors import InvalidRequest
from logitry.service.bodies.fields import cache_salt
from logitry.service.bodies.json_fields import Fields, Json, json_object
from logitry.service.generation import Served, Unstreamed, Usage

_COMMON_FIELDS = frozenset({"questions", "timeout", "cache_salt", "prompt_cache_key", "adapter"})
_KINDS = {name: kind for kind, name in TYPE_NAMES.items()}


class _Deciding(Unstreamed):
    def _begin(self, served: Served, decision: Decision) -> None:
        self._decision, self._model = decision, served.model
        self._start_with(decision.requests, rows=len(decision.questions))

    @cached_property
    def usage(self) -> Usage:
        return super().usage._replace(prompt=self._decision.input_tokens)


class Decisions(_Deciding):
    known_fields = _COMMON_FIELDS | {"input", "safety_identifier", "prompt_cache_options"}

    def __init__(self, served: Served, fields: Fields) -> None:
        given, questions = fields.required("input"), fields.required("questions")
        self._begin(served, openai_format.decision(served.runtime, given, questions, cache_salt(fields)))

    def reply(self) -> Json:
        usage = {
            "input_tokens": self.usage.prompt,
            "input_tokens_details": {"cached_tokens": self.usage.cached, "cache_write_tokens": 0},
            "output_tokens": 0,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": self.usage.prompt,
        }
        return {"model": self._model, "answers": openai_format.answers(self._decision), "usage": usage}


class SystemOne(_Deciding):
    known_fields = _COMMON_FIELDS | {"state", "assets"}

    def __init__(self, served: Served, fields: Fields) -> None:
        named = counted("questions", fields.required("questions", json_object).items(), 1, MAX_QUESTIONS)
        gallery = served.runtime.gallery()
        subject = Subject("state", _with_assets(fields, gallery), gallery)
        questions = [_question(checks.text("questions", name), each) for name, each in named]
        self._begin(served, Decision(served.runtime, subject, questions, cache_salt(fields)))

    def reply(self) -> Json:
        answered = zip(self._decision.questions, self._decision.probabilities(), strict=True)
        answers = {question.name: _answer(question, shares) for question, shares in answered}
        usage = {"input_tokens": self.usage.prompt, "output_tokens": 0}
        return {"model": self._model, "answers": answers, "usage": usage}


def _with_assets(fields: Fields, gallery: Gallery) -> Any:
    """The state, with each image's tag wherever a string has its name."""
    state, assets = fields.required("state", content), fields.get("assets", json_object, {})
    tags: dict[str, str] = {}
    for name, given in assets.items():
        asset = Fields(where := f"assets.{name[:100]}", given, ("type", "format", "data_base64"))
        asset.only("type", "image")
        tags[name] = gallery.add_base64(where, asset.required("data_base64", checks.text))
    if not tags:
        return state
    names = re.compile("|".join(map(re.escape, sorted(tags, key=len, reverse=True))))
    misplaced = InvalidRequest("each of the assets must be named once in the state, and in no question", "assets")
    unused = dict(tags)

    def tag_of(name: re.Match[str]) -> str:
        if name[0] not in unused:
            raise misplaced
        return unused.pop(name[0])

    def tagged(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: tagged(each) for key, each in value.items()}
        if isinstance(value, list):
            return list(map(tagged, value))
        return names.sub(tag_of, value) if isinstance(value, str) else value

    state = tagged(state)
    if unused:
        raise misplaced
    tagged(fields.given["questions"])  # in which any name is now one too many
    return state


def _question(name: str, given: Any) -> TypedQuestion:
    fields = Fields(where := f"questions.{name[:100]}", given, ("type", "instructions", "criteria"))
    kind, at = _KINDS[checks.one_of(f"{where}.type", fields.given.get("type"), tuple(_KINDS))], f"{where}.criteria"
    if kind == PREDICATE:
        criteria = fields.nested("criteria", ("true", "false"))
        options = [Option(True, criteria.get("true", content)), Option(False, criteria.get("false", content))]
    elif kind == CHOICE:
        options = [
            Option(checks.text(at, value), None if text is None else content(f"{at}.{value[:100]}", text))
            for value, text in counted(at, fields.required("criteria", json_object).items(), 1, MAX_OPTIONS)
        ]
    else:
        levels = counted(at, fields.required("criteria", checks.listed), 1, MAX_OPTIONS)
        options = [Option(None, content(f"{at}[{place}]", level)) for place, level in enumerate(levels)]
    return TypedQuestion(where, name, kind, fields.get("instructions", content), options)


def _answer(question: TypedQuestion, probabilities: np.ndarray) -> Json:
    kind, options = question.kind, question.options
    if kind == PREDICATE:
        return {"type": "noul", "noul": float(probabilities[0])}
    keys = [str(place if option.value is None else option.value) for place, option in enumerate(options)]
    result: Json = {"choice": keys[probabilities.argmax()]}
    if kind != CHOICE:
        legend = {key: option.description for key, option in zip(keys, options, strict=True)}
        result = {"score": expected_level(probabilities), "legend": legend}
    shares = dict(zip(keys, probabilities.tolist(), strict=True))
    return {"type": kind} | result | {"confidence": confidence(kind, probabilities), "probabilities": shares}
