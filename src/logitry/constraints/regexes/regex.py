"""Regular expressions, read by Python's own parser and written out for llguidance, whose dialect differs."""

import contextlib
import re
from collections.abc import Iterator
from re import _parser  # type: ignore[attr-defined]
from typing import Any

from logitry.constraints.regexes import characters, lookaround
from logitry.constraints.regexes.characters import Characters
from logitry.constraints.regexes.elimination import pattern_between
from logitry.constraints.regexes.nfa import Budget, TooLarge
from logitry.constraints.regexes.patterns import (
    ANY,
    ANYTHING,
    Define,
    Definitions,
    Either,
    Look,
    Part,
    Pattern,
    Repeat,
    Spelling,
    Step,
    Terminal,
    defined,
    walk,
    written,
    written_set,
)
from logitry.contract import limits
from logitry.contract.errors import InvalidRequest

_NAME = "guided_regex"
_UNSUPPORTED = {
    "GROUPREF": "a backreference",
    "GROUPREF_EXISTS": "a conditional group",
    "ATOMIC_GROUP": "an atomic group",
    "POSSESSIVE_REPEAT": "a possessive repeat",
}
_POSIX_CLASS = re.compile(r"\[\^?\[:[a-z]+:\]")
_LOOKAROUND_BUDGET = 1_000_000  # about 2 s

_START = Look((ANY,), ahead=False, wanted=False)
_END = Look((ANY,), ahead=True, wanted=False)
_LINE_BREAK = Step((ord("\n"), ord("\n") + 1))
_IN_LINE = Step(characters.without(characters.ALL, _LINE_BREAK.characters))
_LINE_START = Look((_IN_LINE,), ahead=False, wanted=False)
_LINE_END = Look((_IN_LINE,), ahead=True, wanted=False)
_END_OR_LAST_BREAK = Look((Repeat((_LINE_BREAK,), 0, 1), _END), ahead=True, wanted=True)


def parse(regex: str) -> Pattern:
    """The texts that pass `re.fullmatch`."""
    return _to_end(_from_start(_Reader(schema=False).read(regex, wanted=True), ()), ())


