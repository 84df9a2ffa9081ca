"""Whole words in a growing text, against the `regex` package's Unicode word boundaries and case folding."""

import itertools

import pytest
import regex
from hypothesis import given, settings
from hypothesis import strategies as st

from logitry.text.words import Lexicon, Scan, key_of

WORDS = st.text("abAéÉßsSяЯ1_", min_size=1, max_size=2)
PHRASES = st.lists(WORDS, min_size=1, max_size=2).map(" ".join)


@settings(max_examples=100)
@given(st.lists(PHRASES, min_size=1, max_size=6), st.data())
def test_it_finds_what_a_regex_does_however_the_bytes_come(phrases, data):
    parts = st.sampled_from([*phrases, *map(str.upper, phrases), " ", "\n ", "—", "."]) | WORDS
    text = "".join(data.draw(st.lists(parts, max_size=8)))
    cuts = sorted(data.draw(st.lists(st.integers(0, len(text.encode())), max_size=9)))
    lexicon, scan, found = Lexicon(map(key_of, phrases)), Scan(), []
    for position, (start, stop) in enumerate(itertools.pairwise([0, *cuts, None])):
        undecided = scan.undecided_from(position)
        scan, matches = lexicon.after(scan, text.encode()[start:stop], position)
        found += matches
        assert all(match.start >= undecided for match in matches)
    patterns = {phrase: r"\b" + phrase.casefold().replace(" ", r"\s+") + r"\b" for phrase in phrases}
    expected = {key_of(phrase) for phrase, pattern in patterns.items() if regex.search(pattern, text.casefold())}
    assert {key for key, _ in found + lexicon.at_end(scan)} == expected


@pytest.mark.parametrize(
    ("phrase", "having", "lacking"),
    [
        ("cat", ["the cat's", "CAT-flap", "猫cat猫"], ["cats", "bobcat", "cat_1", "cat\u0301"]),
        ("straße", ["STRASSE"], ["straßen"]),
        ("café", ["CAFE\u0301"], ["cafe", "cafés"]),
        ("don't", ["Don\u2019t"], ["dont"]),
        ("c++", ["C++20"], ["abc++"]),
        ("猫", ["小猫咪"], []),
        ("か", ["あかい"], ["が"]),
        ("แมว", ["ฉันรักแมวมาก"], []),
        ("고양이", ["그 고양이 는"], ["고양이는"]),
        ("कम", ["बहुत कम है"], ["कमी"]),
    ],
)
def test_what_a_word_is(phrase, having, lacking):
    lexicon = Lexicon([key_of(phrase)])
    assert [text for text in having + lacking if lexicon.is_in(text)] == having


def test_a_line_break_in_json_is_no_letter():
    lexicon = Lexicon(["cat", "big dog"], is_json=True)
    assert lexicon.find(rb'"a\nC\u0061t big\n dog"') == {"cat", "big dog"} and not lexicon.find(rb'"a\\ncat"')


def test_a_ban_reads_escapes_wherever_a_string_may_be():
    lexicon = Lexicon(["cat", "angle", "temp"], banned=["cat", "angle", "temp"])
    assert lexicon.find(rb'Well. <tool_call>{"a": "b\ncat", "c": "\u0061ngle"}') == {"cat", "angle"}
    assert lexicon.find(b'"C:\\temp"\nThen \\rangle') == {"temp"}
