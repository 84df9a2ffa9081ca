"""GBNF's syntax. A rule ends where the next begins, so line breaks are free, and any punctuation may be escaped."""

import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass

from logitry.constraints.regexes import characters
from logitry.constraints.regexes.characters import Characters
from logitry.constraints.regexes.patterns import ANY, Either, Part, Pattern, Repeat, Step
from logitry.contract import limits
from logitry.contract.errors import InvalidRequest

Rules = dict[str, Pattern]
ROOT = "root"

_NAME = "guided_grammar"
_SPACE = r"(?:\s|\#[^\r\n]*+)*+"
_WORD = re.compile(
    rf"""{_SPACE}(?:
        (?P<rule>[\w-]++){_SPACE}::=
      | (?P<name>[\w-]++)
      | (?P<text>"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+')
      | (?P<set>\[(?:[^\]\\]|\\.)*+\])
      | (?P<count>[*+?]|\{{{_SPACE}(?P<least>[0-9]*+){_SPACE}(?P<comma>,?){_SPACE}(?P<most>[0-9]*+){_SPACE}\}})
      | (?P<token>!?<[^>]*+>)
      | (?P<sign>.|\Z)
    )""",
    re.VERBOSE | re.DOTALL,
)
_CHARACTER = r"\\x[0-9a-fA-F]{2}|\\u[0-9a-fA-F]{4}|\\U[0-9a-fA-F]{8}|\\.|."
_IN_TEXT = re.compile(rf"\\u[dD][89abAB][0-9a-fA-F]{{2}}\\u[dD][c-fC-F][0-9a-fA-F]{{2}}|{_CHARACTER}", re.DOTALL)
_IN_SET = re.compile(rf"({_CHARACTER})(?:-({_CHARACTER}))?", re.DOTALL)
_TOKEN_ID = re.compile(r"<\[([0-9]{1,9})\]>")
_COUNTS = {"*": (0, None), "+": (1, None), "?": (0, 1)}
_CONTROLS = {"n": "\n", "r": "\r", "t": "\t"}
_MOST_REPEATS = 2**31 - 1


@dataclass(frozen=True)
class Reference(Part):
    name: str


@dataclass(frozen=True)
class Token(Part):
    """One token of the vocabulary, or any but that one."""

    id: int
    negated: bool


def begins_with_a_rule(source: str) -> bool:
    return next(_WORD.finditer(source)).lastgroup == "rule"


def read(source: str, tokens: Mapping[bytes, int]) -> Rules:
    """`tokens` has the ids of those that the grammar may name, as in <think>."""
    if not begins_with_a_rule(source):
        raise InvalidRequest(f"{_NAME} is neither Lark, with a rule `start:`, nor GBNF, with a rule `root ::=`", _NAME)
    return _Reader(source, tokens).rules()


def either(branches: list[Pattern]) -> Pattern:
    """Single characters become one set, which the parser takes in one step."""
    sets = [branch[0].characters for branch in branches if len(branch) == 1 and isinstance(branch[0], Step)]
    branches = [branch for branch in branches if not (len(branch) == 1 and isinstance(branch[0], Step))]
    branches += [(Step(characters.union(sets)),)] * bool(sets)
    return branches[0] if len(branches) == 1 else (Either(tuple(branches)),)


