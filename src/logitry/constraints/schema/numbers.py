"""Terminals for JSON numbers. A bound holds both for the text and for the double that a parser makes of it."""

import itertools
import json
import math
import re
import sys
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction

from logitry.constraints.schema.lark import has_text, literal
from logitry.constraints.schema.shapes import EXACT_INTEGERS, Bound, Number, exact, spelling, unenforceable
from logitry.contract.limits import MAX_DIGITS
from logitry.resources.tenant_cache import tenant_cache

_FRACTION = r"(?:\.[0-9]+)?"
_NEVER_WHOLE = r"/-?[0-9]{1,9}\.[0-9]{0,5}[1-9]/"  # 15 digits survive as a double
_LARGEST = 10**30  # a bound further out is brought in to here
_DECIMALS = 30  # and one with more is rounded inwards
_LARGEST_STEP = 100_000  # llguidance has a state for each remainder
_MOST_LISTED = 1000


def definitions(shape: Number) -> Iterator[str]:
    """Each is a terminal's or a %json's, and matches something."""
    if shape.step and shape.step > EXACT_INTEGERS:
        raise unenforceable("multipleOf allows only 0 and numbers beyond 2**53")
    spelled = [f"/{regex}/" for regex in sorted(shape.spelled)]
    if shape.step in (None, 1) and not shape.avoided_steps:
        yield from _intersected(_in_range(shape), spelled, is_known=bool(spelled and _spelled(shape)))
        return
    if shape.step is None and all(step.denominator == 1 for step in shape.avoided_steps):
        yield from _intersected(_in_range(shape), [*spelled, _NEVER_WHOLE])
    if shape.step and not (shape.avoided_steps or spelled) and (multiples := _multiples(shape, shape.step)):
        yield multiples
        return
    if texts := _spelled(shape):
        yield " | ".join(map(literal, texts))


def _spelled(shape: Number) -> tuple[str, ...]:
    """As `listed`, with one listing for all the shapes that differ only in how they are spelled."""
    texts = listed(replace(shape, spelled=frozenset()))
    for regex in map(re.compile, sorted(shape.spelled, key=len)):
        texts = tuple(filter(regex.fullmatch, texts))
    return texts


@tenant_cache(64)
def listed(shape: Number) -> tuple[str, ...]:
    """The spellings of its values, or of those nearest to 0 if there are many."""
    step = shape.step or min([Fraction(1), *(step / 10 for step in shape.avoided_steps if step % 1)])
    low, high = _in_steps(shape, step)
    middle = min(max(0, low), high)
    places = (int(middle) + sign * away for away in range(_MOST_LISTED) for sign in ((1, -1) if away else (1,)))
    multiples = (place * step for place in places if low <= place <= high)
    values = (float(multiple) if multiple % 1 else int(multiple) for multiple in multiples)
    return tuple(map(spelling, itertools.islice(filter(shape.admits, values), _MOST_LISTED)))


def count(shape: Number) -> float:
    """No fewer than it has values."""
    low, high = _in_steps(shape, shape.step) if shape.step else (-math.inf, math.inf)
    return high - low + 1


def _in_steps(shape: Number, step: Fraction) -> tuple[float, float]:
    """The first and the last multiple in range, divided by the step."""

    def first(bound: Bound | None, sign: int) -> float:
        if bound is None:
            return -math.inf
        return sign * bound.value // step + 1 if bound.exclusive else math.ceil(sign * bound.value / step)

    return first(shape.low, 1), -first(shape.high, -1)


