"""A grammar under construction, in llguidance's Lark."""

import functools
import json
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple

from llguidance import LLMatcher, LLParserLimits, LLTokenizer

from logitry.constraints.schema.shapes import unenforceable
from logitry.resources.tenant_cache import tenant_cache

_RULE = re.compile(r"\br\d+\b")
_SYMBOL = re.compile(r"\b(?:r|T)\d+\b")
LONGEST = 1 << 24  # characters or items: no context holds as many
_MOST_RULES = 200_000
# A small part of what a step may spend, since the lexer asks the same question many times for each mask.
_PROBE_LIMITS = LLParserLimits(initial_lexer_fuel=250_000, verbose_errors=False)


class Alternative(NamedTuple):
    symbols: str = ""
    doubt: str | None = None  # the keyword for which it is left out
    # For `{}` or `[]`: the rule for the same with contents. Where doubt leaves that nothing, this goes too.
    filled: str | None = None


Alternatives = Iterable[Alternative | str]


class LarkBuilder:
    """Rules are named at once and written later, so they can be recursive. Those that derive nothing are dropped."""

    def __init__(self) -> None:
        self._names: dict[Hashable, str] = {}
        self._unwritten: list[tuple[str, Callable[[], Alternatives]]] = []
        self._rules: dict[str, list[Alternative]] = {}
        self._terminals: dict[str, str] = {}
        self._lines: dict[str, None] = {}

    def add_lines(self, lines: Iterable[str]) -> None:
        """Terminals that have names of their own."""
        self._lines |= dict.fromkeys(lines)

    def terminal(self, expression: str) -> str:
        return self._terminals.setdefault(expression, f"T{len(self._terminals)}")

    def rule(self, write: Callable[..., Alternatives], *arguments: Hashable) -> str:
        """The name of the rule whose alternatives are `write(*arguments)`."""
        key = (write, arguments)
        if (name := self._names.get(key)) is None:
            if len(self._names) == _MOST_RULES:
                raise unenforceable("its conditions have too many combinations")
            name = self._names[key] = f"r{len(self._names)}"
            self._unwritten.append((name, functools.partial(write, *arguments)))
        return name

    def text(self, start: str, ending: str = "") -> str:
        while self._unwritten:
            name, write = self._unwritten.pop()
            self._rules[name] = [Alternative(each) if isinstance(each, str) else each for each in write()]
        live = self._pruned(start)
        bodies = {name: expression for expression, name in self._terminals.items()}
        lines, pending, seen = [f"start: {start}{ending}", *self._lines], [start], {start}
        while pending:
            name = pending.pop()
            if name in bodies:
                lines.append(f"{name}: {bodies[name]}")
                continue
            body = " | ".join(dict.fromkeys(each.symbols for each in live[name]))
            lines.append(f"{name}{'::_' if '%if' in body else ''}: {body}")
            pending += (fresh := [symbol for symbol in dict.fromkeys(_SYMBOL.findall(body)) if symbol not in seen])
            seen.update(fresh)
        return "\n".join(lines)

    def _pruned(self, start: str) -> dict[str, list[Alternative]]:
        possible = _productive(self._rules)
        if start not in possible:
            raise unenforceable("no value is valid under it")
        live = possible
        hollow: set[str | None] = set()
        while any(each.doubt or each.filled in hollow for alternatives in live.values() for each in alternatives):
            live = _productive(
                {name: [each for each in live[name] if not (each.doubt or each.filled in hollow)] for name in live}
            )
            hollow = {*possible.keys() - live.keys()}
        if start not in live:
            doubts = sorted({each.doubt for name in possible.keys() - live for each in possible[name] if each.doubt})
            raise unenforceable(f"no value with any content is sure to be valid, because of {'; '.join(doubts)}")
        return live


def _productive(rules: dict[str, list[Alternative]]) -> dict[str, list[Alternative]]:
    """The rules and alternatives that derive some text."""
    waiting: dict[str, list[tuple[str, set[str]]]] = defaultdict(list)
    needs = {name: [set(_RULE.findall(each.symbols)) for each in alternatives] for name, alternatives in rules.items()}
    for name in rules:
        for needed in needs[name]:
            for other in needed:
                waiting[other].append((name, needed))
    pending = [name for name in rules if not all(needs[name])]
    while pending:
        for name, needed in waiting.pop(done := pending.pop(), ()):
            needed.remove(done)
            if not needed:
                pending.append(name)
    kept = {name: [each for each, need in zip(rules[name], needs[name], strict=True) if not need] for name in rules}
    return {name: alternatives for name, alternatives in kept.items() if alternatives}


def literal(text: str) -> str:
    return json.dumps(text)


def repeated(symbols: str, least: int, most: int | None) -> list[str]:
    """With none of them as an alternative of its own, which stays if the symbols derive nothing."""
    fewest = min(max(least, 1), LONGEST)
    some = f"({symbols}){{{fewest},{'' if most is None or most > LONGEST else most}}}"
    return [""] * (least <= 0) + [some] * (most is None or most >= fewest)


@tenant_cache(512)
def has_text(definition: str, lines: tuple[str, ...] = ()) -> bool | None:
    """Whether a terminal's or a %json's definition matches anything, or None if that costs llguidance too much."""
    grammar = f"start: {definition}" if definition.startswith("%json") else f"start: T\nT: {definition}"
    grammar = "\n".join([grammar, *dict.fromkeys(lines)])
    matcher = LLMatcher(_bytes(), LLMatcher.grammar_from_lark(grammar), log_level=0, limits=_PROBE_LIMITS)
    return None if matcher.is_error() else any(matcher.compute_bitmask()[:32])


@functools.cache
def _bytes() -> LLTokenizer:
    return LLTokenizer("byte")
