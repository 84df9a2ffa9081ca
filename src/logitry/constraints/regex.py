"""Regular expressions, read by Python's own parser and written out for llguidance, whose dialect differs."""

import re
from collections.abc import Iterator
from re import _parser  # type: ignore[attr-defined]
from typing import Any, NamedTuple

from logitry.constraints import characters
from logitry.constraints.characters import Characters
from logitry.contract import limits
from logitry.contract.errors import InvalidRequest

_NAME = "guided_regex"
_UNSUPPORTED = {
    "ASSERT": "a lookahead or lookbehind",
    "ASSERT_NOT": "a lookahead or lookbehind",
    "FAILURE": "a lookahead or lookbehind",
    "GROUPREF": "a backreference",
    "GROUPREF_EXISTS": "a conditional group",
    "ATOMIC_GROUP": "an atomic group",
    "POSSESSIVE_REPEAT": "a possessive repeat",
    "AT": "a word boundary, or an anchor away from its ends",
}
_POSIX_CLASS = re.compile(r"\[\^?\[:[a-z]+:\]")


class Step(NamedTuple):
    """One character."""

    characters: Characters


class Either(NamedTuple):
    branches: list["Pattern"]


class Repeat(NamedTuple):
    body: "Pattern"
    least: int
    most: int | None


Pattern = list[Step | Either | Repeat]


def parse(regex: str) -> Pattern:
    if len(regex) > limits.MAX_REGEX_LENGTH:
        raise InvalidRequest(f"{_NAME} is longer than the limit of {limits.MAX_REGEX_LENGTH} characters", _NAME)
    if posix := _POSIX_CLASS.search(regex):  # Python would read it as a set of those few letters
        raise InvalidRequest(f"{_NAME} has the POSIX class {posix[0][:20]}], which is not supported", _NAME)
    try:
        tree = _parser.parse(regex)
        return list(_Reader().parts(tree, tree.state.flags, first=True, last=True))
    except InvalidRequest:
        raise
    except (re.error, OverflowError, RecursionError, ValueError) as error:
        raise InvalidRequest(f"{_NAME} is invalid: {error}", _NAME) from None


def written(pattern: Pattern) -> str:
    """In the syntax of Rust's regex crate, with nothing that needs escaping between Lark's slashes."""
    pieces = []
    for part in pattern:
        if isinstance(part, Step):
            pieces.append(_written_set(part.characters))
        elif isinstance(part, Either):
            pieces.append(f"(?:{'|'.join(map(written, part.branches))})")
        else:
            pieces.append(f"(?:{written(part.body)}){{{part.least},{'' if part.most is None else part.most}}}")
    return "".join(pieces)


def _written_set(members: Characters) -> str:
    if not members:
        return r"[^\x{0}-\x{10ffff}]"
    if len(members) == 2 and members[0] + 1 == members[1]:
        return rf"\x{{{members[0]:x}}}"
    return "[" + "".join(rf"\x{{{start:x}}}-\x{{{stop - 1:x}}}" for start, stop in characters.ranges(members)) + "]"


class _Reader:
    def __init__(self) -> None:
        self._bounds = 0  # a few characters, such as \W, can stand for a thousand

    def parts(self, tree: Any, flags: int, first: bool, last: bool) -> Iterator[Step | Either | Repeat]:
        """`first` and `last` say whether the tree is at that end of the text, where an anchor always holds."""
        nodes = [(operation.name, argument) for operation, argument in tree]
        while first and nodes and nodes[0][0] == "AT" and nodes[0][1].name.startswith("AT_BEGINNING"):
            del nodes[0]
        while last and nodes and nodes[-1][0] == "AT" and nodes[-1][1].name.startswith("AT_END"):
            del nodes[-1]
        for place, (operation, argument) in enumerate(nodes):
            ends = first and place == 0, last and place == len(nodes) - 1
            if operation in _UNSUPPORTED:
                raise InvalidRequest(f"{_NAME} has {_UNSUPPORTED[operation]}, which is not supported", _NAME)
            if operation == "BRANCH":
                yield Either([list(self.parts(branch, flags, *ends)) for branch in argument[1]])
            elif operation == "SUBPATTERN":
                _, added, removed, body = argument
                removed |= re.ASCII if added & re.UNICODE else 0
                yield from self.parts(body, (flags | added) & ~removed, *ends)
            elif operation in ("MAX_REPEAT", "MIN_REPEAT"):
                least, most, body = argument
                parts = list(self.parts(body, flags, False, False))
                yield Repeat(parts, least, None if most == _parser.MAXREPEAT else most)
            else:
                yield self._step(_members(operation, argument, flags))

    def _step(self, members: Characters) -> Step:
        self._bounds += len(members)
        if self._bounds > 4 * limits.MAX_REGEX_LENGTH:
            raise InvalidRequest(f"{_NAME} is too complex: it has too many large character classes", _NAME)
        return Step(members)


def _members(operation: str, argument: Any, flags: int) -> Characters:
    items: list[tuple[str, Any]]
    if operation == "ANY":
        items, negated = [] if flags & re.DOTALL else [("LITERAL", ord("\n"))], True
    elif operation == "IN":
        items = [(kind.name, value) for kind, value in argument]
        negated = items[0][0] == "NEGATE"
    else:
        items, negated = [("LITERAL", argument)], operation == "NOT_LITERAL"
    spans = [(value, value) if kind == "LITERAL" else value for kind, value in items if kind in ("LITERAL", "RANGE")]
    members = characters.union((start, last + 1) for start, last in spans)
    if flags & re.IGNORECASE:
        members = characters.in_any_case(members, bool(flags & re.ASCII))
    letters = {_LETTERS[value.name] for kind, value in items if kind == "CATEGORY"}
    # Few who write \d want digits in every script. Narrowing it is safe only where nothing is negated.
    ascii_only = bool(flags & re.ASCII) or not (negated or any(map(str.isupper, letters)))
    members = characters.union([members, *(characters.shorthand(letter, ascii_only) for letter in letters)])
    excluded = members if negated else characters.complement(members)
    return characters.complement(characters.union([excluded, characters.SURROGATES]))


_LETTERS = {
    f"CATEGORY_{prefix}{name}": letter
    for name in ("DIGIT", "WORD", "SPACE")
    for prefix, letter in (("", name[0].lower()), ("NOT_", name[0]))
}
