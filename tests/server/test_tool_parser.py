"""Calls in JSON under a grammar, whose arguments are streamed."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from logitry.service.tools.events import Event, merged
from logitry.service.tools.json_parser import JsonParser

TRICKY = {"text": 'a } " </tool_call> \\', "list": [{"é": 1}]}
CALL = json.dumps({"name": "f", "arguments": TRICKY}, ensure_ascii=False)
LLAMA_CALL = CALL.replace("arguments", "parameters")
TAGGED = f"<tool_call>\n{CALL}\n</tool_call>"
F = ("f", json.dumps(TRICKY, ensure_ascii=False))


def parse(pieces, tagged, several=True):
    parser = JsonParser({"f", "g"}, tagged, several)
    events = merged(each for n, piece in enumerate(pieces, 1) for each in parser.feed(piece, last=n == len(pieces)))
    content = "".join(event.text for event in events if event.kind == "text")
    return content, [(event.name, event.text) for event in events if event.kind == "call"]


@pytest.mark.parametrize(
    ("tagged", "text", "content", "calls"),
    [
        (True, TAGGED, "", [F]),
        (True, f"Let me look.\n\n{TAGGED}\n{TAGGED}\n", "Let me look.", [F, F]),
        (True, f"{TAGGED}\nDone.", "\nDone.", [F]),
        (True, f"a <<tool_call>{CALL}", "a <", [F]),
        (True, '<tool_call>{"name": "g", "arguments": {"a": ', "", [("g", '{"a": ')]),
        (False, LLAMA_CALL, "", [F]),
        (False, f" \n{CALL}", "", [F]),
    ],
)
def test_calls_are_found_wherever_the_text_is_split(tagged, text, content, calls):
    for cut in range(len(text) + 1):
        assert parse([text[:cut], text[cut:]], tagged) == (content, calls)
    assert parse(list(text), tagged) == (content, calls)


@pytest.mark.parametrize(
    ("tagged", "text"),
    [
        (True, "Plain text that ends in <tool_c"),
        (True, CALL),
        (True, "<tool_call> is a tag "),
        (True, '<tool_call>\n{"name": "unknown", "arguments": {}}\n</tool_call>'),
        (True, '<tool_call>\n{"name": "f", "argu'),
        (True, "<tool_call>{not JSON}</tool_call>"),
        (True, '<tool_call>{"name": "f", "arguments": "Oslo"}</tool_call>'),
        (True, " " * 1000 + "x"),
        (False, f"For example {LLAMA_CALL}"),
        (False, '{"answer": {"a": 42}} is the answer'),
        (False, '{"name": ["f"]}'),
    ],
)
def test_what_is_not_a_call_stays_text(tagged, text):
    for cut in range(len(text) + 1):
        assert parse([text[:cut], text[cut:]], tagged) == (text, [])


def test_text_and_arguments_are_passed_on_as_they_come():
    parser = JsonParser({"f"}, tagged=True, several=True)
    assert parser.feed("Sure. <tool", last=False) == [Event("text", "Sure.")]
    [first] = parser.feed('_call>{"name": "f", "arguments": {"a', last=False)
    assert (first.name, first.text) == ("f", '{"a') and not parser.has_called
    assert parser.feed('": 1}}', last=False) == [Event("call", '": 1}')]
    assert parser.has_called


def test_a_second_call_is_text_where_only_one_is_allowed():
    assert parse([f"{LLAMA_CALL} {LLAMA_CALL}"], tagged=False, several=False) == (f" {LLAMA_CALL}", [F])


@given(st.lists(st.sampled_from([TAGGED, CALL, "<tool_call>", "</tool_call>", *'{}[]"\\<; \na'])), st.booleans())
def test_any_text_gives_one_result_however_it_arrives(parts, tagged):
    text = "".join(parts)
    assert parse([text], tagged) == parse([*parts, ""], tagged) == parse([*text, ""], tagged)
