"""What a schema means: a set of JSON values, as a union of shapes that each have one type and no alternatives."""

import json
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Any, NamedTuple

from logitry.contract.errors import InvalidRequest

EXACT_INTEGERS = 2**53  # a double holds every integer up to here


def unenforceable(why: str) -> InvalidRequest:
    return InvalidRequest(f"guided_json has a JSON schema that cannot be enforced: {why}", "guided_json")


def catalog_with_others() -> InvalidRequest:
    others = "a length, a pattern, a format, enum, not, another catalog, or oneOf or uniqueItems with other values"
    return unenforceable(f"x-catalog must be the only condition on its string, and cannot go with {others}")


class Cycle(Exception):
    """A node's shapes were asked for while they were being found."""


class Node:
    """A set of values whose shapes are found when first needed, since a schema may be recursive."""

    def __init__(self, find: Callable[[], "Shapes"], negations: int = 0) -> None:
        self._find = find
        self._shapes: Shapes | None = None
        self._finding = False
        self.negations = negations  # how deeply they nest in this node
        self.factors: tuple[Node, ...] = (self,)  # the nodes of which this is the intersection
        self.products: dict[tuple[Node, ...], Node] = {}  # the intersections whose first factor this is
        self.complement: Node | None = None

    @classmethod
    def of(cls, *shapes: "Shape") -> "Node":
        return cls(lambda: shapes)

    @property
    def shapes(self) -> "Shapes":
        if self._shapes is None:
            if self._finding:
                raise Cycle(self)
            self._finding = True
            try:
                self._shapes = self._find()
            except Cycle as cycle:
                if cycle.args[0] is not self:
                    raise
                # Defined by itself, with no key or item between. A validator would never return from that branch.
                self._shapes = doubted(EVERYTHING, "a $ref to itself")
                self._shapes = self._find()
            finally:
                self._finding = False
        return self._shapes

    @property
    def known_shapes(self) -> "Shapes":
        """Or every shape, if this node's depend on some that are still being found."""
        try:
            return self.shapes
        except Cycle:
            return EVERYTHING

    @property
    def is_empty(self) -> bool:
        """True only where that is certain."""
        return not self.known_shapes

    def admits(self, scalar: Any) -> bool:
        return any(shape.admits(scalar) for shape in self.shapes)


ANY = Node(lambda: EVERYTHING)
NOTHING = Node(tuple)
ANY.complement, NOTHING.complement = NOTHING, ANY


@dataclass(frozen=True, kw_only=True)
class Shape:
    # A shape in doubt may hold invalid values too, because of the keyword named here. It is never written, yet it
    # counts where a value must fail a schema. So the same shapes are safe both as they are and negated.
    doubt: str | None = None

    def admits(self, scalar: Any) -> bool:
        return False


@dataclass(frozen=True)
class Constants(Shape):
    """Nulls, booleans, numbers and strings, each by its `spelling`."""

    spellings: tuple[str, ...]

    @cached_property
    def _members(self) -> frozenset[str]:
        return frozenset(self.spellings)

    @cached_property
    def values(self) -> list[Any]:
        return json.loads(f"[{','.join(self.spellings)}]")

    def admits(self, scalar: Any) -> bool:
        return spelling(scalar) in self._members


@dataclass(frozen=True)
class String(Shape):
    least: int = 0
    most: int | None = None
    matching: frozenset[str] = frozenset()  # patterns, in Python's syntax
    avoiding: frozenset[str] = frozenset()
    excluded: frozenset[str] = frozenset()
    catalogs: frozenset[str] = frozenset()  # by name. Their items can change, so nothing here may depend on them

    def admits(self, scalar: Any) -> bool:
        if self.catalogs and isinstance(scalar, str):
            raise catalog_with_others()
        return (
            isinstance(scalar, str)
            and within(len(scalar), self.least, self.most)
            and scalar not in self.excluded
            and all(re.search(pattern, scalar) for pattern in self.matching)
            and not any(re.search(pattern, scalar) for pattern in self.avoiding)
        )


