"""The tree that regular expressions and GBNF rules are read into."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from logitry.constraints.regexes import characters
from logitry.constraints.regexes.characters import Characters
from logitry.resources.tenant_cache import tenant_cache


class Part:
    """One item of a sequence."""


Pattern = tuple[Part, ...]
Spelling = Callable[[Characters], str]  # gives the regex for one character of a set
Define = Callable[[str], str]  # gives the name of a Lark terminal with that right side


@dataclass(frozen=True)
class Step(Part):
    """One character."""

    characters: Characters


@dataclass(frozen=True)
class Either(Part):
    branches: tuple[Pattern, ...]


@dataclass(frozen=True)
class Repeat(Part):
    body: Pattern
    least: int
    most: int | None


@dataclass(frozen=True)
class Look(Part):
    """A lookahead or lookbehind, of which anchors and word boundaries are made too."""

    body: Pattern
    ahead: bool
    wanted: bool


@dataclass(frozen=True)
class Terminal(Part):
    """One that is defined elsewhere in a Lark grammar."""

    name: str


ANY = Step(characters.ALL)
ANYTHING = Repeat((ANY,), 0, None)


class Definitions:
    """The lines of a Lark grammar, each named when it is first seen."""

    def __init__(self) -> None:
        self._names: dict[tuple[str, str], str] = {}

    def terminal(self, right_side: str) -> str:
        return self._names.setdefault(("T", right_side), f"T{len(self._names)}")

    def rule(self, right_side: str) -> str:
        return self._names.setdefault(("g", right_side), f"g{len(self._names)}")

    def __str__(self) -> str:
        return "".join(f"{name}: {right_side}\n" for (_, right_side), name in self._names.items())


def branches_of(pattern: Pattern) -> tuple[Pattern, ...]:
    return pattern[0].branches if len(pattern) == 1 and isinstance(pattern[0], Either) else (pattern,)


def each_inner(part: Part, change: Callable[[Pattern], Pattern]) -> Part:
    """With each of its branches changed, or its body."""
    if isinstance(part, Either):
        return Either(tuple(change(branch) for branch in part.branches))
    return Repeat(change(part.body), part.least, part.most) if isinstance(part, Repeat) else part


def walk(pattern: Pattern) -> Iterator[Part]:
    """Every part, at any depth."""
    pending = list(pattern)
    while pending:
        yield (part := pending.pop())
        if isinstance(part, Either):
            pending += (inner for branch in part.branches for inner in branch)
        elif isinstance(part, Repeat | Look):
            pending += part.body


@tenant_cache(256)
def written_set(members: Characters) -> str:
    if not members:
        return r"[^\x{0}-\x{10ffff}]"
    if len(members) == 2 and members[0] + 1 == members[1]:
        return rf"\x{{{members[0]:x}}}"
    return "[" + "".join(rf"\x{{{start:x}}}-\x{{{stop - 1:x}}}" for start, stop in characters.ranges(members)) + "]"


def written_count(repeat: Repeat) -> str:
    return f"{{{repeat.least},{'' if repeat.most is None else repeat.most}}}"


def defined(pattern: Pattern, spell: Spelling, define: Define) -> str:
    """As a Lark terminal's name. Each group has a name of its own, since llguidance limits nesting within one."""
    pieces = []
    for is_text, parts in itertools.groupby(pattern, lambda part: isinstance(part, Step) and len(part.characters) < 16):
        if is_text:
            pieces.append(define(f"/{written(tuple(parts), spell)}/"))
            continue
        for part in parts:
            if isinstance(part, Step):
                pieces.append(define(f"/{spell(part.characters)}/"))
            elif isinstance(part, Terminal):
                pieces.append(part.name)
            elif isinstance(part, Either):
                pieces.append(define(" | ".join([defined(branch, spell, define) for branch in part.branches])))
            else:
                assert isinstance(part, Repeat)
                pieces.append(defined(part.body, spell, define) + written_count(part))
    return pieces[0] if len(pieces) == 1 and pieces[0].isidentifier() else define(" ".join(pieces) or '""')


def written(pattern: Pattern, spell: Spelling = written_set) -> str:
    """In the syntax of Rust's regex crate, which has no lookaround. Nothing needs escaping between Lark's slashes."""
    pieces = []
    for part in pattern:
        if isinstance(part, Step):
            pieces.append(spell(part.characters))
        elif isinstance(part, Either):
            pieces.append(f"(?:{'|'.join([written(branch, spell) for branch in part.branches])})")
        else:
            assert isinstance(part, Repeat)
            pieces.append(f"(?:{written(part.body, spell)}){written_count(part)}")
    return "".join(pieces)
