"""Stop strings, found in a stream of bytes by an Aho-Corasick automaton."""

from collections import defaultdict
from collections.abc import Mapping
from functools import reduce
from operator import or_

import numpy as np

from logitry.contract.controls import Automaton, TokenBytes


class StopStrings:
    """A state is the longest beginning of a stop string with which the bytes so far end. State 0 is the empty one."""

    def __init__(self, stops: tuple[str, ...], hidden: Mapping[int, bytes] | None = None) -> None:
        """`hidden` has the tokens that are left out of a text. One that a stop string spells out is still matched."""
        spelt = b"\xff".join(stop.encode() for stop in stops)
        self.named = {token: piece for token, piece in (hidden or {}).items() if piece and piece in spelt}
        self._children: list[dict[int, int]] = [{}]
        self._completed: list[tuple[str, ...]] = [()]  # longest first
        self._held = [0]
        for stop in stops:
            self._insert(stop)
        self._fallback = [0] * len(self._children)  # the state of the longest proper suffix
        self._by_depth = [0]
        for state in self._by_depth:
            for byte, child in self._children[state].items():
                fallback = self._fallback[child] = self._next(self._fallback[state], byte) if state else 0
                self._completed[child] += self._completed[fallback]
                if not self._children[child]:
                    self._held[child] = self._held[fallback]
                self._by_depth.append(child)
        self._first_bytes = frozenset(self._children[0])

    def scan(self, state: int, piece: bytes) -> tuple[int, list[tuple[int, str]]]:
        """The state after `piece`, and each stop string that it completes with the offset just past its last byte."""
        matches: list[tuple[int, str]] = []
        if state or not self._first_bytes.isdisjoint(piece):
            for offset, byte in enumerate(piece, 1):
                state = self._next(state, byte)
                for stop in self._completed[state]:
                    matches.append((offset, stop))
        return state, matches

    def held(self, state: int) -> int:
        """How many of the last bytes could still become a stop string."""
        return self._held[state]

    def table(self, token_bytes: TokenBytes, bits: Mapping[str, int] | None = None) -> Automaton:
        """`bits` has those that each string sets, if not the lowest."""
        bits = bits or defaultdict(lambda: 1)
        next_state = np.zeros((len(self._children), 256), np.int32)
        for state in self._by_depth:
            next_state[state] = next_state[self._fallback[state]]
            for byte, child in self._children[state].items():
                next_state[state, byte] = child
        completes = [reduce(or_, map(bits.__getitem__, strings), 0) for strings in self._completed]
        return Automaton(next_state, np.array(completes, np.int32), token_bytes)

    def _insert(self, stop: str) -> None:
        state = 0
        for depth, byte in enumerate(stop.encode(), 1):
            state = self._children[state].setdefault(byte, len(self._children))
            if state == len(self._children):
                self._children.append({})
                self._completed.append(())
                self._held.append(depth)
        self._completed[state] = (stop,)

    def _next(self, state: int, byte: int) -> int:
        while state and byte not in self._children[state]:
            state = self._fallback[state]
        return self._children[state].get(byte, 0)
