"""Sets of characters, as sorted bounds: (a, b, c, d) holds the code points in range(a, b) and range(c, d)."""

import itertools
import re
from bisect import bisect, bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from logitry.resources.tenant_cache import tenant_cache

Characters = tuple[int, ...]

_END = 0x110000
_CASED_END = 0x20000  # no later plane has letters with cases
SURROGATES = (0xD800, 0xE000)
ALL = (0, *SURROGATES, _END)  # that UTF-8 can hold


def ranges(characters: Characters) -> Iterator[tuple[int, int]]:
    return zip(characters[::2], characters[1::2], strict=True)


def union(sets: Iterable[Characters]) -> Characters:
    bounds: list[int] = []
    for start, stop in sorted(pair for characters in sets for pair in ranges(characters)):
        if bounds and start <= bounds[-1]:
            bounds[-1] = max(bounds[-1], stop)
        else:
            bounds += start, stop
    return tuple(bounds)


def complement(characters: Characters) -> Characters:
    return tuple(sorted({0, _END}.symmetric_difference(characters)))


def common(sets: Iterable[Characters]) -> Characters:
    return complement(union(map(complement, sets)))


def without(characters: Characters, excluded: Characters) -> Characters:
    return complement(union([complement(characters), excluded]))


def holds(characters: Characters, point: int) -> bool:
    return bisect(characters, point) % 2 == 1


@tenant_cache(256)
def partition(sets: frozenset[Characters]) -> list[tuple[Characters, list[Characters]]]:
    """The largest pieces that no set divides, each with the sets that hold it."""
    listed = sorted(sets)
    crossed: dict[int, set[int]] = defaultdict(set)
    for number, characters in enumerate(listed):
        for bound in characters:
            crossed[bound].add(number)
    pieces: dict[frozenset[int], list[int]] = defaultdict(list)
    owners: frozenset[int] = frozenset()
    for start, stop in itertools.pairwise(sorted(crossed)):
        if owners := owners ^ crossed[start]:
            pieces[owners] += start, stop
    return [(tuple(bounds), [listed[number] for number in owners]) for owners, bounds in pieces.items()]


@tenant_cache(64)
def shorthand(letter: str, ascii_only: bool) -> Characters:
    """What `re` means by \\d, \\w, \\s and their capitals."""
    if letter.isupper():
        return complement(shorthand(letter.lower(), ascii_only))
    everything = np.arange(128 if ascii_only else _END, dtype="<u4").tobytes().decode("utf-32-le", "surrogatepass")
    runs = re.finditer(rf"\{letter}+", everything, re.ASCII if ascii_only else 0)
    return tuple(bound for run in runs for bound in run.span())


def in_any_case(characters: Characters, ascii_only: bool) -> Characters:
    cased, forms = _cases(128 if ascii_only else _CASED_END)
    places = (range(bisect_left(cased, start), bisect_left(cased, stop)) for start, stop in ranges(characters))
    return union([characters, *((form, form + 1) for span in places for place in span for form in forms[place])])


@tenant_cache(64)
def _cases(end: int) -> tuple[list[int], list[list[int]]]:
    """The letters with several cases, and each one's forms."""
    families: dict[str, list[int]] = {}
    for point in range(end):
        families.setdefault(chr(point).lower()[0].upper(), []).append(point)
    forms = {point: family for family in families.values() if len(family) > 1 for point in family}
    return sorted(forms), [forms[point] for point in sorted(forms)]
