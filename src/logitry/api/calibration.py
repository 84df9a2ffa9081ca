"""The prompt with no content, after which a label's score is the model's liking for it (Zhao et al. 2021)."""

import re

from logitry.contract.errors import InvalidRequest

NO_CONTENT = "N/A"
_WORD = re.compile(r"[^\W\u3000-\u9fff]*")  # Chinese and Japanese mark no word's end


def without_content(texts: list[str], are_messages: bool) -> str:
    """What they share at their start and end. Messages need share nothing, since another may hold the instruction."""
    start = _shared_words(texts)
    end = _shared_words([text[len(start) :][::-1] for text in texts])[::-1]
    if len(set(texts)) < 2 or not (are_messages or (start + end).strip()):
        raise InvalidRequest(
            "calibrate can tell content from instruction only in several prompts that share the instruction. "
            f'Give it the prompt with no content instead, as in calibrate="Review: {NO_CONTENT}\\nSentiment:"',
            "calibrate",
        )
    return start + NO_CONTENT + end


def _shared_words(texts: list[str]) -> str:
    """Their common beginning, less a word that they only begin alike."""
    first, last = min(texts), max(texts)  # all others share at least what these do
    size = next((place for place, letter in enumerate(first) if letter != last[place]), len(first))
    return _WORD.sub("", first[:size][::-1], count=1)[::-1]
