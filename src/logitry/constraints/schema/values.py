"""What the rules for arrays and objects need of the writer, since each holds values of every kind."""

from typing import NamedTuple, Protocol

from logitry.constraints.schema.lark import LarkBuilder
from logitry.constraints.schema.shapes import Node, Shapes


class Punctuation(NamedTuple):
    comma: str
    colon: str
    open_array: str
    close_array: str
    open_object: str
    close_object: str


class ValueWriter(Protocol):
    grammar: LarkBuilder
    marks: Punctuation

    def key(self, name: str) -> str: ...

    def keys(self, node: Node) -> str: ...

    def value(self, node: Node) -> str: ...

    def shapes(self, node: Node) -> Shapes: ...

    def has_scalar(self, node: Node) -> bool: ...
