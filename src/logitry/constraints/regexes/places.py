"""Where a text stands in a regular expression.

llguidance may walk most of the vocabulary for one mask, and does not say when two rows are in the same state.
Rows at the same place have the same mask, so it is computed once for all beams and requests.
"""

import codecs
from bisect import bisect

from logitry.constraints.regexes import characters, lookaround
from logitry.constraints.regexes.nfa import Budget, Nodes, TooLarge
from logitry.constraints.regexes.patterns import Pattern

Place = tuple[int, bytes]  # a state, and the bytes that have come of the next character

_BUDGET = 50_000  # about 0.1 s
_DEAD = 0


class Places:
    """The pattern's deterministic automaton."""

    start: Place = (1, b"")

    def __init__(self, pattern: Pattern) -> None:
        nfa, first = lookaround.automaton(pattern, Budget(_BUDGET))
        states: list[Nodes] = [frozenset(), nfa.closure([first])]
        numbers = {nodes: number for number, nodes in enumerate(states)}
        # For each state: the code points at which the next state changes, and the next states.
        self._rows: list[tuple[list[int], list[int]]] = []
        for nodes in states:
            changes = {0: _DEAD}
            for piece, following in nfa.moves(nodes):
                if following not in numbers:
                    numbers[following] = len(states)
                    states.append(following)
                nfa.budget.spend(len(piece) // 16)
                for start, stop in characters.ranges(piece):
                    changes[start] = numbers[following]
                    changes.setdefault(stop, _DEAD)
            points = sorted(changes)
            self._rows.append((points, [changes[point] for point in points]))

    @classmethod
    def if_few(cls, pattern: Pattern) -> "Places | None":
        try:
            return cls(pattern)
        except TooLarge:
            return None

    @property
    def nbytes(self) -> int:
        return sum(200 + 48 * len(points) for points, _ in self._rows)

    def after(self, place: Place, piece: bytes) -> Place:
        state, data = place[0], place[1] + piece
        text, used = codecs.utf_8_decode(data, "replace", False)
        for point in map(ord, text):
            points, following = self._rows[state]
            state = following[bisect(points, point) - 1]
        return state, data[used:]
