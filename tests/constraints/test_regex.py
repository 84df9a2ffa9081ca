import itertools
import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from logitry import InvalidRequest
from logitry.constraints.regexes import regex
from logitry.constraints.regexes.patterns import Definitions, written_set
from tests.constraints.strategies import LOOKAROUNDS, REGEXES
from tests.refusals import refused


def accepts(constraint, text):
    return constraint.match([], text.encode()) is not None


@settings(max_examples=300)
@given(source=REGEXES, texts=st.lists(st.text("abA0 ./&\n{x", max_size=4), min_size=10, max_size=10))
def test_matching_equals_re_on_ascii(compiled, source, texts):
    constraint = compiled(guided_regex=source)
    assert [accepts(constraint, text) for text in texts] == [bool(re.fullmatch(source, text)) for text in texts]


def texts_over(alphabet, longest):
    return ["".join(letters) for size in range(longest + 1) for letters in itertools.product(alphabet, repeat=size)]


def admitted(compiled, texts, **fields):
    try:
        constraint = compiled(**fields)
    except InvalidRequest as refusal:
        assert "allows no token" in str(refusal)
        return set()
    return {text for text in texts if accepts(constraint, text)}


def texts_for(source, alphabet):
    """Before Python 3.14, \\B never matches in an empty text."""
    return texts_over(alphabet, 3)[r"\B" in source :]


@settings(max_examples=60)
@given(source=LOOKAROUNDS)
def test_lookaround_equals_re_on_ascii_and_is_no_wider_elsewhere(compiled, source):
    texts = texts_for(source, "ab 0\né")
    found = admitted(compiled, texts, guided_regex=source)
    expected = {text for text in texts if re.fullmatch(source, text)}
    assert found <= expected
    assert all("é" in text and r"\w" in source for text in expected - found)


@settings(max_examples=50)
@given(source=LOOKAROUNDS, negated=st.booleans())
def test_a_search_equals_re_on_one_ascii_line_and_is_no_wider_elsewhere(compiled, source, negated):
    texts = texts_for(source, "ab 0\né")
    definitions = Definitions()
    start = definitions.terminal(regex.searched(source, written_set, negated, definitions.terminal))
    found = admitted(compiled, texts, guided_grammar=f"start: {start}\n{definitions}")
    expected = {text for text in texts if bool(re.match(f"(?s:.*)(?:{source})", text)) != negated}
    assert found <= expected
    assert all("é" in text or text.endswith("\n") for text in expected - found)


@settings(max_examples=50)
@given(source=LOOKAROUNDS)
def test_a_schemas_pattern_equals_re_on_one_ascii_line(compiled, source):
    texts = [text for text in texts_for(source, 'ab 0"') if len(text) < 3 or '"' not in text]
    schema = {"type": ["string", "null"], "pattern": source}
    assert admitted(compiled, map(json.dumps, texts), guided_json=schema) == {
        json.dumps(text) for text in texts if re.match(f"(?s:.*)(?:{source})", text)
    }


@settings(max_examples=50)
@given(source=LOOKAROUNDS.map("(?a){}".format))
def test_intersections_equal_re(compiled, source):
    """These stand in where the whole pattern's automaton would be too large."""
    texts = texts_for(source, "ab 0\n")
    found = admitted(compiled, texts, guided_grammar=f"start: TEXT\nTEXT: {regex.terminal(regex.parse(source))}")
    assert found == {text for text in texts if re.fullmatch(source, text)}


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
        (r"(?!\d).", "é", "٣"),
        (r"\bcafé\b.*", "café au lait", "cafés"),
        (r"(?=.*[a-z])(?=.*[A-Z])(?=.*\d)(?=.*[^\w\s])\S{8,64}", "Tr0ub4dor&3", "Tr0ub4dor33"),
        (r"(?=.{1,253}$)((?!-)[a-z\d-]{1,63}(?<!-)\.)+[a-z]{2,6}", "a-b.example.org", "a-.example.org"),
        (r"((?!spam|eggs|bacon|sausage).)*", "spa, egg and beacon", "a sausage"),
        (r"[a-z ]{0,500}\bcat\b[a-z ]{0,500}", "a cat", "a bobcat"),
        (r"(\b\w+\b[ ,]*){1,100}", "one, two", " one"),
        (r"P(?!$)(\d+Y)?(\d+M)?(\d+D)?(T(?=\d)(\d+H)?(\d+M)?(\d+S)?)?", "P1DT2S", "P1DT"),
        (r"(?m)^.{1,500000}$", "a line", "two\nlines"),
        (r"(?m)(^- .+$\n?){2}", "- a\n- b", "- a- b"),
    ],
)
def test_the_dialect(compiled, source, inside, outside):
    constraint = compiled(guided_regex=source)
    assert accepts(constraint, inside) and re.fullmatch(source, inside)
    assert not accepts(constraint, outside)


@settings(max_examples=150)
@given(source=REGEXES | LOOKAROUNDS.map("{}|b".format), bans=st.booleans(), random=st.randoms(use_true_random=False))
def test_shared_masks_equal_those_computed_afresh(compiled, look, source, bans, random):
    fields = {"stop_token_ids": [1]} if bans else {}
    shared = compiled(guided_regex=source, **fields)
    fresh = compiled(guided_grammar=regex.lark(regex.parse(source)), **fields)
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
        (r"(a)\1", "backreference"),
        ("a^b", "allows no token"),
        (r".*(?<=a.{30})\b.*", "too many combinations"),
        ("a*+", "possessive"),
        ("[[:alpha:]]", "POSIX"),
        (r"\p{L}", "bad escape"),
        (r"[^\s\S]", "allows no token"),
        ("a{99999999999}", "too large"),
        pytest.param("(" * 50_000 + ")" * 50_000, "invalid", id="deep"),
        pytest.param(r"\W" * 1000, "too complex", id="many classes"),
        pytest.param("a" * 100_001, "limit of 100000", id="long"),
    ],
)
def test_refusals(compiled, source, saying):
    with refused("guided_regex", saying):
        compiled(guided_regex=source)
