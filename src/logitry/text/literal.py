"""Text that is data: whatever it spells, no part of it becomes a special token.

Wherever it would, the text is cut after that token's first character, and the parts are encoded one by one.
"""

import itertools
import re
import secrets
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from logitry.text.tokenizer import Tokenizer

_TAG = re.compile(r"<.+>|\[.+\]")  # some markers, such as <think>, are added tokens that are not called special


class LiteralText:
    def __init__(self, tokenizer: "Tokenizer") -> None:
        self._tokenizer = tokenizer
        loaded = tokenizer.require("prompt")
        added = [entry for entry in loaded.get_added_tokens_decoder().values() if len(entry.content) > 1]
        names = {entry.content for entry in added if entry.special or _TAG.fullmatch(entry.content)}
        by_initial = itertools.groupby(sorted(names), key=lambda name: name[0])
        # It takes only the first character, so that it also finds names that overlap.
        options = [f"{re.escape(first)}(?=({_any_of(name[1:] for name in same)}))" for first, same in by_initial]
        self._special = re.compile("|".join(options) or "(?!)")
        self._cut = f"cut{secrets.token_hex(16)}"

    def spell(self, texts: Sequence[str], param: str) -> list[list[int]]:
        """As Tokenizer.spell."""
        spelled = self._tokenizer.spell(texts, param)
        if self._special.search("\n".join(texts)):
            for index, text in enumerate(texts):
                if len(parts := self.marked([(text, True)]).split(self._cut)) > 1:
                    spelled[index] = list(itertools.chain.from_iterable(self._tokenizer.spell(parts, param)))
        return spelled

    def marked(self, parts: Sequence[tuple[str, bool]]) -> str:
        """The parts joined, for `encode`. Each says whether it is data. The marks survive a chat template."""
        text = "".join(part for part, _ in parts)
        is_data = b"".join(bytes([flag]) * len(part) for part, flag in parts)
        names = ((found.start(), found.end(found.lastindex or 0)) for found in self._special.finditer(text))
        cuts = [start + 1 for start, stop in names if 1 in is_data[start:stop]]
        return self._cut.join(text[start:stop] for start, stop in itertools.pairwise([0, *cuts, len(text)]))

    def encode(self, marked: str, add_special_tokens: bool) -> list[int]:
        """As Tokenizer.encode."""
        first, *others = marked.split(self._cut)
        tokens = self._tokenizer.encode(first, add_special_tokens)
        if not others:
            return tokens
        bare = self._tokenizer.encode(first, False)
        end = next(stop for stop in range(len(tokens), -1, -1) if tokens[:stop][stop - len(bare) :] == bare)
        return [*tokens[:end], *itertools.chain.from_iterable(self._tokenizer.spell(others, "prompt")), *tokens[end:]]


def _any_of(texts: Iterable[str]) -> str:
    return "|".join(map(re.escape, sorted(texts, key=len, reverse=True)))