def _multiples(shape: Number, step: Fraction) -> str | None:
    low, high = _in_steps(shape, step)
    low, high = max(low, -(EXACT_INTEGERS // step)), min(high, EXACT_INTEGERS // step)
    if step.numerator > _LARGEST_STEP or high - low < 2:
        return None
    kind, number = ("number", float) if step % 1 else ("integer", int)
    schema = {"type": kind, "multipleOf": number(step), "minimum": number(low * step), "maximum": number(high * step)}
    definition = f"%json {json.dumps(schema | {'x-guidance': {'whitespace_flexible': False}})}"
    return definition if has_text(definition) else None


def _intersected(in_range: str | None, others: list[str], is_known: bool = False) -> Iterator[str]:
    """`is_known` says that it matches something, which spares asking llguidance."""
    expression = " & ".join([f"({in_range})", *others])
    if in_range and (is_known or not others or has_text(expression)):
        yield expression


def _in_range(shape: Number) -> str | None:
    whole = shape.step == 1
    if not (shape.low or shape.high):
        if whole:
            return f"/-?{_unsigned(MAX_DIGITS, 0)}/"
        # A larger exponent would be read as infinity.
        small, large = "(?:[eE][+-]?[0-9]{1,2})?", "[eE][+-]?[0-2][0-9]{2}"
        return f"/-?(?:{_unsigned(MAX_DIGITS, MAX_DIGITS)}{small}|{_unsigned(1, MAX_DIGITS)}{large})/"
    low: float | Fraction
    high: float | Fraction
    low, high = _in_steps(shape, Fraction(1)) if whole else (_least(shape.low, 1), -_least(shape.high, -1))
    sides = [("", max(low, 0), high), ('"-" ', max(-high, int(whole)), -low if low < 0 else -1)]
    parts = [f"{sign}({_magnitudes(least, most, whole)})" for sign, least, most in sides if least <= most]
    return " | ".join(parts) or None


def _least(bound: Bound | None, sign: int) -> float | Fraction:
    """The least decimal that is surely past a lower bound, or past the mirror image of an upper one."""
    if bound is None:
        return -math.inf
    largest = Fraction(sys.float_info.max)
    double = float(max(min(sign * bound.value, largest / 2), -largest))
    if bound.exclusive or abs(double) >= EXACT_INTEGERS:
        double = math.nextafter(double, math.inf)
    return Fraction(math.ceil(max(exact(double), sign * bound.value) * 10**_DECIMALS), 10**_DECIMALS)


def _magnitudes(least: float | Fraction, most: float | Fraction, whole: bool) -> str:
    fraction = "" if whole else _FRACTION
    parts = [f"/{'|'.join(_at_least(*_digits(least), fraction))}/"] if least else []
    edges = [_digits(least), _digits(10 * least // 1)]  # with room above a lower bound that is long itself
    if most != math.inf:
        edges.append(_digits(_LARGEST if least < _LARGEST < most else most))
        parts.append(f"/{'|'.join(_at_most(*edges[-1], fraction))}/")
    before, after = (max(MAX_DIGITS, *map(len, sides)) for sides in zip(*edges, strict=True))
    return " & ".join([*parts, f"/{_unsigned(before, 0 if whole else after)}/"])


def _unsigned(before: int, after: int) -> str:
    """With at most so many digits before the point, and after it."""
    return f"(?:0|[1-9][0-9]{{0,{before - 1}}})" + rf"(?:\.[0-9]{{1,{after}}})?" * bool(after)


def _digits(number: float | Fraction) -> tuple[str, str]:
    """Before the point, and after it."""
    whole, decimals = divmod(int(number * 10**_DECIMALS), 10**_DECIMALS)
    return str(whole), f"{decimals:0{_DECIMALS}}".rstrip("0")


def _at_least(whole: str, decimals: str, fraction: str) -> Iterator[str]:
    yield f"[1-9][0-9]{{{len(whole)},}}{fraction}"
    for place, digit in enumerate(whole):
        if digit < "9":
            yield f"{whole[:place]}[{int(digit) + 1}-9][0-9]{{{len(whole) - place - 1}}}{fraction}"
    for place, digit in enumerate(decimals):
        if digit < "9":
            yield rf"{whole}\.{decimals[:place]}[{int(digit) + 1}-9][0-9]*"
    yield rf"{whole}\.{decimals}[0-9]*" if decimals else whole + fraction


def _at_most(whole: str, decimals: str, fraction: str) -> Iterator[str]:
    if len(whole) > 1:
        yield f"(?:0|[1-9][0-9]{{0,{len(whole) - 2}}}){fraction}"
    for place, digit in enumerate(whole):
        if (lowest := int(place == 0 and len(whole) > 1)) < int(digit):
            yield f"{whole[:place]}[{lowest}-{int(digit) - 1}][0-9]{{{len(whole) - place - 1}}}{fraction}"
    yield whole
    for place, digit in enumerate(decimals):
        yield rf"{whole}\.{decimals[:place]}(?:{digit}{f'|[0-{int(digit) - 1}][0-9]*' if digit > '0' else ''})"
    if fraction:
        yield rf"{whole}\.{decimals}0+"
