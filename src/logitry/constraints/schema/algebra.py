"""Union, intersection and difference of sets of JSON values."""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from fractions import Fraction
from typing import Any, TypeGuard

from logitry.constraints.schema.shapes import (
    ANY,
    EVERYTHING,
    NOTHING,
    Array,
    Bound,
    Constants,
    Count,
    Node,
    Number,
    Object,
    Shape,
    Shapes,
    String,
    catalog_with_others,
    doubted,
    exact,
    spelling,
    within,
)

# Each condition can double the shapes, and in a recursive schema negations can nest without end.
_MOST_SHAPES = 128
_MOST_NEGATIONS = 4


def all_of(*nodes: Node) -> Node:
    """The same factors give the same node, so the product of two recursive schemas is finite."""
    factors = dict.fromkeys(factor for node in nodes for factor in node.factors if factor is not ANY)
    if len(factors) < 2:
        return next(iter(factors), ANY)
    if NOTHING in factors or any(factor.complement in factors for factor in factors):
        return NOTHING
    key = tuple(factors)
    if key not in key[0].products:
        product = key[0].products[key] = Node(
            lambda: intersection(all_of(*key[:-1]).shapes, key[-1].shapes), max(factor.negations for factor in key)
        )
        product.factors = key
    return key[0].products[key]


def complement(node: Node) -> Node:
    if node.complement is None:
        if node.negations >= _MOST_NEGATIONS:
            node.complement = Node(lambda: doubted(EVERYTHING, "not or oneOf, deeply nested"), node.negations)
        else:
            node.complement = Node(lambda: difference(EVERYTHING, node.shapes), node.negations + 1)
            node.complement.complement = node
    return node.complement


def value_at(shape: Object, name: str) -> Node:
    if name in shape.members or not shape.rules:
        return shape.members.get(name, ANY)
    return all_of(*(rule.value for rule in shape.rules if rule.keys is ANY or rule.keys.admits(name)))


def union(shapes: Iterable[Shape]) -> Shapes:
    constants: dict[str | None, list[str]] = {}
    others: dict[Shape, None] = {}
    for shape in shapes:
        if isinstance(shape, Constants):
            constants.setdefault(shape.doubt, []).extend(shape.spellings)
        else:
            others[shape] = None
    merged = (Constants(tuple(dict.fromkeys(texts)), doubt=doubt) for doubt, texts in constants.items() if texts)
    return (*merged, *others)


def intersection(these: Shapes, those: Shapes) -> Shapes:
    common = filter(None, itertools.starmap(_common, itertools.product(these, those)))
    least_demanding_first = sorted(common, key=lambda shape: len(shape.required) if isinstance(shape, Object) else 0)
    return _limited([least_demanding_first], max(len(these), len(those)))


def difference(these: Shapes, those: Iterable[Shape]) -> Shapes:
    for other in those:
        if not all(_differ_plainly(shape, other) for shape in these):
            these = _limited([list(_without(shape, other)) for shape in these], len(these))
    return these


def exactly_one(these: Shapes, branches: list[Shapes]) -> Shapes:
    """Those of the values that are in one branch and no other."""
    listed = [{text for each in branch if _is_listing(each) for text in each.spellings} for branch in branches]
    listings = Counter(text for texts in listed for text in texts)
    unlisted = [(place, each) for place, branch in enumerate(branches) for each in branch if not _is_listing(each)]
    groups = []
    for place, branch in enumerate(branches):
        own = intersection(these, branch)
        # A thousand branches of one constant each need not all be compared.
        is_endless = any(isinstance(shape, String | Number) for shape in own)
        texts = listings if is_endless else [text for each in own if _is_listing(each) for text in each.spellings]
        taken = Constants(tuple(text for text in texts if listings[text] > (text in listed[place])))
        groups.append(list(difference(own, [taken, *(shape for owner, shape in unlisted if owner != place)])))
    return _limited(groups, len(these) + sum(map(len, branches)))


def _is_listing(shape: Shape) -> TypeGuard[Constants]:
    return isinstance(shape, Constants) and not shape.doubt