def terminal(pattern: Pattern, spell: Spelling = written_set, define: Define | None = None) -> str:
    """The right side of a Lark terminal. With `define`, far more lookarounds fit within the limits."""
    if define and _directions(pattern):
        with contextlib.suppress(TooLarge):  # a small automaton's masks are much quicker than an intersection's
            return _through_automaton(pattern, spell, define, Budget(_LOOKAROUND_BUDGET // 3))
    try:
        return _terminal(pattern, spell, define, Budget(_LOOKAROUND_BUDGET))
    except TooLarge:
        raise InvalidRequest(f"{_NAME} is too complex: its lookarounds have too many combinations", _NAME) from None


def lark(pattern: Pattern) -> str:
    definitions = Definitions()
    return f"start: {definitions.terminal(terminal(pattern, define=definitions.terminal))}\n{definitions}"


def searched(regex: str, spell: Spelling, negated: bool = False, define: Define | None = None) -> str:
    """A terminal for the texts in which a schema's pattern surely finds a match, or if negated surely finds none."""
    pattern = _Reader(schema=True).read(regex, wanted=not negated)
    found = terminal(_to_end(_from_start(pattern, (ANYTHING,)), (ANYTHING,)), spell, define)
    return f"({terminal((ANYTHING,), spell)} & ~{found})" if negated else found


def _from_start(pattern: Pattern, padding: Pattern) -> Pattern:
    """Begin where the text does: drop a leading anchor, or else put the padding first."""
    for place, part in enumerate(pattern):
        if part == _START or (part == _LINE_START and not padding):
            return pattern[:place] + _from_start(pattern[place + 1 :], ())
        if place == 0 and isinstance(part, Either) and _directions((part,)):
            return (Either(tuple(_from_start(branch, padding) for branch in part.branches)), *pattern[1:])
        if not isinstance(part, Look):
            break
    return padding + pattern


def _to_end(pattern: Pattern, padding: Pattern) -> Pattern:
    """End where the text does: drop a trailing anchor, or else put the padding last."""
    for place, part in reversed(list(enumerate(pattern))):
        if part == _END or (part in (_END_OR_LAST_BREAK, _LINE_END) and not padding):
            return _to_end(pattern[:place], ()) + pattern[place + 1 :]
        if place == len(pattern) - 1 and part == _END_OR_LAST_BREAK:
            return pattern[:-1] + _END_OR_LAST_BREAK.body[:1]
        if place == len(pattern) - 1 and isinstance(part, Either) and _directions((part,)):
            return (*pattern[:-1], Either(tuple(_to_end(branch, padding) for branch in part.branches)))
        if not isinstance(part, Look):
            break
    return pattern + padding


def _directions(pattern: Pattern) -> set[bool]:
    """`ahead` of each of its looks."""
    return {part.ahead for part in walk(pattern) if isinstance(part, Look)}


def _terminal(pattern: Pattern, spell: Spelling, define: Define | None, budget: Budget) -> str:
    """A look that sees the whole of one side becomes an intersection. The others need an automaton."""

    def inner(pattern: Pattern) -> str:
        return _terminal(pattern, spell, define, budget)

    def both(pattern: Pattern, look: Look, padded: Pattern) -> str:
        return f"({inner(pattern)} & {'' if look.wanted else '~'}{inner(padded)})"

    budget.spend(len(pattern))
    looking = [place for place, part in enumerate(pattern) if _directions((part,))]
    if not looking:
        return f"/(?:{written(pattern, spell)})/"
    first, last, directions = pattern[looking[0]], pattern[looking[-1]], _directions(pattern)
    if len(pattern) == 1 and isinstance(first, Either):
        return f"({' | '.join(map(inner, first.branches))})"
    if first is pattern[0] and isinstance(first, Look) and first.ahead:
        return both(_from_start(pattern[1:], ()), first, _to_end(_from_start(first.body, ()), (ANYTHING,)))
    if last is pattern[-1] and isinstance(last, Look) and not last.ahead:
        return both(pattern[:-1], last, _to_end(_from_start(last.body, (ANYTHING,)), ()))
    if directions == {True} and looking[0] > 0:
        return f"({inner(pattern[: looking[0]])} {inner(pattern[looking[0] :])})"
    if directions == {False} and looking[-1] < len(pattern) - 1:
        return f"({inner(pattern[: looking[-1] + 1])} {inner(pattern[looking[-1] + 1 :])})"
    return _through_automaton(pattern, spell, define, budget)


def _through_automaton(pattern: Pattern, spell: Spelling, define: Define | None, budget: Budget) -> str:
    def shortened(plain: Pattern) -> Pattern:
        return (Terminal(defined(plain, spell, define)),) if define else plain

    plain = pattern_between(*lookaround.automaton(pattern, budget), lookaround.END, shortened)
    return defined(plain, spell, define) if define else _terminal(plain, spell, define, budget)


class _Reader:
    """Where a shorthand has two readings, takes the narrow one if a match is wanted, and the wide one if not."""

    def __init__(self, schema: bool) -> None:
        self._schema = schema
        self._bounds = 0  # a few characters, such as \W, can stand for a thousand

    def read(self, regex: str, wanted: bool) -> Pattern:
        if len(regex) > limits.MAX_REGEX_LENGTH:
            raise InvalidRequest(f"{_NAME} is longer than the limit of {limits.MAX_REGEX_LENGTH} characters", _NAME)
        if posix := _POSIX_CLASS.search(regex):  # Python would read it as a set of those few letters
            raise InvalidRequest(f"{_NAME} has the POSIX class {posix[0][:20]}], which is not supported", _NAME)
        try:
            tree = _parser.parse(regex)
            return tuple(self._parts(tree, tree.state.flags, wanted))
        except InvalidRequest:
            raise
        except (re.error, OverflowError, RecursionError, ValueError) as error:
            raise InvalidRequest(f"{_NAME} is invalid: {error}", _NAME) from None

    def _parts(self, tree: Any, flags: int, wanted: bool) -> Iterator[Part]:
        for code, argument in tree:
            operation = code.name
            if operation in _UNSUPPORTED:
                raise InvalidRequest(f"{_NAME} has {_UNSUPPORTED[operation]}, which is not supported", _NAME)
            if operation == "BRANCH":
                yield Either(tuple(tuple(self._parts(branch, flags, wanted)) for branch in argument[1]))
            elif operation == "SUBPATTERN":
                _, added, removed, body = argument
                removed |= re.ASCII if added & re.UNICODE else 0
                yield from self._parts(body, (flags | added) & ~removed, wanted)
            elif operation in ("MAX_REPEAT", "MIN_REPEAT"):
                least, most, body = argument
                parts = tuple(self._parts(body, flags, wanted))
                yield Repeat(parts, least, None if most == _parser.MAXREPEAT else most)
            elif operation in ("ASSERT", "ASSERT_NOT"):
                (direction, body), positive = argument, operation == "ASSERT"
                yield Look(tuple(self._parts(body, flags, wanted == positive)), direction > 0, positive)
            elif operation == "AT":
                yield self._anchor(argument.name, flags, wanted)
            elif operation == "FAILURE":
                yield Step(())
            else:
                yield self._step(operation, argument, flags, wanted)

    def _anchor(self, name: str, flags: int, wanted: bool) -> Part:
        if name.endswith("BOUNDARY"):
            word = (Step(characters.shorthand("w", bool(flags & re.ASCII))),)
            sides = [(True, False), (False, True)] if name == "AT_BOUNDARY" else [(True, True), (False, False)]
            return Either(tuple((Look(word, False, before), Look(word, True, after)) for before, after in sides))
        ahead = name.startswith("AT_END")
        if name.endswith("STRING"):
            return _END if ahead else _START
        if flags & re.MULTILINE:
            return _LINE_END if ahead else _LINE_START
        # Only Python's $ matches before a last line break.
        return _START if not ahead else _END if self._schema and wanted else _END_OR_LAST_BREAK

    def _step(self, operation: str, argument: Any, flags: int, wanted: bool) -> Step:
        items: list[tuple[str, Any]]
        if operation == "ANY":
            items, negated = [] if flags & re.DOTALL else [("LITERAL", ord("\n"))], True
        elif operation == "IN":
            items = [(kind.name, value) for kind, value in argument]
            negated = items[0][0] == "NEGATE"
        else:
            items, negated = [("LITERAL", argument)], operation == "NOT_LITERAL"
        spans = [
            (value, value) if kind == "LITERAL" else value for kind, value in items if kind in ("LITERAL", "RANGE")
        ]
        listed = characters.union((start, last + 1) for start, last in spans)
        if flags & re.IGNORECASE:
            listed = characters.in_any_case(listed, bool(flags & re.ASCII))
        letters = {_LETTERS[value.name] for kind, value in items if kind == "CATEGORY"}

        def reading(ascii_only: bool) -> Characters:
            named = characters.union([listed, *(characters.shorthand(letter, ascii_only) for letter in letters)])
            return characters.without(characters.ALL, named if negated else characters.complement(named))

        # Few who write \d want digits in every script. Narrowing it is safe only where nothing is negated.
        members = reading(bool(flags & re.ASCII) or (wanted and not negated and not any(map(str.isupper, letters))))
        if self._schema and letters:  # JSON Schema reads them as ASCII, and Python's validators do not
            members = (characters.common if wanted else characters.union)([members, reading(True)])
        self._bounds += len(members)
        if self._bounds > 4 * limits.MAX_REGEX_LENGTH:
            raise InvalidRequest(f"{_NAME} is too complex: it has too many large character classes", _NAME)
        return Step(members)


_LETTERS = {
    f"CATEGORY_{prefix}{name}": letter
    for name in ("DIGIT", "WORD", "SPACE")
    for prefix, letter in (("", name[0].lower()), ("NOT_", name[0]))
}
