import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from logitry.constraints import regex
from logitry.constraints.places import Places
from tests.constraints.strategies import REGEXES
from tests.refusals import refused


def accepts(constraint, text):
    return constraint.match([], text.encode()) is not None


@settings(max_examples=300)
@given(source=REGEXES, texts=st.lists(st.text("abA0 ./&\n{x", max_size=4), min_size=10, max_size=10))
def test_matching_equals_re_on_ascii(compiled, source, texts):
    constraint, places = compiled(guided_regex=source), Places(regex.parse(source))
    for text in texts:
        expected = bool(re.fullmatch(source, text))
        assert accepts(constraint, text) == expected
        assert bool(places.after(places.start, text.encode())[0] & 1) == expected


@pytest.mark.parametrize(
    ("source", "inside", "outside"),
    [
        (r"\d", "7", "٣"),
        (r"\D", "é", "٣"),
        (r"[^\w]", "—", "é"),
        (r"[\w\W]", "é", "ab"),
        (r"\S", "é", "\xa0"),
        (r"(?a)\W", "é", "e"),
        (r"(?i)é[^k]", "Éx", "É\u212a"),
        (r"^a$|\Ab\Z", "b", "ab"),
        (r"(?x) a \  b  # words", "a b", "ab"),
        (r"<\|im_end\|>/", "<|im_end|>/", ""),
    ],
)
def test_the_dialect(compiled, source, inside, outside):
    constraint = compiled(guided_regex=source)
    assert accepts(constraint, inside) and re.fullmatch(source, inside)
    assert not accepts(constraint, outside)


@settings(max_examples=150)
@given(source=REGEXES, bans=st.booleans(), random=st.randoms(use_true_random=False))
def test_shared_masks_equal_those_computed_afresh(compiled, look, source, bans, random):
    fields = {"stop_token_ids": [1]} if bans else {}
    shared = compiled(guided_regex=source, **fields)
    fresh = compiled(guided_grammar=f"start: /{regex.written(regex.parse(source))}/", **fields)
    for _ in range(3):
        matchers = shared.start(), fresh.start()
        for _ in range(8):
            seen = look(matchers[0])
            assert seen == look(matchers[1])
            if not seen[0]:
                break
            token = random.choice(seen[0])
            for matcher in matchers:
                matcher.advance(token)


@pytest.mark.parametrize(
    ("source", "saying"),
    [
        ("(ab", "unterminated"),
        ("(?=a)a", "lookahead"),
        (r"(a)\1", "backreference"),
        (r"a\b", "word boundary"),
        ("a^b", "anchor"),
        ("a*+", "possessive"),
        ("[[:alpha:]]", "POSIX"),
        (r"\p{L}", "bad escape"),
        (r"[^\s\S]", "allows no token"),
        ("a{99999999999}", "too large"),
        pytest.param("(" * 3000 + ")" * 3000, "invalid", id="deep"),
        pytest.param(r"\W" * 1000, "too complex", id="many classes"),
        pytest.param("a" * 100_001, "limit of 100000", id="long"),
    ],
)
def test_refusals(compiled, source, saying):
    with refused("guided_regex", saying):
        compiled(guided_regex=source)
