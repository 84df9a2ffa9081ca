"""From a pattern with lookahead and lookbehind to an automaton without them.

A thread is a node of the pattern's automaton, with the conditions that it has met on its way and that the rest of
the text has yet to settle. A lookahead's condition is the threads of its body, which run beside the one that met it.
A lookbehind's body is started at every character, and its condition is those of its threads that have just ended.
"""

import functools
from collections import defaultdict
from typing import NamedTuple

from logitry.constraints.regexes import characters
from logitry.constraints.regexes.nfa import Budget, Nfa
from logitry.constraints.regexes.patterns import ANY, Look, Part, Pattern, Step

END = 0  # the node at which a text may end
_MATCHED = 1  # ends a lookahead's body, and takes whatever follows


class _Thread(NamedTuple):
    node: int
    conditions: "_Conditions"


_Threads = frozenset[_Thread]
_Conditions = frozenset[tuple[_Threads, bool]]  # threads, and whether one of them must match or none may
_ByLookbehind = tuple[_Threads, ...]
_NONE: _Conditions = frozenset()


class _State(NamedTuple):
    thread: _Thread
    running: _ByLookbehind
    ended: _ByLookbehind


def automaton(pattern: Pattern, budget: Budget) -> tuple[Nfa, int]:
    """With its first node. Its labels are all Steps."""
    looking = _Looking(budget)
    start = looking.link(pattern, END)
    return looking.unfolded(start) if looking.bodies else (looking, start)


class _Looking(Nfa):
    def __init__(self, budget: Budget) -> None:
        super().__init__(budget)
        self.node(Step(()))
        self.node(ANY, _MATCHED)
        self.bodies: dict[Look, int] = {}
        self._lookbehinds: dict[int, int] = {}  # from body to rank: an inner one comes before the one that holds it
        self._looks: dict[int, tuple[bool, int, int | None]] = {}  # by node: `wanted`, the body and the rank
        self._advanced = functools.cache(self._advance)
        self._looked_back = functools.cache(self._look_back)

    def link_part(self, part: Part, following: int) -> int:
        if not isinstance(part, Look):
            return super().link_part(part, following)
        if part not in self.bodies:
            self.bodies[part] = self.link(part.body, _MATCHED if part.ahead else END)
            if not part.ahead:
                self._lookbehinds.setdefault(self.bodies[part], len(self._lookbehinds))
        node = self.node(part, following)
        self._looks[node] = part.wanted, self.bodies[part], self._lookbehinds.get(self.bodies[part])
        return node

    def unfolded(self, start: int) -> tuple[Nfa, int]:
        """One node for each state that a thread and the lookbehinds can be in."""
        plain = Nfa(self.budget)
        plain.node(Step(()))
        nodes: dict[_State, int] = {}
        pending = []

        def node_of(state: _State) -> int:
            if isinstance(self.labels[state.thread.node], Step):
                state = state._replace(ended=())  # of no more use, and it would tell equal states apart
            if state not in nodes:
                self.budget.spend(sum(map(len, state.running)))
                nodes[state] = plain.node()
                pending.append(state)
            return nodes[state]

        pieces = characters.partition(frozenset(label.characters for label in self.labels if isinstance(label, Step)))
        step_over = functools.cache(lambda route: Step(characters.union(pieces[number][0] for number in route)))
        nothing: _ByLookbehind = (frozenset(),) * len(self._lookbehinds)
        first = node_of(_State(_Thread(start, _NONE), *self._look_back(nothing, 0)))
        while pending:
            thread, running, ended = state = pending.pop()
            targets = plain.targets[nodes[state]]
            if not isinstance(self.labels[thread.node], Step):
                targets += [node_of(_State(passed, running, ended)) for passed in self._pass(thread, ended)]
            elif thread.node == END:
                targets += [END] * self._may_end(thread)
            else:
                routes: dict[int, tuple[int, ...]] = defaultdict(tuple)
                for number, (piece, _) in enumerate(pieces):
                    behind = self._looked_back(running, piece[0])
                    for moved in self._take(thread, piece[0], behind[1]):
                        routes[node_of(_State(moved, *behind))] += (number,)
                targets += [plain.node(step_over(route), target) for target, route in routes.items()]
        return plain, first

    def _look_back(self, running: _ByLookbehind, point: int) -> tuple[_ByLookbehind, _ByLookbehind]:
        """After one more character, the lookbehinds' threads that go on, and those that have just ended."""
        going_on: _ByLookbehind = ()
        ended: _ByLookbehind = ()
        for body, threads in zip(self._lookbehinds, running, strict=True):
            threads = self._advanced(threads, point, ended) | self._spread([_Thread(body, _NONE)], ended)
            going_on += (frozenset(thread for thread in threads if thread.node != END),)
            ended += (frozenset(thread._replace(node=_MATCHED) for thread in threads if thread.node == END),)
        return going_on, ended

    def _advance(self, threads: _Threads, point: int, ended: _ByLookbehind) -> _Threads:
        return self._spread([moved for thread in threads for moved in self._take(thread, point, ended)], ended)

    def _take(self, thread: _Thread, point: int, ended: _ByLookbehind) -> list[_Thread]:
        """Past one character."""
        self.budget.spend(1 + len(thread.conditions))
        label = self.labels[thread.node]
        if not (isinstance(label, Step) and characters.holds(label.characters, point)):
            return []
        advanced = [(self._advanced(threads, point, ended), wanted) for threads, wanted in thread.conditions]
        return self._onward(thread.node, _NONE, advanced)

    def _pass(self, thread: _Thread, ended: _ByLookbehind) -> list[_Thread]:
        """Past a node that takes no character."""
        self.budget.spend()
        met = []
        if thread.node in self._looks:
            wanted, body, rank = self._looks[thread.node]
            met.append((self._spread([_Thread(body, _NONE)], ended) if rank is None else ended[rank], wanted))
        return self._onward(thread.node, thread.conditions, met)

    def _onward(self, node: int, conditions: _Conditions, added: list[tuple[_Threads, bool]]) -> list[_Thread]:
        for threads, wanted in added:
            if threads and (_MATCHED, _NONE) not in threads:
                conditions |= {(threads, wanted)}
            elif bool(threads) != wanted:
                return []
        return [_Thread(target, conditions) for target in self.targets[node]]

    def _spread(self, pending: list[_Thread], ended: _ByLookbehind) -> _Threads:
        """As far as the threads get with no character."""
        seen = set()
        while pending:
            if (thread := pending.pop()) not in seen:
                seen.add(thread)
                if not isinstance(self.labels[thread.node], Step):
                    pending += self._pass(thread, ended)
        return frozenset(thread for thread in seen if isinstance(self.labels[thread.node], Step))

    def _may_end(self, thread: _Thread) -> bool:
        return thread.node in (END, _MATCHED) and all(
            any(map(self._may_end, threads)) == wanted for threads, wanted in thread.conditions
        )