class Bound(NamedTuple):
    value: Fraction
    exclusive: bool = False


@dataclass(frozen=True)
class Number(Shape):
    low: Bound | None = None
    high: Bound | None = None
    step: Fraction | None = None  # what it is a multiple of: 1 for an integer
    avoided_steps: frozenset[Fraction] = frozenset()
    spelled: frozenset[str] = frozenset()  # regexes that its text must match

    def admits(self, scalar: Any) -> bool:
        if type(scalar) not in (int, float):
            return False
        value = exact(scalar)
        return (
            (self.low is None or value > self.low.value or self.low == (value, False))
            and (self.high is None or value < self.high.value or self.high == (value, False))
            and (self.step is None or value % self.step == 0)
            and all(value % step for step in self.avoided_steps)
            and all(re.fullmatch(regex, spelling(scalar)) for regex in self.spelled)
        )


class Count(NamedTuple):
    """How many of an array's items, from place `start` on, are in `node`."""

    node: Node
    least: int
    most: int | None = None
    start: int = 0


@dataclass(frozen=True)
class Array(Shape):
    prefix: tuple[Node, ...] = ()
    rest: Node = ANY
    least: int = 0
    most: int | None = None
    unique: bool = False
    counts: tuple[Count, ...] = ()
    evaluated: float = 0  # how many items some keyword has spoken of

    def item(self, place: int) -> Node:
        return self.prefix[place] if place < len(self.prefix) else self.rest


class Rule(NamedTuple):
    """A key that is in `keys` has a value that is in `value`."""

    keys: Node
    value: Node


@dataclass(frozen=True)
class Object(Shape):
    listed: tuple[tuple[str, Node], ...] = ()
    rules: tuple[Rule, ...] = ()  # for the keys that are not listed
    required: frozenset[str] = frozenset()  # all of them listed
    least: int = 0
    most: int | None = None
    # These say what the schema spoke of, and change no value's validity.
    declared: tuple[str, ...] | None = None  # the names under `properties`, in order
    evaluated: tuple[Node, ...] = ()  # the keys under `patternProperties` and `additionalProperties`
    invented: frozenset[str] = frozenset()  # the keys that are required only so as to fail another schema

    @cached_property
    def members(self) -> dict[str, Node]:
        return dict(self.listed)

    @cached_property
    def tags(self) -> dict[str, frozenset[str]]:
        """The required keys whose values are constants, with their spellings."""
        tags = {}
        for name, value in self.listed:
            match value.known_shapes if name in self.required else ():
                case (Constants(spellings),):
                    tags[name] = frozenset(spellings)
        return tags


Shapes = tuple[Shape, ...]
NULL, BOOLEAN = Constants(("null",)), Constants(("true", "false"))
EVERYTHING: Shapes = (Constants(NULL.spellings + BOOLEAN.spellings), Number(), String(), Array(), Object())


def doubted(shapes: Iterable[Shape], keyword: str) -> Shapes:
    return tuple(shape if shape.doubt else replace(shape, doubt=keyword) for shape in shapes)


def spelling(scalar: Any) -> str:
    """One text for each value, so that 1.0 and 1 are the same and true is not."""
    is_whole = isinstance(scalar, float) and scalar.is_integer()
    return json.dumps(int(scalar) if is_whole else scalar, ensure_ascii=False)


def exact(number: float) -> Fraction:
    """The number as its author wrote it: 0.1 is a tenth."""
    return Fraction(repr(number) if abs(number) < EXACT_INTEGERS else number)


def within(count: int, least: int, most: int | None) -> bool:
    return least <= count and (most is None or count <= most)


def constant(value: Any) -> Shape:
    if isinstance(value, list):
        return Array(tuple(Node.of(constant(item)) for item in value), NOTHING, len(value), len(value))
    if isinstance(value, dict):
        listed = tuple((name, Node.of(constant(item))) for name, item in value.items())
        return Object(listed, (Rule(ANY, NOTHING),), frozenset(value), declared=tuple(value))
    return Constants((spelling(value),))
