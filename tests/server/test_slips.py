"""Where no grammar holds a model, it slips. A client then gets the call that was meant, or text: never another call."""

import json
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from logitry.contract.outputs import Delta
from logitry.service.tools.events import merged
from logitry.service.tools.formats import FORMATS
from logitry.service.tools.marked_parser import MarkedParser
from logitry.service.tools.turn import Thinking, Turn
from logitry.text.chat import conventions

FORMS = {
    "json": FORMATS[conventions.TAGGED_JSON_CALLS],
    "xml": FORMATS[conventions.TAGGED_XML_CALLS],
    "glm": FORMATS[conventions.TAGGED_KEY_VALUE_CALLS],
    "gemma": FORMATS[conventions.GEMMA_CALLS],
    "lfm": FORMATS[conventions.LFM_CALLS],
    "olmo": FORMATS[conventions.OLMO_CALLS],
    "mistral": FORMATS[conventions.MISTRAL_CALLS],
    "listed": FORMATS[conventions.MISTRAL_LISTED_CALLS],
    "granite": FORMATS[conventions.GRANITE_CALLS],
    "gptoss": FORMATS[conventions.GPT_OSS_CHANNELS],
    "llama": FORMATS[conventions.LLAMA_CALLS],
}
TYPES = {
    "room": {"type": "string"},
    "level": {"type": "integer"},
    "note": {"type": "string"},
    "more": {"type": "array"},
}
FUNCTIONS = {"lamp": {"parameters": {"properties": TYPES}}, "clock": {}}
HALL = {"room": "hall", "level": 3}
MARKERS = SimpleNamespace(  # a token is a byte
    opening=b"<think>", closing=b"</think>", vocabulary=SimpleNamespace(pieces=[bytes([n]) for n in range(256)])
)
each_form = pytest.mark.parametrize("name", FORMS)
quick = settings(max_examples=20)
values = st.recursive(st.none() | st.booleans() | st.integers() | st.text('a"\\\n}],é'), st.lists, max_leaves=4)
arguments = st.fixed_dictionaries(
    {"room": st.text("ab\"'\\\n\t }]),:é😀")}, optional={"level": st.integers(), "more": st.lists(values, max_size=2)}
)


def written(name, given=HALL, tool="lamp"):
    return FORMS[name].written([{"name": tool, "arguments": given}])


def turn_of(name, deltas, thinking=None, **options):
    turn = Turn(MarkedParser(FORMS[name], FUNCTIONS, True, **options), thinking)
    events = merged(event for delta in deltas for event in turn.read(delta))
    calls = [(each.name, json.loads(each.text, parse_constant=pytest.fail)) for each in events if each.kind == "call"]
    assert turn.has_called == bool(calls)
    return *("".join(each.text for each in events if each.kind == kind) for kind in ("thought", "text")), calls


def read(name, text, ending=("stop", None), thinking=None, **options):
    """The content and the calls, which must be the same however the text arrives."""
    results = [
        turn_of(
            name, [*(Delta(0, piece, []) for piece in pieces), Delta(0, last, [], None, *ending)], thinking, **options
        )
        for pieces, last in [([], text), (text, ""), ([text[n : n + 7] for n in range(0, len(text), 7)], "")]
    ]
    assert results[0] == results[1] == results[2]
    return results[0][1:]


def called(given=HALL, content=""):
    return content, [("lamp", given)]


@quick
@each_form
@given(arguments)
def test_a_call_is_read_back_with_or_without_its_closing(name, given):
    text = written(name, given)
    assert read(name, text) == read(name, text.removesuffix(FORMS[name].closing)) == called(given)


@quick
@each_form
@given(st.text("a\n\r\t\x01"))
def test_raw_control_characters_in_strings(name, room):
    given = {"room": f"({room})", "more": [f"({room})"]}
    assert read(name, written(name, given).replace(json.dumps(room)[1:-1], room)) == called(given)


