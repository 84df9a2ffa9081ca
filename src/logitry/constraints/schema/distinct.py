"""Classes of values that share none, for items and keys that must all differ.

A grammar can remember 64 bits and no more. So it takes at most one value of each class, which is exact where each
class is a single value.
"""

import itertools
import string
from collections.abc import Callable

from logitry.constraints.schema import numbers
from logitry.constraints.schema.algebra import all_of, union, value_at
from logitry.constraints.schema.shapes import (
    NOTHING,
    Array,
    Constants,
    Node,
    Number,
    Object,
    Shape,
    Shapes,
    String,
    constant,
)

MOST_CLASSES = 64
_ENOUGH = 10  # classes, to look no deeper for more
_MOST_KEYS = 300  # in all classes together: the parser follows each until it can tell them apart

_INITIALS = string.ascii_letters + string.digits
_BY_INITIAL: list[Shape] = [
    *(String(matching=frozenset([f"^{initial}"])) for initial in _INITIALS),
    String(matching=frozenset([rf"^(?:[^{_INITIALS}]|\Z)"])),
]
# One spelling for each number, and few enough digits that no two become the same double.
_CANONICAL = r"0|-?[1-9][0-9]{0,14}|-?(?:0|[1-9][0-9]{0,8})\.[0-9]{0,5}[1-9]"
_BY_ENDING: list[Shape] = [
    Number(spelled=frozenset([_CANONICAL, rf".*[{tens}{tens + 5}]\.?{units}" + f"|-?{units}" * (tens == 0)]))
    for tens in range(5)
    for units in range(10)
]
_BY_BEGINNING: list[Shape] = [
    Number(spelled=frozenset([_CANONICAL, f"-?{first}{rest}"]))
    for rest in (*(f"[0-9.]{{{length}}}" for length in range(5)), "[0-9.]{5,}")
    for first in range(10)
]

Classes = list[Node]


def partitions(shapes: Shapes, has_value: Callable[[Node], bool]) -> list[Classes]:
    """One or two ways to divide these values. Items that differ by either way are distinct."""
    shapes = union(_listed_if_few(shape) for shape in shapes if not shape.doubt)
    ways = [_BY_ENDING, _BY_BEGINNING] if {*map(type, shapes)} - {Constants} == {Number} else [_BY_ENDING]
    return [_merged(_classes(shapes, way, has_value, depth=0), MOST_CLASSES) for way in ways]


def _classes(shapes: Shapes, by_number: list[Shape], has_value: Callable[[Node], bool], depth: int) -> list[Shape]:
    whole, kinds = Node.of(*shapes), set(map(type, shapes))
    endless = _BY_INITIAL * (String in kinds) + by_number * (Number in kinds)
    values = [value for shape in shapes if isinstance(shape, Constants) for value in shape.values]
    classes = [constant(value) for value in values if not any(shape.admits(value) for shape in endless)]
    classes += [shape for shape in endless if has_value(all_of(whole, Node.of(shape)))]

    def divided(parts: list[Node]) -> list[Shape]:
        inner = union(_listed_if_few(shape) for part in parts for shape in part.shapes if not shape.doubt)
        return _classes(inner, _BY_ENDING, has_value, depth + 1) if depth < 2 and len(classes) < _ENOUGH else []

    if objects := [shape for shape in shapes if isinstance(shape, Object)]:
        classes += _by_member(objects, divided)
    if arrays := [shape for shape in shapes if isinstance(shape, Array)]:
        firsts = _merged(divided([shape.item(0) for shape in arrays]), MOST_CLASSES // 2)
        filled = [Array((first,), least=1) for first in firsts] or [Array(least=1)]
        classes += [*filled, *[Array(most=0)] * any(shape.least == 0 for shape in arrays)]
    return classes


def _by_member(objects: list[Object], divided: Callable[[list[Node]], list[Shape]]) -> list[Shape]:
    """By the value of one key: the first with many values, and a required one if possible."""
    names = list(dict.fromkeys(name for shape in objects for name in shape.members))
    required = [name for name in names if all(name in shape.required for shape in objects)]
    most = min(MOST_CLASSES, max(4, _MOST_KEYS // max(1, sum(len(shape.listed) for shape in objects))))
    best: list[Shape] = [Object()]
    for name in itertools.islice(dict.fromkeys(required + names), 8):
        values = _merged(divided([value_at(shape, name) for shape in objects]), most)
        classes: list[Shape] = [Object(((name, value),), required=frozenset([name])) for value in values]
        classes += [Object(((name, NOTHING),))] * (name not in required)
        best = max(best, classes, key=len) if values else best
        if len(best) >= min(most, _ENOUGH):
            break
    return best


def _listed_if_few(shape: Shape) -> Shape:
    if isinstance(shape, Number) and numbers.count(shape) <= MOST_CLASSES:
        return Constants(numbers.listed(shape))
    return shape


def _merged(classes: list[Shape], most: int) -> Classes:
    return [Node.of(*union(classes[first::most])) for first in range(min(most, len(classes)))]
