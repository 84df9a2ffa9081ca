"""/openapi.json against the routes that it describes."""

import json
from pathlib import Path

import jsonschema
import openapi_spec_validator
import pytest

from logitry.server.app import create_app
from logitry.service.options import ServeOptions
from tests.server.serving import CHAT, COMPLETIONS, HELLO, MESSAGES, RESPONSES

QUESTION = {"instructions": "Kind?"}
LEAST = {
    COMPLETIONS: {"prompt": "a"},
    CHAT: {"messages": HELLO},
    MESSAGES: {"messages": HELLO},
    f"{MESSAGES}/count_tokens": {"messages": HELLO},
    RESPONSES: {"input": "a"},
    f"{RESPONSES}/input_tokens": {"input": "a"},
    "/v1/rank": {"prompt": "a", "candidates": ["b"]},
    "/v1/decisions": {"input": "a", "questions": [QUESTION | {"type": "predicate"}]},
    "/v1/systemone": {"state": "a", "questions": {"kind": QUESTION | {"type": "noul"}}},
    "/tokenize": {"messages": HELLO},
    "/detokenize": {"tokens": [5]},
}


@pytest.fixture(scope="module")
def described(server):
    return server.http.get("/openapi.json").json()


def validator(described, route):
    [content] = described["paths"][route]["post"]["requestBody"]["content"].values()
    return jsonschema.Draft202012Validator(content["schema"])


def test_it_has_every_route(described):
    routes = create_app(None, ServeOptions(), ()).routes
    served = {(method.lower(), route.path_format) for route in routes for method in route.methods - {"HEAD"}}
    listed = {(method, path) for path, methods in described["paths"].items() for method in methods}
    assert listed == served - {("get", "/"), ("get", "/playground/{name}")}


def test_it_is_valid(described):
    openapi_spec_validator.validate(described)


@pytest.mark.parametrize(
    ("fields", "is_good"),
    [
        ({"logit_bias": {"5": 1}, "stop": "a", "logprobs": True, "top_k": None, "sequence_bias": [[[5], 1]]}, True),
        ({"logit_bias": [[5, 1]], "beam_width": 2, "early_stopping": "never", "guided_choice": ["a"]}, True),
        *((bad, False) for bad in ({"top_p": 2}, {"n": 0}, {"stop": 3}, {"ignore_eos": "yes"}, {"topk": 1})),
        *((bad, False) for bad in ({"audio": {}}, {"messages": None}, {"stream": "yes"}, {"tool_choice": "any"})),
    ],
)
def test_it_agrees_with_the_server(server, described, fields, is_good):
    is_valid = validator(described, CHAT).is_valid(server.body(CHAT, **fields))
    assert is_valid == server.post(CHAT, **fields).is_success == is_good


def test_what_agents_send_is_valid(described):
    for path in Path(__file__).with_name("agent_requests").glob("*.json"):
        body = json.loads(path.read_text())
        validator(described, MESSAGES if "messages" in body else RESPONSES).validate(body)


@pytest.mark.slow
@pytest.mark.parametrize("route", LEAST)
def test_the_server_takes_nothing_that_it_rules_out(server, described, route):
    schema, taken = validator(described, route), []
    least = LEAST[route] | ({"max_tokens": 1} if "max_tokens" in schema.schema["properties"] else {})
    assert schema.is_valid(least) and server.http.post(route, json=least).is_success
    for name in schema.schema["properties"]:
        for value in (None, True, 2, 0.5, "a", ["a"], [5], {"a": 1}):
            body = least | {name: value}
            if not schema.is_valid(body) and server.http.post(route, json=body).is_success:
                taken.append((name, value))
    assert taken == []
