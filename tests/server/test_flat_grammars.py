"""The regular expression of a custom tool's Lark grammar, against llguidance's reading of the grammar itself."""

import itertools
import re

import llguidance
import pytest

from logitry.service.tools.flat_grammars import as_regex
from tests.refusals import refused

TEXTS = ["".join(letters) for length in range(5) for letters in itertools.product('aB1 \n."', repeat=length)]


@pytest.mark.parametrize(
    "grammar",
    [
        'start: "a" line+ "."?\nline: ("1" | "\\"") /(.*)/ LF -> line\n\n%import common.LF\n',
        '// A comment\n?start: one\n  | two  # another\none: "b"i ["."]\ntwo: "0".."9" ~ 2..3 | "." ~ 2',
        'start: (WORD | INT) (" " ESCAPED_STRING)? NEWLINE*\n%import common (WORD, INT, ESCAPED_STRING, NEWLINE)',
        "start: AMOUNT /b|a/i{1,2}\n%import common.SIGNED_NUMBER -> AMOUNT",
        'start: PAIR "." last\nlast: "1" |\nPAIR: "a" "B"\n%ignore " "\n%ignore /\\n/',
    ],
)
def test_the_same_texts_match(grammar):
    matcher = llguidance.LLMatcher(llguidance.LLTokenizer("byte"), grammar, log_level=0)
    assert not matcher.is_error(), matcher.get_error()

    def is_sentence(text):
        fresh = matcher.deep_copy()
        return fresh.consume_tokens(list(text.encode())) and fresh.is_accepting()

    pattern = re.compile(as_regex("format", grammar))
    texts = [text for text in TEXTS if "%ignore" not in grammar or text == text.strip()]  # llguidance skips only within
    expected = list(filter(is_sentence, texts))
    assert expected and list(filter(pattern.fullmatch, texts)) == expected


@pytest.mark.parametrize(
    ("grammar", "cause"),
    [
        ('start: "(" start ")" | "a"', "start is recursive"),
        ("start: missing", "missing is not defined"),
        ("start: %json {}", "not understood"),
        ("start: r0\n" + "".join(f"r{n}: r{n + 1} r{n + 1}\n" for n in range(60)) + 'r60: "a"', "over the limit"),
        ("start: r0\n" + "".join(f"r{n}: r{n + 1}\n" for n in range(2000)), "nested deeper"),
    ],
    ids=lambda value: value[:20],
)
def test_what_cannot_be_enforced_is_refused(grammar, cause):
    with refused("format", cause):
        as_regex("format", grammar)
