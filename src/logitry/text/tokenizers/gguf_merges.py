"""BPE with a GGUF file's merges. llama.cpp merges texts, not tokens, so a merge may give a text that is no token."""

from itertools import accumulate, pairwise

from tokenizers import NormalizedString, PreTokenizedString, models, pre_tokenizers

from logitry.models.gguf.metadata import Metadata, listed

_ANY_OTHER = ""  # stands for one character, and is no token's text


def stored_bpe(
    metadata: Metadata, ids: dict[str, int], *, ignore_merges: bool = False, byte_fallback: bool = False
) -> tuple[models.BPE, list[pre_tokenizers.PreTokenizer]]:
    """The model, and what must end the pre-tokenizer."""
    # A merge's first character is never its separator, and of two equal merges the first counts.
    cuts = ((merge, merge.find(" ", 1)) for merge in dict.fromkeys(listed(metadata, "merges", str)))
    merges = [(merge[:cut], merge[cut + 1 :]) for merge, cut in cuts if 0 < cut < len(merge) - 1]
    if all(left + right in ids and left in ids and right in ids for left, right in merges):
        return models.BPE(ids, merges, ignore_merges=ignore_merges, byte_fallback=byte_fallback), []
    merger = _Merger(merges, ids if ignore_merges else {})
    lookup = models.BPE(ids, [], ignore_merges=True, byte_fallback=byte_fallback)
    return lookup, [pre_tokenizers.PreTokenizer.custom(merger)]


class _Merger:
    """Cuts each word into the texts that the merges leave. One that is no token then falls into its characters."""

    def __init__(self, merges: list[tuple[str, str]], whole_words: dict[str, int]) -> None:
        texts = dict.fromkeys([_ANY_OTHER, *(text for left, right in merges for text in (left, right, left + right))])
        self._bpe = models.BPE({text: place for place, text in enumerate(texts)}, merges, unk_token=_ANY_OTHER)
        self._whole_words = whole_words

    def pre_tokenize(self, text: PreTokenizedString) -> None:
        text.split(self._cut)

    def _cut(self, _: int, word: NormalizedString) -> list[NormalizedString]:
        if word.normalized in self._whole_words:
            return [word]
        ends = accumulate(len(piece.value) or 1 for piece in self._bpe.tokenize(word.normalized))
        return [part for start, end in pairwise([0, *ends]) if (part := word[start:end]) is not None]