class _Reader:
    def __init__(self, source: str, tokens: Mapping[bytes, int]) -> None:
        self._tokens = tokens
        self._words = _WORD.finditer(source)
        self._word = next(self._words)
        self._uses: dict[str, re.Match[str]] = {}

    def rules(self) -> Rules:
        rules = {}
        while name := self._word["rule"]:
            self._word = next(self._words)
            rules[name] = self._alternatives()  # of two with one name, the later holds
        if self._word["sign"]:
            raise self._error("this closes no group")
        if len(rules) > limits.MAX_GBNF_RULES:
            raise InvalidRequest(f"{_NAME} has more than the limit of {limits.MAX_GBNF_RULES} GBNF rules", _NAME)
        for name, use in self._uses.items():
            if name not in rules:
                raise self._error("no rule has this name", use)
        if ROOT not in rules:
            raise InvalidRequest(f"{_NAME} is GBNF with no rule named {ROOT}", _NAME)
        return rules

    def _alternatives(self) -> Pattern:
        branches: list[list[Pattern]] = [[]]
        while not self._word["rule"] and self._word["sign"] not in ("", ")"):
            items = branches[-1]
            if self._word["sign"] == "|":
                branches.append([])
            elif not self._word["count"]:
                items.append(self._item())
            elif items:
                items[-1] = (Repeat(items[-1], *self._count()),)
            else:
                raise self._error("there is nothing to repeat")
            self._word = next(self._words)
        return either([tuple(part for item in items for part in item) for items in branches])

    def _item(self) -> Pattern:
        word = self._word
        if name := word["name"]:
            self._uses.setdefault(name, word)
            return (Reference(name),)
        if text := word["text"]:
            return tuple(Step(self._span(each, each)) for each in _IN_TEXT.findall(text[1:-1]))
        if word["set"]:
            return (self._set(word["set"][1:-1]),)
        if word["token"]:
            return (self._token(word["token"]),)
        if word["sign"] == ".":
            return (ANY,)
        if word["sign"] != "(":
            raise self._error("this is never closed" if word["sign"] in "\"'[<" else "this is out of place")
        self._word = next(self._words)
        group = self._alternatives()
        if self._word["sign"] != ")":
            raise self._error("this is never closed", word)
        return group

    def _set(self, inside: str) -> Step:
        if not (listed := _IN_SET.findall(inside.removeprefix("^"))):
            raise self._error("this lists no character")
        members = characters.union(self._span(first, last or first) for first, last in listed)
        return Step(characters.without(characters.ALL, members) if inside[0] == "^" else members)

    def _span(self, first: str, last: str) -> Characters:
        start, stop = self._point(first), min(self._point(last), sys.maxunicode) + 1
        if start >= stop:
            return ()
        return (start, stop) if stop <= characters.SURROGATES[0] else characters.common([(start, stop), characters.ALL])

    def _point(self, spelled: str) -> int:
        if len(spelled) == len(r"\ud83d\ude00"):
            return ord(bytes.fromhex(spelled.replace(r"\u", "")).decode("utf-16-be"))
        if len(spelled) > 2:
            return int(spelled[2:], 16)
        if len(spelled) == 2 and spelled[1].isalnum():
            if spelled[1] not in _CONTROLS:
                raise self._error(f"{spelled} is not an escape, or lacks digits")
            return ord(_CONTROLS[spelled[1]])
        return ord(spelled[-1])

    def _count(self) -> tuple[int, int | None]:
        count, least, comma, most = self._word.group("count", "least", "comma", "most")
        if count in _COUNTS:
            return _COUNTS[count]
        if not (comma or (least and not most)):
            raise self._error("a count is {n}, {m,} or {m,n}")
        low, high = float(least or 0), float((most if comma else least) or "inf")
        if not low <= min(high, _MOST_REPEATS):
            raise self._error("the least count is too large")
        return int(low), int(high) if high <= _MOST_REPEATS else None

    def _token(self, spelled: str) -> Token:
        name = spelled.removeprefix("!")
        token = int(number[1]) if (number := _TOKEN_ID.fullmatch(name)) else self._tokens.get(name.encode())
        if token is None:
            raise self._error("the vocabulary has no such token")
        return Token(token, negated=name != spelled)

    def _error(self, problem: str, word: re.Match[str] | None = None) -> InvalidRequest:
        word = word or self._word
        source, start = word.string, word.start(word.lastgroup or 0)
        line, text = source.count("\n", 0, start) + 1, source[start : word.end()][:40]
        return InvalidRequest(f"{_NAME} is not valid GBNF: at {text!r} on line {line}, {problem}", _NAME)
