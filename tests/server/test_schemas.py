"""The ways in which clients ask for JSON."""

import json
import re

import pytest

from tests.checkpoints import EOS
from tests.server.serving import CHAT, serving

OPEN = {"type": "object", "properties": {"n": {"enum": [True, None]}}}
CLOSED = OPEN | {"required": ["n"], "additionalProperties": False}
TAG = {"structures": [{"begin": "<f=add>", "schema": CLOSED, "end": "</f>"}], "triggers": ["<f="]}


def texts(server, **fields):
    choices = server.answer(CHAT, **{"max_tokens": 30, "n": 16, "temperature": 9, "seed": 1} | fields)["choices"]
    return [choice["message"]["content"] for choice in choices]


@pytest.mark.parametrize(
    "spelt",
    [
        {"guided_json": OPEN, "disable_additional_properties": True, "guided_decoding_backend": "outlines"},
        {"structured_outputs": {"json": OPEN, "disable_additional_properties": True}},
        {"structured_outputs": {"json": CLOSED, "disable_any_whitespace": True, "disable_fallback": True}},
        {"response_format": {"type": "json_object", "schema": CLOSED}},
    ],
)
def test_other_spellings_of_a_closed_schema(server, spelt):
    assert set(texts(server, **spelt)) == {'{"n": true}', '{"n": null}'}


@pytest.mark.parametrize(
    "spelt", [{"guided_whitespace_pattern": ""}, {"structured_outputs": {"whitespace_pattern": ""}}]
)
def test_a_whitespace_pattern(server, spelt):
    assert set(texts(server, guided_json=CLOSED, **spelt)) == {'{"n":true}', '{"n":null}'}


def test_a_tools_arguments_are_closed(server):
    tools = [{"type": "function", "function": {"name": "f", "parameters": OPEN}}]
    choices = server.answer(CHAT, tools=tools, tool_choice="required", max_tokens=40, n=16, temperature=9, seed=1)[
        "choices"
    ]
    arguments = {choice["message"]["tool_calls"][0]["function"]["arguments"] for choice in choices}
    assert arguments == {'{"n": true}', '{"n": null}'}


def test_the_server_can_open_schemas_by_default(tiny_model, server):
    with serving(tiny_model, "--dtype", "float32", "--no-disable-additional-properties") as opening:
        assert texts(server, guided_json=OPEN) == texts(server, guided_json=CLOSED) != texts(opening, guided_json=OPEN)
        assert texts(opening, guided_json=OPEN, disable_additional_properties=True) == texts(server, guided_json=OPEN)


@pytest.mark.parametrize(
    "spelt",
    [
        {"structured_outputs": {"structural_tag": json.dumps(TAG)}},
        {"response_format": {"type": "structural_tag"} | TAG},
    ],
)
def test_a_trigger_starts_a_structure(server, spelt):
    pieces = ["<", "f", "=", "add", ">", "</", '{"', "n", '":', " ", "true", "}"]
    ids = [
        token for piece in pieces for token in server.http.post("/tokenize", json={"prompt": piece}).json()["tokens"]
    ]
    bias = dict.fromkeys(ids, 30) | dict.fromkeys(ids[:3], 60) | {EOS: 58}
    found = texts(server, logit_bias=bias, temperature=3, max_tokens=300, n=32, **spelt)
    calls = r'<f=add>\{"n": (true|null)\}</f>'
    assert any(re.search(calls, text) for text in found)
    assert not any("<f=" in re.sub(calls, " ", text)[:-25] for text in found)


@pytest.mark.parametrize(
    ("tag", "saying"),
    [
        ("{", "not JSON"),
        ({"type": "structural_tag", "format": {}}, "format"),
        (TAG | {"triggers": ["<g="]}, "begin"),
        (TAG | {"structures": [TAG["structures"][0] | {"schema": {"$ref": "#/nowhere"}}]}, "nowhere"),
    ],
)
def test_a_bad_structural_tag_is_named(server, tag, saying):
    error = server.post(CHAT, structured_outputs={"structural_tag": tag}).json()["error"]
    assert error["param"].startswith("structured_outputs.structural_tag") and saying in error["message"]