@each_form
def test_a_missing_opening(name):
    form = FORMS[name]
    text = written(name).removeprefix("<|channel|>commentary " if name == "gptoss" else form.opening)
    assert read(name, text) == called()
    has_a_marker_left = name not in ("listed", "granite", "llama")
    assert read(name, f"On it.\n\n{text}") == (
        called(content="On it.") if has_a_marker_left else (f"On it.\n\n{text}", [])
    )
    if name not in ("gptoss", "llama"):
        assert read(name, text, is_constrained=True) == (text, [])  # it has evaded the grammar


@pytest.mark.parametrize("name", [name for name in FORMS if name not in ("xml", "glm")])
def test_a_missing_last_bracket(name):
    text, end = written(name), len(written(name)) - len(FORMS[name].closing)
    for place in (place for place in range(end - 3, end) if text[place] in "})]"):
        assert read(name, text[:place] + text[place + 1 :]) == called()


@quick
@pytest.mark.parametrize("name", ["xml", "glm"])
@given(st.lists(st.booleans(), min_size=3, max_size=3), st.text("a \n<>/").map("({})".format))
def test_missing_closing_tags_of_arguments(name, kept, room):
    given, closing = {"room": room, "level": 3, "note": "dim"}, FORMS[name].syntax.after_value
    *parts, tail = written(name, given).split(closing)
    assert read(name, "".join(part + closing * keep for part, keep in zip(parts, kept, strict=True)) + tail) == called(
        given
    )


@each_form
def test_a_tag_inside_a_value(name):
    for tag in {*FORMS[name].markers(), "</function>", "</parameter>\n</function>\n</tool_call>", "<parameter=level>"}:
        for room in (f"a {tag} b", f"a {tag} b {tag} c", *([f"a\n{tag}\nb"] if "=" not in tag else [])):
            given = {"room": room, "level": 3}
            assert read(name, written(name, given)) == called(given)


@pytest.mark.parametrize("name", [name for name in FORMS if name != "gemma"])
def test_a_value_that_quotes_whole_calls(name):
    given = {"note": f"Write:\n{written(name)}\n{written(name, {}, 'clock')}\nand so on.", **HALL}
    assert read(name, written(name, given)) == called(given)


@each_form
@pytest.mark.parametrize("ending", [("length", None), ("stop", "END")])
def test_a_call_that_is_cut_short_is_text(name, ending):
    given = {"room": f"a {FORMS[name].closing} b", "more": [1, 2], "level": 345}
    text = written(name, given)
    for length in range(len(text)):
        content, calls = turn_of(name, [Delta(0, text[:length], [], None, *ending)])[1:]
        assert calls == called(given)[1] if calls else content == text[:length]
    assert read(name, text, ending) == called(given)


@pytest.mark.parametrize(
    ("name", "text", "result"),
    [
        ("json", '<tool_call>{"arguments": {"level":1}, "name": "lamp"}</tool_call>', called({"level": 1})),
        ("json", '<tool_call>{"name": "lamp"}</tool_call>', called({})),
        ("json", '<tool_call>{"name": "lamp", "arguments": "{\\"level\\": 1}"}</tool_call>', called({"level": 1})),
        ("json", "<tool_call>{'name': 'lamp', 'arguments': {'more': [True,],}}}</tool_call>", called({"more": [True]})),
        ("json", r'<tool_call>{"name": "lamp", "arguments": {"room": "\d+"}}</tool_call>', called({"room": r"\d+"})),
        ("json", f"Use <tool_call> so:\n{written('json')}\nDone.", called(content="Use <tool_call> so:Done.")),
        ("llama", f"<|python_tag|>{written('llama')}; {written('llama')}", ("", [("lamp", HALL)] * 2)),
        ("xml", "<function=lamp><parameter=room>hall<parameter=level>3</parameter></function>", called()),
        ("xml", written("xml").replace("</function>", ""), called()),
        (
            "glm",
            "lamp\n<arg_key>room</arg_key>\n<arg_value>hall\n<arg_key>level</arg_key><arg_value>3\n</tool_call>",
            called(),
        ),
    ],
)
def test_other_slips_that_have_one_meaning(name, text, result):
    assert read(name, text) == result


