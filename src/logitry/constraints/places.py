"""Where a text stands in a regular expression.

llguidance may walk most of the vocabulary for one mask, and does not say when two rows are in the same state.
Rows at the same place have the same mask, so it is computed once for all beams and requests.
"""

import codecs
from bisect import bisect

from logitry.constraints.characters import Characters
from logitry.constraints.regex import Either, Pattern, Repeat, Step

# The steps that could take the next character, as bits, and the bytes that have come of that character.
Place = tuple[int, bytes]

_MOST_PARTS = 4096  # with the repeats written out
_MOST_OPEN_STEPS = 64


class _TooLarge(Exception):
    pass


class Places:
    """A nondeterministic automaton whose states are the pattern's steps. Step 0 is the end, and takes no character."""

    def __init__(self, pattern: Pattern) -> None:
        self._characters: list[Characters] = [()]
        self._following = [0]
        self._parts = 0
        self.start: Place | None
        try:
            self.start = self._link(pattern, 1), b""
        except (_TooLarge, RecursionError):
            self.start, self._characters, self._following = None, [], []

    @property
    def nbytes(self) -> int:
        return sum(map(int.bit_length, self._following)) // 8 + 40 * sum(map(len, set(self._characters)))

    def after(self, place: Place, piece: bytes) -> Place | None:
        """None where following the text would cost more than it saves."""
        steps, data = place[0], place[1] + piece
        text, used = codecs.utf_8_decode(data, "replace", False)
        for point in map(ord, text):
            if steps.bit_count() > _MOST_OPEN_STEPS:
                return None
            open_steps, steps = steps, 0
            while open_steps:
                step = open_steps.bit_length() - 1
                open_steps ^= 1 << step
                if bisect(self._characters[step], point) % 2:
                    steps |= self._following[step]
        return steps, data[used:]

    def _link(self, pattern: Pattern, following: int) -> int:
        """Add the pattern's steps in front of the `following` ones, and return those that can come first."""
        self._parts += 1 + len(pattern)
        if self._parts > _MOST_PARTS:
            raise _TooLarge
        for part in reversed(pattern):
            if isinstance(part, Step):
                following = self._add(part.characters, following)
            elif isinstance(part, Either):
                first = 0
                for branch in part.branches:
                    first |= self._link(branch, following)
                following = first
            else:
                following = self._link_repeat(part, following)
        return following

    def _link_repeat(self, repeat: Repeat, following: int) -> int:
        first = following
        if repeat.most is None:
            loop = self._add((), 0)  # stands for the body's first steps until they are known
            first = (self._link(repeat.body, following | loop) | following) & ~loop
            for step in range(loop.bit_length(), len(self._following)):
                if self._following[step] & loop:
                    self._following[step] = self._following[step] & ~loop | first
        else:
            for _ in range(repeat.most - repeat.least):
                first = self._link(repeat.body, first) | following
        for _ in range(repeat.least):
            first = self._link(repeat.body, first)
        return first

    def _add(self, characters: Characters, following: int) -> int:
        self._characters.append(characters)
        self._following.append(following)
        return 1 << len(self._following) - 1
