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

MARK = f"cut{secrets.token_hex(6)}"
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
        names = sorted({entry.content for entry in added if entry.special or _TAG.fullmatch(entry.content)})
        whole, begun = [], []
        for first, rests in _by_initial(names):
            # Each takes only the first character, so that it also finds names that overlap.
            whole.append(f"{re.escape(first)}(?=({_any_of(rests)}))")
            # A template may join a text to the next, or delete a switch such as /think from it.
            begun.append(rf"{re.escape(first)}(?=[/{re.escape(''.join({rest[0] for rest in rests}))}]|\s*\Z)")
        self._name, self._beginning = (re.compile("|".join(options) or "(?!)") for options in (whole, begun))

    def spell(self, texts: Sequence[str], param: str) -> list[list[int]]:
        """As Tokenizer.spell."""
        spelled = self._spell(texts, param)
        if self._name.search("\n".join(texts)):
            for index, text in enumerate(texts):
                if len(parts := self._parts(self.marked([(text, True)]))) > 1:
                    spelled[index] = list(itertools.chain.from_iterable(self._spell(parts, param)))
        return spelled

    def marked(self, parts: Sequence[tuple[str, bool]]) -> str:
        """The parts joined, for `encode`. Each says whether it is data."""
        text = "".join(part for part, _ in parts)
        is_data = b"".join(bytes([flag]) * len(part) for part, flag in parts)
        starts = {start for start, stop in self._spans(text) if 1 in is_data[start:stop]}
        starts.update(found.start() for found in self._beginning.finditer(text) if is_data[found.start()])
        return MARK.join(_cut_at(text, sorted(start + 1 for start in starts)))

    def marked_within(self, value: Any) -> Any:
        """A value like JSON's, in which every string is data."""
        if isinstance(value, str):
            return self._beginning.sub(rf"\g<0>{MARK}", value)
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
        return ((found.start(), found.end(found.lastindex or 0)) for found in self._name.finditer(text))


def unmarked_length(text: str) -> int:
    return len(text) - text.count(MARK) * len(MARK)


def _cut_at(text: str, cuts: list[int]) -> list[str]:
    return [text[start:stop] for start, stop in itertools.pairwise([0, *cuts, len(text)])]


def _by_initial(texts: list[str]) -> Iterable[tuple[str, list[str]]]:
    """Of sorted texts: each first character, with what follows it."""
    groups = itertools.groupby(filter(None, texts), key=lambda text: text[0])
    return ((first, [text[1:] for text in same]) for first, same in groups)


def _any_of(texts: list[str]) -> str:
    """The longest of them. It is nested as a trie, since some vocabularies have thousands of names."""
    options = [re.escape(first) + _any_of(rests) for first, rests in _by_initial(texts)]
    if len(options) < 2 and (not options or "" not in texts):
        return "".join(options)
    return f"(?:{'|'.join(options)})" + "?" * ("" in texts)
