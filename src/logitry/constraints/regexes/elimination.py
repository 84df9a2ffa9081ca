"""From an automaton back to a pattern, by taking out one node after another."""

import heapq
import math
from collections import defaultdict
from collections.abc import Callable

from logitry.constraints.regexes import characters
from logitry.constraints.regexes.nfa import Nfa
from logitry.constraints.regexes.patterns import Either, Pattern, Repeat, Step, branches_of, walk

_LONG = 12  # parts
_BEFORE = -1  # a node that leads to the first one, and that nothing leads back to


def pattern_between(nfa: Nfa, first: int, last: int, shortened: Callable[[Pattern], Pattern]) -> Pattern:
    """`shortened` may put a name in place of a long pattern. Without names, the result can be exponentially long."""
    graph = _Graph(nfa, first, last, shortened)
    # Of equals the latest goes first, so that a repeat is folded from its end.
    queue = sorted((graph.growth(node), -node, node) for node in graph.sources if node != last)
    while queue:
        growth, _, node = heapq.heappop(queue)
        if node in graph.sources and growth == graph.growth(node):
            for neighbour in graph.bypass(node) - {_BEFORE, last}:
                heapq.heappush(queue, (graph.growth(neighbour), -neighbour, neighbour))
    return graph.edges[_BEFORE].get(last, (Step(()),))


class _Graph:
    """The nodes from which the last can be reached, with a pattern on each edge."""

    def __init__(self, nfa: Nfa, first: int, last: int, shortened: Callable[[Pattern], Pattern]) -> None:
        self._budget, self._last, self._shortened = nfa.budget, last, shortened
        self.edges: dict[int, dict[int, Pattern]] = defaultdict(dict)
        self.sources: dict[int, set[int]] = {}
        self._sizes: dict[tuple[int, int], int] = {}
        incoming: dict[int, list[tuple[int, Pattern]]] = defaultdict(list, {first: [(_BEFORE, ())]})
        for node, label in enumerate(nfa.labels):
            for target in nfa.targets[node]:
                incoming[target].append((node, (label,) if label else ()))
        pending = [last]
        while pending:
            if (node := pending.pop()) != _BEFORE and node not in self.sources:
                self.sources[node] = set()
                for source, pattern in incoming[node]:
                    self._join(source, node, pattern)
                pending += self.sources[node]

    def growth(self, node: int) -> float:
        """By how much the patterns grow if this node goes next (Delgado and Morais's order)."""
        if self.edges[node].keys() <= {node, self._last}:
            return -math.inf  # working back from the end keeps the automaton's shape, which is quick to match
        into = [self._sizes[source, node] for source in self.sources[node] if source != node]
        out = [self._sizes[node, target] for target in self.edges[node] if target != node]
        self._budget.spend(len(into) + len(out))
        loop = self._sizes.get((node, node), 0)
        return sum(into) * (len(out) - 1) + sum(out) * (len(into) - 1) + loop * (len(into) * len(out) - 1)

    def bypass(self, node: int) -> set[int]:
        """Join its sources to its targets, and return them all."""
        sources, edges = self.sources.pop(node) - {node}, self.edges.pop(node)
        loop = edges.pop(node, ())
        for target in edges:
            self.sources[target].remove(node)
        for source in sorted(sources):
            into = _then(self.edges[source].pop(node), (Repeat(loop, 0, None),) if loop else ())
            for target, out in edges.items():
                self._join(source, target, _then(into, out))
        return sources | edges.keys()

    def _join(self, source: int, target: int, pattern: Pattern) -> None:
        edges = self.edges[source]
        pattern = _or(edges[target], pattern) if target in edges else pattern
        edges[target] = self._shortened(pattern) if _size(pattern) > _LONG else pattern
        self.sources[target].add(source)
        self._sizes[source, target] = _size(edges[target])
        self._budget.spend(self._sizes[source, target])


def _size(pattern: Pattern) -> int:
    return 1 + sum(1 for _ in walk(pattern))


# The automaton has each repeat written out. These two fold them up again, which keeps the pattern small and shallow.


def _then(head: Pattern, tail: Pattern) -> Pattern:
    for body, _, _ in map(_count, (head[-1:], tail[:1])) if head and tail else ():
        before = head[-1:] if _count(head[-1:])[0] == body else head[-len(body) :]
        after = tail[:1] if _count(tail[:1])[0] == body else tail[: len(body)]
        (left, least, most), (right, more, most_more) = _count(before), _count(after)
        if left == right:
            return head[: -len(before)] + _repeated(left, least + more, most + most_more) + tail[len(after) :]
    return head + tail


def _or(one: Pattern, other: Pattern) -> Pattern:
    if one == other:
        return one
    one, other = sorted((one, other), key=len)
    start = next((place for place, part in enumerate(one) if part != other[place]), len(one))
    end = next((place for place in range(len(one) - start) if one[~place] != other[~place]), len(one) - start)
    middle = _unrelated_or(one[start : len(one) - end], other[start : len(other) - end])
    return _then(_then(one[:start], middle), one[len(one) - end :])


def _unrelated_or(shorter: Pattern, longer: Pattern) -> Pattern:
    body, least, most = _count(longer)
    other_body, other_least, other_most = _count(shorter) if shorter else (body, 0, 0)
    if body == other_body and max(least, other_least) <= min(most, other_most) + 1:
        return _repeated(body, min(least, other_least), max(most, other_most))
    match shorter, longer:
        case (), _:
            return (Repeat(longer, 0, 1),)
        case (Step(one),), (Step(other),):
            return (Step(characters.union([one, other])),)
    return (Either((*branches_of(shorter), *branches_of(longer))),)


def _count(pattern: Pattern) -> tuple[Pattern, int, float]:
    """The pattern as a repeat: the body, and its least and most times."""
    if len(pattern) == 1 and isinstance(repeat := pattern[0], Repeat):
        return repeat.body, repeat.least, math.inf if repeat.most is None else repeat.most
    return pattern, 1, 1


def _repeated(body: Pattern, least: int, most: float) -> Pattern:
    return (Repeat(body, least, None if most == math.inf else int(most)),)
