"""Rewritings that keep a grammar's sentences, and make its stretches without recursion longer."""

import contextlib
import graphlib

from logitry.constraints.gbnf.reader import Reference, Rules, Token, either
from logitry.constraints.regexes.patterns import Either, Part, Pattern, Repeat, branches_of, each_inner, walk


def regular_rules(rules: Rules) -> set[str]:
    """Those that lead to no recursion and no token, so that a regular expression can stand for them."""
    order = graphlib.TopologicalSorter(
        {name: {part.name for part in walk(body) if isinstance(part, Reference)} for name, body in rules.items()}
    )
    with contextlib.suppress(graphlib.CycleError):  # it still gives all that lead to no cycle
        order.prepare()
    regular: set[str] = set()
    while ready := order.get_ready():
        regular.update([name for name in ready if is_regular(rules[name], regular)])
        order.done(*ready)
    return regular


def is_regular(pattern: Pattern, regular: set[str]) -> bool:
    return not any(
        isinstance(part, Token) or (isinstance(part, Reference) and part.name not in regular) for part in walk(pattern)
    )


def with_loops(rules: Rules) -> Rules:
    rules = {name: _without_tail_recursion(name, body) for name, body in rules.items()}
    regular = regular_rules(rules)
    # With a name for each branch, a loop can take a rule apart and copy nothing.
    for name in [name for name in rules if name not in regular]:
        branches = {f"{name} {number}": branch for number, branch in enumerate(branches_of(rules[name]))}
        rules |= branches | {name: either([(Reference(branch),) for branch in branches])}
    regular = regular_rules(rules)

    def gathered(pattern: Pattern) -> Pattern:
        return tuple(new for part in pattern for new in _with_runs(each_inner(part, gathered), rules, regular))

    return {name: body if name in regular else gathered(body) for name, body in rules.items()}


def _without_tail_recursion(name: str, body: Pattern) -> Pattern:
    """From `a ::= x a | y` to `a ::= x* y`."""
    looping, ending = _by_ending(body, Reference(name))
    return (Repeat(either(looping), 0, None), *either(ending)) if looping and ending else body


def _by_ending(pattern: Pattern, last: Part) -> tuple[list[Pattern], list[Pattern]]:
    """What comes before `last` in the branches that end with it, and the other branches."""
    head, tail = pattern[:-1], pattern[-1:]
    if tail == (last,):
        return [head], []
    match tail:
        case (Repeat(body, 0, 1),):
            branches: tuple[Pattern, ...] = (body, ())
        case (Either(branches),):
            pass
        case _:
            return [], [pattern]
    sorted_out = [_by_ending(branch, last) for branch in branches]
    looping, ending = ([each for pair in sorted_out for each in pair[side]] for side in (0, 1))
    return ([head + either(looping)], [head + either(ending)] if ending else []) if looping else ([], [pattern])


def _with_runs(part: Part, rules: Rules, regular: set[str]) -> Pattern:
    """From `(text | nested)*` to `text* (nested text*)*`, in which no text follows another."""
    if not (isinstance(part, Repeat) and part.least <= 1 and part.most is None):
        return (part,)
    choices = _choices(part.body, rules, set())
    texts = [choice for choice in choices if is_regular(choice, regular)]
    nested = [choice for choice in choices if not is_regular(choice, regular)]
    if not (texts and nested):
        return (part,)
    run = Repeat(either(texts), 0, None)
    mixed = (run, Repeat((*either(nested), run), part.least, None))
    return either([mixed, (Repeat(run.body, 1, None),)]) if part.least else mixed


def _choices(pattern: Pattern, rules: Rules, seen: set[str]) -> list[Pattern]:
    """The branches, with the rules opened that only choose among other rules."""
    choices = []
    for branch in branches_of(pattern):
        match branch:
            case (Reference(name),) if name not in seen and all(map(_is_a_name, branches_of(rules[name]))):
                seen.add(name)
                choices += _choices(rules[name], rules, seen)
            case _:
                choices.append(branch)
    return choices


def _is_a_name(pattern: Pattern) -> bool:
    return len(pattern) == 1 and isinstance(pattern[0], Reference)