def _limited(groups: list[list[Shape]], allowance: int) -> Shapes:
    """Their union or, if that is too large, the first of each group. The allowance is what the author listed."""
    found, most = union(itertools.chain(*groups)), max(_MOST_SHAPES, allowance)
    if len(found) <= most:
        return found
    in_turn = union(shape for turn in itertools.zip_longest(*groups) for shape in turn if shape and not shape.doubt)
    kinds = set(map(type, found))
    others = doubted((shape for shape in EVERYTHING if type(shape) in kinds), "too many conditions")
    return in_turn[: most - len(others)] + others


def _differ_plainly(this: Shape, that: Shape) -> bool:
    """A quick test, for the branches of a tagged union."""
    if isinstance(this, Object) and isinstance(that, Object):
        return any(name in that.tags and texts.isdisjoint(that.tags[name]) for name, texts in this.tags.items())
    return type(this) is not type(that) and not isinstance(this, Constants) and not isinstance(that, Constants)


def _common(this: Shape, that: Shape) -> Shape | None:
    doubt = this.doubt or that.doubt
    if isinstance(that, Constants) and not (isinstance(this, Constants) and len(this.values) <= len(that.values)):
        this, that = that, this
    if isinstance(this, Constants):
        shape = _filtered(this, that.admits)
    else:
        shape = _COMMON[type(this)](this, that) if type(this) is type(that) else None
    return replace(shape, doubt=doubt) if shape and doubt else shape


def _filtered(constants: Constants, keep: Callable[[Any], bool]) -> Shape | None:
    kept = tuple(itertools.compress(constants.spellings, map(keep, constants.values)))
    return Constants(kept) if kept else None


def _sizes(this: String | Array | Object, that: String | Array | Object) -> tuple[int, int | None]:
    return max(this.least, that.least), min((m for m in (this.most, that.most) if m is not None), default=None)


def _common_string(this: String, that: String) -> String | None:
    least, most = _sizes(this, that)
    matching, avoiding = this.matching | that.matching, this.avoiding | that.avoiding
    if matching & avoiding or not within(least, 0, most):
        return None
    return String(least, most, matching, avoiding, this.excluded | that.excluded, this.catalogs | that.catalogs)


def _common_number(this: Number, that: Number) -> Number | None:
    low = max(filter(None, (this.low, that.low)), default=None)
    high = min(filter(None, (this.high, that.high)), key=lambda b: (b.value, not b.exclusive), default=None)
    if low and high and (low.value > high.value or (low.value == high.value and (low.exclusive or high.exclusive))):
        return None
    step = this.step or that.step
    if this.step and that.step:
        step = Fraction(
            math.lcm(this.step.numerator, that.step.numerator), math.gcd(this.step.denominator, that.step.denominator)
        )
    avoided = this.avoided_steps | that.avoided_steps
    if step and not all(step % other for other in avoided):
        return None
    return Number(low, high, step, avoided, this.spelled | that.spelled)


def _common_array(this: Array, that: Array) -> Array | None:
    least, most = _sizes(this, that)
    width = max(len(this.prefix), len(that.prefix))
    *prefix, rest = items = [all_of(this.item(place), that.item(place)) for place in range(width + 1)]
    counts = tuple(dict.fromkeys(this.counts + that.counts))
    needed = [all_of(rest, count.node) for count in counts if count.least and count.start >= width]
    if not within(least, 0, most) or any(node.is_empty for node in items[:least] + needed):
        return None
    evaluated = max(this.evaluated, that.evaluated)
    return Array(tuple(prefix), rest, least, most, this.unique or that.unique, counts, evaluated)


def _common_object(this: Object, that: Object) -> Object | None:
    def value(name: str) -> Node:
        ours, theirs = value_at(this, name), value_at(that, name)
        return ours if theirs is ANY else all_of(ours, theirs)

    least, most = _sizes(this, that)
    names, required = this.members | that.members, this.required | that.required
    if not within(max(least, len(required)), 0, most) or any(value(n).is_empty for n in names if n in required):
        return None
    return Object(
        tuple((name, value(name)) for name in names),
        tuple(dict.fromkeys(this.rules + that.rules)),
        required,
        least,
        most,
        that.declared if this.declared is None else tuple(dict.fromkeys(this.declared + (that.declared or ()))),
        tuple(dict.fromkeys(this.evaluated + that.evaluated)),
        required - (this.required - this.invented) - (that.required - that.invented),
    )


