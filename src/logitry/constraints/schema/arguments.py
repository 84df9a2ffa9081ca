"""A tool's arguments in a syntax other than JSON's: Python's keywords, XML elements, or Gemma's objects."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from logitry.constraints.schema.closing import Closing
from logitry.constraints.schema.lark import Alternative, Alternatives, literal
from logitry.constraints.schema.shapes import Array, Constants, Node, Number, Object, Shape, String, spelling
from logitry.constraints.schema.writer import Writer

_BARE_KEY = "[A-Za-z0-9_$@.-]+"  # any other is written in quotes
# The texts that a reader takes for a value of each type. Python and llguidance read these alike.
_LOOKS_LIKE = {
    type(None): "null|None",
    bool: "true|false|True|False",
    float: r"-?[0-9][0-9.eE+-]*",
    list: r"\[(?s:.*)",
    dict: r"\{(?s:.*)",
}
_SHAPE_TYPES = {Number: float, Array: list, Object: dict}


class Syntax(NamedTuple):
    """A member is: before_key, its bare key, after_key, its value, after_value."""

    after_key: str
    before_key: str = ""
    after_value: str = ""
    comma: str = ""
    quote: str | None = None  # around a string that has no escapes; None for JSON's strings
    is_nested: bool = False  # whether all objects are written so, in braces. If not, inner values are JSON
    special: tuple[tuple[str, int], ...] = ()  # the markers that are special tokens

    def written(self, arguments: Mapping[str, Any]) -> str:
        def value(given: Any) -> str:
            is_raw = isinstance(given, str) and self.quote is not None
            return f"{self.quote}{given}{self.quote}" if is_raw else json.dumps(given, ensure_ascii=False)

        members = (self.before_key + key + self.after_key + value(v) + self.after_value for key, v in arguments.items())
        return ("{%s}" if self.is_nested else "%s") % self.comma.join(members)


def symbols(text: str, special: Mapping[str, int], named: Callable[[str], str] = str) -> str:
    """Lark for a fixed text, with its special tokens by id. `named` may give the other parts' literals a name."""
    parts = re.split(f"({'|'.join(map(re.escape, special))})", text) if special else [text]
    return " ".join(f"<[{special[part]}]>" if part in special else named(literal(part)) for part in parts if part)


class ArgumentsWriter(Writer):
    def __init__(self, syntax: Syntax, inner: Writer) -> None:
        super().__init__(None, Closing.ALL, inner.grammar)
        self._syntax, self._special, self._json = syntax, dict(syntax.special), inner
        self.marks = self.marks._replace(comma=self._fixed(syntax.comma), colon=self._fixed(syntax.after_key))
        if not syntax.is_nested:
            self.marks = self.marks._replace(open_object="", close_object="")

    def top(self, node: Node) -> str:
        return self.grammar.rule(super()._value, node)

    def key(self, name: str) -> str:
        return self._fixed(self._syntax.before_key + (name if re.fullmatch(_BARE_KEY, name) else spelling(name)))

    def keys(self, node: Node) -> str:
        return f"{self._fixed(self._syntax.before_key)} {self.grammar.rule(self._bare_keys, node)}"

    def _bare_keys(self, node: Node) -> Alternatives:
        for shape in node.shapes:
            if isinstance(shape, String) and not shape.doubt:
                bare = replace(shape, matching=shape.matching | {rf"^{_BARE_KEY}\Z"})
                yield from (
                    each if isinstance(each, Alternative) else self.grammar.terminal(each)
                    for each in self._string(bare, raw=True)
                )
            elif isinstance(shape, Constants) and not shape.doubt:
                names = (name for name in shape.values if isinstance(name, str) and re.fullmatch(_BARE_KEY, name))
                yield from map(self._fixed, names)

    def _value(self, node: Node) -> Alternatives:
        syntax = self._syntax
        texts, others = ([], list(node.shapes)) if syntax.quote is None else _strings_and_others(node)
        if syntax.is_nested:
            yield from super()._value(Node.of(*others))
        else:
            yield f"{self._json.value(Node.of(*others))} {self._fixed(syntax.after_value)}"
        quote, end = syntax.quote or "", syntax.quote or syntax.after_value
        # A string never holds what ends it. With no quotes, it may not look like the other values that could be here.
        unfit = [f"(?s:.*){re.escape(end.strip())}(?s:.*)".replace("/", r"\/")]
        unfit += [] if quote else [rf"\s*(?:{_LOOKS_LIKE[kind]})\s*" for kind in _types(others)]
        for shape in texts:
            for definition in self._fitting(shape, "|".join(unfit)):
                if isinstance(definition, Alternative):
                    yield definition
                elif end in self._special:
                    yield f"{self._fixed(quote)} {self.grammar.terminal(definition)} {self._fixed(end)}"
                else:  # as one lexeme, since the lexer would take the start of the end for more of the string
                    yield f"{self._fixed(quote)} {self.grammar.terminal(f'({definition}) {literal(end)}')}"

    def _fitting(self, shape: Shape, unfit: str) -> Iterator[str | Alternative]:
        if isinstance(shape, String):
            yield from (
                each if isinstance(each, Alternative) else f"({each}) & ~/{unfit}/"
                for each in self._string(shape, raw=True)
            )
        elif isinstance(shape, Constants) and (fit := [text for text in shape.values if not re.fullmatch(unfit, text)]):
            yield " | ".join(map(literal, fit))

    def _fixed(self, text: str) -> str:
        return symbols(text, self._special, self.grammar.terminal)


def _strings_and_others(node: Node) -> tuple[list[Shape], list[Shape]]:
    texts: list[Shape] = []
    others: list[Shape] = []
    for shape in node.shapes:
        if isinstance(shape, Constants) and not shape.doubt:
            for shapes, is_text in ((texts, True), (others, False)):
                if spellings := tuple(each for each in shape.spellings if each.startswith('"') == is_text):
                    shapes.append(Constants(spellings))
        else:
            (texts if isinstance(shape, String) and not (shape.doubt or shape.catalogs) else others).append(shape)
    return texts, others


def _types(shapes: list[Shape]) -> list[type]:
    found = {_SHAPE_TYPES.get(type(shape)) for shape in shapes}
    found |= {type(value) for shape in shapes if isinstance(shape, Constants) for value in shape.values}
    return [kind for kind in _LOOKS_LIKE if kind in found or (kind is float and int in found)]
