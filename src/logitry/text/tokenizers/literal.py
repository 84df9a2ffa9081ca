"""Text that is data: whatever it spells, no part of it becomes a special token.

Such text gets a mark wherever a special token's name may begin. The marks survive a chat template. A name with a mark
inside it is cut there, and its parts are encoded one by one. Any other mark is dropped, and changes nothing.
"""

import bisect
import itertools
import re
import secrets
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import tokenizers

MARK = f"cut{secrets.token_hex(16)}"
_TAG = re.compile(r"<.+>|\[.+\]")  # some markers, such as <think>, are added tokens that are not called special


class LiteralText:
    def __init__(
        self,
        loaded: tokenizers.Tokenizer,
        encode: Callable[[str, bool], list[int]],
        spell: Callable[[Sequence[str], str], list[list[int]]],
    ) -> None:
        self._encode, self._spell = encode, spell
        added = [entry for entry in loaded.get_added_tokens_decoder().values() if len(entry.content) > 1]
        self._names = sorted({entry.content for entry in added if entry.special or _TAG.fullmatch(entry.content)})
        self._longest = max(map(len, self._names), default=0)
        by_initial = itertools.groupby(self._names, key=lambda name: name[0])
        # It takes only the first character, so that it also finds names that overlap.
        options = [f"{re.escape(first)}(?=({_any_of(name[1:] for name in same)}))" for first, same in by_initial]
        self._special = re.compile("|".join(options) or "(?!)")
        self._initials = frozenset(name[0] for name in self._names)

    def spell(self, texts: Sequence[str], param: str) -> list[list[int]]:
        """As Tokenizer.spell."""
        spelled = self._spell(texts, param)
        if self._special.search("\n".join(texts)):
            for index, text in enumerate(texts):
                if len(parts := self._parts(self.marked([(text, True)]))) > 1:
                    spelled[index] = list(itertools.chain.from_iterable(self._spell(parts, param)))
        return spelled

    def marked(self, parts: Sequence[tuple[str, bool]]) -> str:
        """The parts joined, for `encode`. Each says whether it is data."""
        text = "".join(part for part, _ in parts)
        is_data = b"".join(bytes([flag]) * len(part) for part, flag in parts)
        starts = {start for start, stop in self._spans(text) if 1 in is_data[start:stop]}
        starts.update(start for start in self._unfinished(text) if is_data[start])
        return MARK.join(_cut_at(text, sorted(start + 1 for start in starts)))

    def marked_within(self, value: Any) -> Any:
        """A value like JSON's, in which every string is data."""
        if isinstance(value, str):
            return value if self._initials.isdisjoint(value) else self.marked([(value, True)])
        if isinstance(value, Mapping):
            return {self.marked_within(key): self.marked_within(each) for key, each in value.items()}
        return list(map(self.marked_within, value)) if isinstance(value, list | tuple) else value

    def encode(self, marked: str, add_special_tokens: bool) -> list[int]:
        """As Tokenizer.encode."""
        first, *others = self._parts(marked)
        tokens = self._encode(first, add_special_tokens)
        if not others:
            return tokens
        bare = self._encode(first, False)
        end = next(stop for stop in range(len(tokens), -1, -1) if tokens[:stop][stop - len(bare) :] == bare)
        return [*tokens[:end], *itertools.chain.from_iterable(self._spell(others, "prompt")), *tokens[end:]]

    def _parts(self, marked: str) -> list[str]:
        pieces = marked.split(MARK)
        text, marks = "".join(pieces), list(itertools.accumulate(map(len, pieces)))
        inside = ((marks[bisect.bisect(marks, start)], stop) for start, stop in self._spans(text))
        return _cut_at(text, sorted({mark for mark, stop in inside if mark < stop}))

    def _spans(self, text: str) -> Iterable[tuple[int, int]]:
        return ((found.start(), found.end(found.lastindex or 0)) for found in self._special.finditer(text))

    def _unfinished(self, text: str) -> Iterable[int]:
        """Where a name begins that the next text could finish, once a template has trimmed this one."""
        text = text.rstrip()
        for start in range(max(len(text) - self._longest, 0), len(text)):
            if text[start] in self._initials:
                place = bisect.bisect(self._names, text[start:])
                if any(name.startswith(text[start:]) for name in self._names[place : place + 1]):
                    yield start


def _cut_at(text: str, cuts: list[int]) -> list[str]:
    return [text[start:stop] for start, stop in itertools.pairwise([0, *cuts, len(text)])]


def _any_of(texts: Iterable[str]) -> str:
    return "|".join(map(re.escape, sorted(texts, key=len, reverse=True)))