@pytest.mark.parametrize(
    ("name", "text"),
    [
        *(
            ("json", f'<tool_call>\n{{"name": "lamp", {rest}\n</tool_call>')
            for rest in (
                '"arguments": {"room": "the "big" hall"}}',
                '"arguments": {"room": "hall", attic", "level": 3}}',
                '"arguments": {"room": hall}}',
                '"arguments": {"room": "hall}}',
                '"arguments": {"room": "hall",',
                r'"arguments": {"room": "C:\new\dir"}}',
                '"arguments": {"level": NaN}}',
                '"arguments": {"level": 1, "level": 2}}',
                '"arguments": {"room": "hall"}, "level": 3}',
                '"arguments": {"room": "hall"}}, "level": 3}',
                '"room": "hall"}',
                '"arguments": {"more": ' + "[" * 5000,
            )
        ),
        ("json", 'A call is {"name": "lamp", "arguments": {}}'),
        ("xml", "I would use <function=lamp>"),
        ("xml", written("xml", {"room": "a", "other": "b"}).replace("a\n</parameter>", "a")),
        ("xml", written("xml").replace("hall\n</parameter>", "hall </parameter> attic")),
        ("xml", written("xml").replace("level", "room")),
        ("glm", written("glm", tool="old_lamp").removeprefix("<tool_call>")),
        ("gemma", written("gemma", {"room": "a", "note": "b"}).replace('a<|"|>', "a")),
        ("olmo", "<function_calls>lamp('hall', level=3)</function_calls>"),
        ("olmo", "Try lamp(level=3) later."),
    ],
    ids=lambda value: value[:90],
)
def test_what_has_no_one_meaning_stays_text(name, text):
    assert read(name, text) == (text, [])


@quick
@each_form
@given(st.data())
def test_any_text_gives_json_or_stays_whole(name, data):
    form = FORMS[name]
    pieces = [written(name), form.opening, *sorted(form.markers()), "<parameter=room>", "lamp", *'{}[]("\\:,< \n']
    text = "".join(data.draw(st.lists(st.sampled_from(pieces), max_size=12)))
    cut = data.draw(st.integers(0, len(text)))
    text = text[:cut] + text[cut + data.draw(st.integers(0, 3)) :]
    content, calls = read(name, text)
    assert calls or content == text or any(noise in text for noise in form.noise)


def test_text_is_passed_on_as_it_comes():
    parser = MarkedParser(FORMS["olmo"], FUNCTIONS, True)
    pieces = ["The la", "mp is on. ", "<func", "tion_calls>"]
    assert ["".join(e.text for e in parser.feed(piece, False)) for piece in pieces] == ["The", " lamp is on.", "", ""]


def thought(name, thinking, closing="", answer="", finish_reason="stop"):
    """With the thinking kept apart, streamed and not."""
    tokens, apart = list((thinking + closing + answer).encode()), Thinking(MARKERS, False, True)
    pieces = [*(Delta(0, "", [], reasoning=each) for each in thinking), *(Delta(0, each, []) for each in answer)]
    whole = turn_of(name, [Delta(0, answer, tokens, None, finish_reason, None, thinking)], apart)
    assert turn_of(name, [*pieces, Delta(0, "", tokens, None, finish_reason)], apart) == whole
    return whole


@pytest.mark.parametrize("name", [name for name in FORMS if name != "llama"])
def test_only_a_call_that_ends_unclosed_thinking_counts(name):
    call, musing = written(name), f"Maybe {written(name, {}, 'clock')} or no."
    assert thought(name, f"{musing}\n{call}\n") == (musing, *called())
    assert thought(name, musing) == (musing, "", [])
    assert thought(name, call, "</think>") == thought(name, call, finish_reason="length") == (call, "", [])
    assert thought(name, musing, "</think>", f"Now. {call}") == (musing, *called(content="Now."))
    for start in ("<think>", ""):
        in_text = Thinking(MARKERS, is_open=not start, is_apart=False)
        closed = f"{start}{musing}{call}</think>"
        assert read(name, f"{closed}\n\nNo.", thinking=in_text) == (f"{closed}\n\nNo.", [])
        assert read(name, f"{closed}\n\n{call}", thinking=in_text) == called(content=closed)
        assert read(name, f"{start}{musing}\n{call}", thinking=in_text) == called(content=start + musing)
    assert read(name, f"<thin {call}", thinking=Thinking(MARKERS, False, False)) == called(content="<thin")
