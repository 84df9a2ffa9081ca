"""From a node to the rules for its values' texts."""

from collections.abc import Iterator

from logitry.constraints.schema import numbers, strings
from logitry.constraints.schema.arrays import Arrays
from logitry.constraints.schema.catalogs import catalog_string
from logitry.constraints.schema.closing import Closing, closed
from logitry.constraints.schema.lark import Alternative, Alternatives, LarkBuilder, literal
from logitry.constraints.schema.objects import Objects
from logitry.constraints.schema.shapes import Array, Constants, Node, Number, Object, Shapes, String, spelling
from logitry.constraints.schema.values import Punctuation


class Writer:
    def __init__(self, whitespace: str | None, closing: Closing, grammar: LarkBuilder | None = None) -> None:
        """`whitespace` is a terminal's definition. With none, the layout is that of json.dumps."""
        self.grammar = grammar or LarkBuilder()
        marks = [literal(mark) for mark in (", ", ": ", *"[]{}")]
        if whitespace:
            marks = [
                form.replace("_", f"({whitespace})") for form in ('_","_', '_":"_', '"["_', '_"]"', '"{"_', '_"}"')
            ]
        self.marks = Punctuation(*map(self.grammar.terminal, marks))
        self._closing = closing
        self._arrays, self._objects = Arrays(self), Objects(self)

    def top(self, node: Node) -> str:
        return self.value(node)

    def key(self, name: str) -> str:
        return self.grammar.terminal(literal(spelling(name)))

    def keys(self, node: Node) -> str:
        return self.value(node)

    def value(self, node: Node) -> str:
        return self.grammar.rule(self._value, node)

    def shapes(self, node: Node) -> Shapes:
        """As they are written: closed, if that is asked for."""
        return closed(node.shapes, self._closing)

    def has_scalar(self, node: Node) -> bool:
        return any(isinstance(definition, str) for definition in self._scalars(node))

    def _value(self, node: Node) -> Alternatives:
        terminals = []
        for definition in self._scalars(node):
            if isinstance(definition, Alternative) or definition.startswith("%json"):
                yield definition
            else:
                terminals.append(definition)
        if terminals:  # as one lexeme, so that the parser has one item to follow
            yield self.grammar.terminal(" | ".join(terminals))
        sure = [shape for shape in self.shapes(node) if not shape.doubt]
        for shape in sure:
            if isinstance(shape, Array):
                yield from self._arrays.alternatives(shape)
        yield from self._objects.alternatives([shape for shape in sure if isinstance(shape, Object)])

    def _scalars(self, node: Node) -> Iterator[str | Alternative]:
        """Their definitions, and an alternative for each doubt."""
        for shape in node.shapes:
            if shape.doubt:
                yield Alternative(doubt=shape.doubt)
            elif isinstance(shape, Constants):
                yield " | ".join(map(literal, shape.spellings))
            elif isinstance(shape, Number):
                yield from numbers.definitions(shape)
            elif isinstance(shape, String) and shape.catalogs:
                catalog_string(shape)  # refuses now what has_scalar's callers would leave out in silence
                yield Alternative(self.grammar.rule(catalog_string, shape))
            elif isinstance(shape, String):
                yield from self._string(shape)

    def _string(self, shape: String, raw: bool = False) -> Iterator[str | Alternative]:
        try:
            yield from filter(None, [strings.terminal(shape, self.grammar, raw)])
        except strings.TooCostly:
            yield Alternative(doubt="a pattern that is too complex")
