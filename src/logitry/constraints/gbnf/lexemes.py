"""Which stretches of a grammar may be lexemes.

llguidance's lexer is many times as quick as its parser, but it is greedy and never goes back. It runs all the lexemes
that the parser expects, and ends one only at a byte that none of them can take. So a sentence is lost wherever one
lexeme should end and another, or the same, can take the next byte: that one overruns.

Every stretch without recursion starts as a lexeme, and those that may overrun are split until none does. A single
character never overruns, so this ends.
"""

import functools
import operator
from collections import defaultdict
from dataclasses import dataclass
from itertools import groupby

from logitry.constraints.gbnf.loops import is_regular, regular_rules
from logitry.constraints.gbnf.reader import ROOT, Reference, Rules, Token, either
from logitry.constraints.regexes import characters
from logitry.constraints.regexes.characters import Characters
from logitry.constraints.regexes.nfa import Budget, Nfa, Nodes, TooLarge
from logitry.constraints.regexes.patterns import Either, Part, Pattern, Repeat, Step, each_inner
from logitry.resources.tenant_cache import tenant_cache

_BUDGET = 500_000  # about 1.5 s
_LONG_LIST = 200  # words
_NO_CHARACTER = characters.SURROGATES[0]


@dataclass(frozen=True, eq=False)
class Lexeme(Part):
    pattern: Pattern


def with_lexemes(rules: Rules) -> Rules:
    """The parser's rules, in which all text is in Lexemes. A Reference within one of those is to `rules`."""
    splitter = _Splitter(rules)
    if ROOT in splitter.regular:
        return {ROOT: (Lexeme(rules[ROOT]),)}
    parsed = {name: splitter.lexed(body) for name, body in rules.items() if name not in splitter.regular}
    budget = Budget(_BUDGET)
    try:
        while overrunning := _Lexing(parsed, rules, budget).overrunning():
            parsed = {name: splitter.split(body, overrunning) for name, body in parsed.items()}
    except TooLarge:
        return _by_character(rules)
    return parsed


def _by_character(rules: Rules) -> Rules:
    def lexed(pattern: Pattern) -> Pattern:
        return tuple(
            Lexeme((part,)) if isinstance(part, Step) else each_inner(_factored(part), lexed) for part in pattern
        )

    return {name: lexed(body) for name, body in rules.items()}


def _factored(part: Part) -> Part:
    """Branches that begin alike become one, so that a long list of words offers the parser few at a time."""
    if not isinstance(part, Either):
        return part
    rests: dict[Pattern, list[Pattern]] = defaultdict(list)
    for branch in dict.fromkeys(part.branches):
        rests[branch[:1]].append(branch[1:])
    return Either(tuple(first + either(rest) for first, rest in rests.items()))


class _Splitter:
    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self.regular = regular_rules(rules)

    def _is_regular(self, pattern: Pattern) -> bool:
        return is_regular(pattern, self.regular)

    def lexed(self, pattern: Pattern) -> Pattern:
        """With the largest lexemes there can be."""
        parts: list[Part] = []
        for is_plain, grouped in groupby(pattern, lambda part: self._is_regular((part,))):
            run = tuple(grouped)
            parts += [Lexeme(run)] if is_plain else map(self._lexed_within, run)
        return tuple(parts)

    def _lexed_within(self, part: Part) -> Part:
        if isinstance(part, Either) and (plain := list(filter(self._is_regular, part.branches))):
            part = Either((either(plain), *(branch for branch in part.branches if not self._is_regular(branch))))
        return each_inner(part, self.lexed)

    def split(self, pattern: Pattern, overrunning: set[Lexeme]) -> Pattern:
        parts: list[Part] = []
        for part in pattern:
            if not isinstance(part, Lexeme):
                parts.append(each_inner(part, lambda inner: self.split(inner, overrunning)))
            else:
                parts += self._pieces(part.pattern) if part in overrunning else [part]
        return tuple(parts)

    def _pieces(self, pattern: Pattern) -> Pattern:
        match pattern:
            case (Reference(name),):
                return self._pieces(self._rules[name])
            case (Either() | Repeat() as part,):
                return (each_inner(_factored(part), self.lexed),)
        return tuple(Lexeme((part,)) for part in pattern)


class _Lexing(Nfa):
    """An automaton for a superset of the grammar: a rule may return to any caller, a repeat has no count, and a long
    list of words stands for any text of their letters. A node that has a Lexeme as its label is where that one ends.
    """

    def __init__(self, parsed: Rules, rules: Rules, budget: Budget) -> None:
        super().__init__(budget)
        self._parsed, self._rules = parsed, rules
        self._owners: dict[int, Lexeme] = {}
        self._ends = {name: (self.node(), self.node()) for name in parsed}
        for name, (entry, exit) in self._ends.items():
            self.targets[entry].append(self.link(parsed[name], exit))

    def link_part(self, part: Part, following: int) -> int:
        if isinstance(part, Lexeme):
            end = self.node(part, following)
            first = self.link(part.pattern, end)
            self._owners |= dict.fromkeys(range(end + 1, len(self.labels)), part)
            return first
        if isinstance(part, Reference) and part.name in self._parsed:
            entry, exit = self._ends[part.name]
            self.targets[exit].append(following)
            return entry
        if isinstance(part, Reference):
            self.budget.spend()
            return self.link(self._rules[part.name], following)
        if isinstance(part, Token):  # to the lexer, a text that begins with a byte of no character
            return self.node(Step((_NO_CHARACTER, _NO_CHARACTER + 1)), self.node(Lexeme(()), following))
        if isinstance(part, Either) and len(part.branches) > _LONG_LIST:
            letters = {letter for branch in part.branches for letter in branch}
            if len(sets := [letter.characters for letter in letters if isinstance(letter, Step)]) == len(letters):
                part = Repeat((Step(characters.union(sets)),), int(all(part.branches)), None)
        if isinstance(part, Repeat) and part.most not in (0, 1):
            part = Repeat(part.body, min(part.least, 1), None)
        return super().link_part(part, following)

    def overrunning(self) -> set[Lexeme]:
        """Follow the lexer through every state that it can reach."""
        found = set()
        pending = [self.closure([self._ends[ROOT][0]], through=Lexeme)]
        seen = set(pending)
        expected_after = functools.cache(self._expected_after)
        while pending:
            nodes = pending.pop()
            ended = frozenset(node for node in nodes if isinstance(self.labels[node], Lexeme))
            expected, next_bytes = expected_after(ended)
            overrun = {self._owners[node] for node in nodes - ended if self._first_bytes(node) & next_bytes}
            found |= overrun
            going_on = frozenset(node for node in nodes - ended if self._owners.get(node) not in found)
            following = {expected, *(target for _, target in self.moves(going_on))} - seen
            seen |= following
            pending += following
        return found

    def _expected_after(self, ended: Nodes) -> tuple[Nodes, int]:
        expected = self.closure(ended, through=Lexeme)
        return expected, functools.reduce(operator.or_, map(self._first_bytes, expected), 0)

    def _first_bytes(self, node: int) -> int:
        label = self.labels[node]
        assert isinstance(label, Step)
        return _first_bytes(label.characters)


@tenant_cache(4096)
def _first_bytes(members: Characters) -> int:
    """As bits. The lexer decides on a character's first byte, which others may share."""
    bits = 0
    for start, stop in characters.ranges(members):
        low, high = (chr(point).encode(errors="surrogatepass")[0] for point in (start, stop - 1))
        bits |= (2 << high) - (1 << low)
    return bits
