"""OpenAI's custom tools, whose input is free text. To the model, each is a function of one string."""

from collections.abc import Collection

import pydantic_core

from logitry.contract import checks
from logitry.service.bodies.json_fields import Fields, Json
from logitry.service.tools.events import Event
from logitry.service.tools.flat_grammars import as_regex

_KEY = "input"


def as_function(declared: Fields, grammar: Fields | None) -> tuple[Json, Json]:
    """What the model is shown, and what more its calls are held to."""
    texts, string = [declared.get("description", checks.text)], {"type": "string"}
    if grammar is not None:
        syntax = checks.one_of(f"{grammar.name}.syntax", grammar.given.get("syntax"), ("lark", "regex"))
        definition = grammar.required("definition", checks.text)
        pattern = as_regex(f"{grammar.name}.definition", definition) if syntax == "lark" else definition
        string["pattern"] = f"^(?:{pattern})$"
        texts.append(f"The {_KEY} must match this {'grammar' if syntax == 'lark' else 'regex'}:\n{definition}")
    description = "\n\n".join(filter(None, texts))
    shown = {"name": declared.given.get("name"), "description": description, "parameters": _taking({"type": "string"})}
    return shown, {"parameters": _taking(string), "strict": True}


def as_arguments(text: str) -> Json:
    return {_KEY: text}


def _taking(string: Json) -> Json:
    return {"type": "object", "properties": {_KEY: string}, "required": [_KEY]}


class CustomCalls:
    """Turns each call of a custom tool, once it has ended, into one event whose text is the input."""

    def __init__(self, names: Collection[str]) -> None:
        self._names = names
        self._held: list[Event] = []

    def read(self, events: list[Event], last: bool) -> list[Event]:
        passed: list[Event] = []
        for event in events:
            if event.name or event.kind != "call":
                passed += self._released()
            (self._held if self._held or event.name in self._names else passed).append(event)
        return passed + self._released() if last else passed

    def _released(self) -> list[Event]:
        held, self._held = self._held, []
        if not held:
            return []
        text = "".join(event.text for event in held).strip() or "{}"
        return [held[0]._replace(text=pydantic_core.from_json(text, allow_partial="trailing-strings").get(_KEY, ""))]
