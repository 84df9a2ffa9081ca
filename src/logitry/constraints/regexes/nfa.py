"""Nondeterministic automata over sets of characters, by Thompson's construction."""

from collections import defaultdict
from collections.abc import Iterable

from logitry.constraints.regexes import characters
from logitry.constraints.regexes.characters import Characters
from logitry.constraints.regexes.patterns import Either, Part, Pattern, Repeat, Step

Nodes = frozenset[int]


class TooLarge(Exception):
    pass


class Budget:
    """Bounds work that can grow exponentially. It counts steps and not time, so the outcome never varies."""

    def __init__(self, steps: int) -> None:
        self._left = steps

    def spend(self, steps: int = 1) -> None:
        self._left -= steps
        if self._left < 0:
            raise TooLarge


class Nfa:
    """A node leads to its targets: on a character if its label is a Step, and at once if it has no label."""

    def __init__(self, budget: Budget) -> None:
        self.budget = budget
        self.labels: list[Part | None] = []
        self.targets: list[list[int]] = []

    def node(self, label: Part | None = None, *targets: int) -> int:
        self.budget.spend()
        self.labels.append(label)
        self.targets.append(list(targets))
        return len(self.labels) - 1

    def link(self, pattern: Pattern, following: int) -> int:
        """Add the pattern in front of a node, and return its first one."""
        for part in reversed(pattern):
            following = self.link_part(part, following)
        return following

    def link_part(self, part: Part, following: int) -> int:
        if isinstance(part, Either):
            return self.node(None, *[self.link(branch, following) for branch in part.branches])
        if not isinstance(part, Repeat):
            return self.node(part, following)
        self.budget.spend(part.least)
        first, copies = following, part.least
        if part.most is None:
            loop = self.node(None, following)
            self.targets[loop].append(body := self.link(part.body, loop))
            first, copies = (body, copies - 1) if copies else (loop, 0)
        else:
            for _ in range(part.most - part.least):
                first = self.node(None, self.link(part.body, first), following)
        for _ in range(copies):
            first = self.link(part.body, first)
        return first

    def closure(self, nodes: Iterable[int], through: type[Part] | tuple[()] = ()) -> Nodes:
        """The labelled nodes that are reached with no character. Labels of the class `through` are passed too."""
        seen, found = set(nodes), []
        pending = list(seen)
        while pending:
            node = pending.pop()
            if self.labels[node] is None or isinstance(self.labels[node], through):
                pending += (target for target in self.targets[node] if target not in seen)
                seen.update(self.targets[node])
            else:
                found.append(node)
        self.budget.spend(len(seen))
        return frozenset(found)

    def moves(self, nodes: Nodes) -> list[tuple[Characters, Nodes]]:
        """The subset construction's step: where each character leads."""
        targets: dict[Characters, list[int]] = defaultdict(list)
        for node in nodes:
            if isinstance(label := self.labels[node], Step):
                targets[label.characters] += self.targets[node]
        return [
            (piece, self.closure(target for members in owners for target in targets[members]))
            for piece, owners in characters.partition(frozenset(targets))
        ]