_COMMON: dict[type, Callable[[Any, Any], Shape | None]] = {
    String: _common_string,
    Number: _common_number,
    Array: _common_array,
    Object: _common_object,
}


def _without(shape: Shape, other: Shape) -> Iterator[Shape]:
    if shape.doubt or (common := _common(shape, other)) is None:
        yield shape
        return
    if other.doubt:
        yield common
    if isinstance(shape, Constants):
        yield from filter(None, [_filtered(shape, lambda value: not other.admits(value))])
        return
    # Each piece breaks one of the other's conditions. It keeps those before, where that is simple, to overlap less.
    rest: Shape | None = shape
    for broken, kept in _breaches(common if isinstance(common, Constants) else other, shape):
        if rest and (piece := _common(rest, broken)):
            yield piece
            rest = _common(rest, kept) if kept else rest


Breaches = Iterator[tuple[Shape, Shape | None]]


@functools.singledispatch
def _breaches(other: Shape, shape: Any) -> Breaches:
    """The ways in which a value of `shape` can fail to be in `other`, each with its opposite if that is a shape."""
    raise NotImplementedError


@_breaches.register
def _(other: Constants, shape: String | Number) -> Breaches:
    if isinstance(shape, String):
        yield String(excluded=frozenset(other.values)), None
        return
    bounds = [None, *(Bound(point, exclusive=True) for point in sorted(map(exact, other.values))), None]
    yield from ((Number(low, high), None) for low, high in itertools.pairwise(bounds))


def _size_breaches(other: String | Array | Object) -> Breaches:
    if other.least:
        yield type(other)(most=other.least - 1), None
    if other.most is not None:
        yield type(other)(least=other.most + 1), None


@_breaches.register
def _(other: String, shape: String) -> Breaches:
    if other.catalogs - shape.catalogs:
        raise catalog_with_others()
    yield from _size_breaches(other)
    yield from ((String(avoiding=frozenset([pattern])), None) for pattern in sorted(other.matching))
    yield from ((String(matching=frozenset([pattern])), None) for pattern in sorted(other.avoiding))
    yield Constants(tuple(map(spelling, sorted(other.excluded)))), None


@_breaches.register
def _(other: Number, shape: Number) -> Breaches:
    if other.low:
        yield Number(high=Bound(other.low.value, not other.low.exclusive)), None
    if other.high:
        yield Number(low=Bound(other.high.value, not other.high.exclusive)), None
    if other.step:
        yield Number(avoided_steps=frozenset([other.step])), None
    yield from ((Number(step=step), None) for step in sorted(other.avoided_steps))


@_breaches.register
def _(other: Array, shape: Array) -> Breaches:
    yield from _size_breaches(other)
    for place, item in enumerate(other.prefix):
        yield Array((*[ANY] * place, complement(item)), least=place + 1), None
    if other.rest is not ANY:
        yield Array(counts=(Count(complement(other.rest), 1, start=len(other.prefix)),)), None
    for count in other.counts:
        if count.least:
            yield Array(counts=(count._replace(least=0, most=count.least - 1),)), None
        if count.most is not None:
            yield Array(counts=(count._replace(least=count.most + 1, most=None),)), None
    if other.unique and not shape.unique:
        yield Array(least=2, doubt="uniqueItems under not or oneOf"), None


@_breaches.register
def _(other: Object, shape: Object) -> Breaches:
    yield from _size_breaches(other)
    for name in other.members:
        if name in other.required:
            yield Object(((name, NOTHING),)), _having(name, ANY)
    for name in other.members | shape.members:
        if (value := value_at(other, name)) is not ANY:
            yield _having(name, complement(value)), Object(((name, value),))
    others = all_of(*(rule.value for rule in shape.rules if rule.keys is ANY))
    if any(rule not in shape.rules and not all_of(others, complement(rule.value)).is_empty for rule in other.rules):
        yield Object(least=1, doubt="a rule for unlisted keys under not or oneOf"), None


def _having(name: str, value: Node) -> Object:
    return Object(((name, value),), required=frozenset([name]), invented=frozenset([name]))
