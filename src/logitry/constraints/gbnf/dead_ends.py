"""Whether a grammar has a place from which no sentence can be finished, as `more ::= more "c"` is."""

from collections import defaultdict

from logitry.constraints.gbnf.reader import Reference, Rules
from logitry.constraints.regexes.patterns import Either, Part, Repeat, Step, walk

_NO_CHARACTER = Step(())


def has_dead_end(rules: Rules) -> bool:
    users = defaultdict(set)
    for name, body in rules.items():
        for part in walk(body):
            if part == _NO_CHARACTER:
                return True
            if isinstance(part, Reference):
                users[part.name].add(name)
    endless, suspects = set(rules), set(rules)
    while suspects:
        ending = {name for name in suspects if all(_can_end(part, endless) for part in rules[name])}
        endless -= ending
        suspects = {user for name in ending for user in users[name]} & endless
    return bool(endless)


def _can_end(part: Part, endless: set[str]) -> bool:
    match part:
        case Reference(name):
            return name not in endless
        case Either(branches):
            return any(all(_can_end(each, endless) for each in branch) for branch in branches)
        case Repeat(body, least):
            return not least or all(_can_end(each, endless) for each in body)
    return True
