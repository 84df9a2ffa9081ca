"""Responses and Messages, through their makers' clients and against their types."""

import json
from typing import Literal

import anthropic
import openai
import pydantic
import pytest
from anthropic.types import ErrorResponse, Message, RawMessageStreamEvent
from openai.types.responses import Response, ResponseStreamEvent

from logitry.api.runtime import Runtime
from logitry.service.bodies import limits
from logitry.service.endpoints import Endpoints
from logitry.service.options import ServeOptions
from logitry.service.store import HistoryStore
from tests.checkpoints import EOS
from tests.conventions import MARKERS, real_template
from tests.refusals import refused
from tests.server.serving import CHAT, COMPLETIONS, HELLO, MESSAGES, RESPONSES, serving, strict_json

KEY = "secret"
CITY = {"type": "object", "properties": {"city": {"enum": ["Oslo", "Lima"]}}, "required": ["city"]}
THINKING = {"thinking_token_budget": 4, "temperature": 0, "logit_bias": {MARKERS["</think>"]: -100, EOS: -100}}
TOOLS = {
    RESPONSES: {"tools": [{"type": "function", "name": "weather", "parameters": CITY}], "tool_choice": "required"},
    MESSAGES: {"tools": [{"name": "weather", "input_schema": CITY}], "tool_choice": {"type": "any"}},
}


class Answer(pydantic.BaseModel):
    city: Literal["Oslo", "Lima"]


@pytest.fixture(scope="module")
def thinker(marked_model):
    """A server whose template opens the thinking, and writes calls in XML."""
    with serving(
        marked_model, "--chat-template", real_template("qwen3_5_think"), "--separate-reasoning", key=KEY
    ) as one:
        own = anthropic.DefaultHttpxClient(trust_env=False)
        one.messages = anthropic.Anthropic(base_url=one.url, api_key=KEY, max_retries=0, http_client=own).messages
        yield one
        assert "Traceback" not in one.log()


def events(server, route, **fields):
    *frames, rest = server.post(route, stream=True, **fields).text.split("\n\n")
    found = [strict_json(frame.partition("\ndata: ")[2]) for frame in frames]
    assert not rest and [frame.partition("\n")[0] for frame in frames] == [f"event: {each['type']}" for each in found]
    return found


def prompt(server, route, **fields):
    tokens = server.answer(route, return_token_ids=True, max_tokens=1, **fields)["prompt_token_ids"]
    return server.http.post("/detokenize", json={"tokens": tokens}).json()["prompt"]


@pytest.mark.parametrize("search", [{}, {"beam_width": 3}, {"best_of": 3, "temperature": 1, "seed": 1}])
def test_every_dialect_gives_the_same_thinking_and_answer(thinker, search):
    extra, model = THINKING | search | {"max_tokens": 12}, thinker.model
    chat = thinker.answer(CHAT, **extra)
    [message] = [choice["message"] for choice in chat["choices"]]
    expected = [message["reasoning"], message["content"]]
    assert all(expected) and message["reasoning_content"] == expected[0]
    deltas = [chunk["choices"][0]["delta"] for chunk in thinker.chunks(CHAT, **extra)]
    assert ["".join(delta.get(key, "") for delta in deltas) for key in ("reasoning", "content")] == expected
    [choice] = thinker.answer(COMPLETIONS, prompt=prompt(thinker, CHAT), **extra)["choices"]
    assert [choice["reasoning"], choice["text"]] == expected
    thinking_tokens = chat["usage"]["completion_tokens_details"]["reasoning_tokens"]
    assert thinking_tokens in (5, 6)

    asked = {"model": model, "input": HELLO, "extra_body": extra}
    with thinker.client.responses.stream(**asked) as stream:
        streamed = [event.response for event in stream if event.type == "response.incomplete"]
    for response in (thinker.client.responses.create(**asked), *streamed):
        assert [item.content[0].text for item in response.output] == expected and len(streamed) == 1
        assert response.usage.output_tokens_details.reasoning_tokens == thinking_tokens
        assert getattr(response, "score", None) == chat["choices"][0].get("score")

    asked = {"model": model, "messages": HELLO, "max_tokens": 12, "extra_body": extra}
    with thinker.messages.stream(**asked) as stream:
        for reply in (thinker.messages.create(**asked), stream.get_final_message()):
            assert [reply.content[0].thinking, reply.content[1].text] == expected
            assert (reply.stop_reason, reply.usage.output_tokens) == ("max_tokens", 12)


@pytest.mark.parametrize("kind", ["text", "call", "cut call", "nothing"])
@pytest.mark.parametrize(
    ("route", "whole", "event"),
    [(RESPONSES, Response, ResponseStreamEvent), (MESSAGES, Message, RawMessageStreamEvent)],
)
def test_replies_and_events_have_their_makers_types(thinker, route, whole, event, kind):
    fields = THINKING | {"max_tokens": {"call": 99, "nothing": 0}.get(kind, 14), "logprobs": 2}
    fields |= TOOLS[route] if "call" in kind else {}
    whole.model_validate(thinker.answer(route, **fields), strict=True)
    found, adapter = events(thinker, route, **fields), pydantic.TypeAdapter(event)
    for each in found:
        adapter.validate_python(each, strict=True)
    assert route == MESSAGES or [each["sequence_number"] for each in found] == list(range(len(found)))


def test_a_tool_round_trip_in_responses(thinker):
    asked = {"model": thinker.model, "parallel_tool_calls": False, "extra_body": THINKING, **TOOLS[RESPONSES]}
    with thinker.client.responses.stream(input="Go.", instructions="FIRST RULE", **asked) as stream:
        first = stream.get_final_response()
    thought, call = first.output
    assert (call.name, call.status) == ("weather", "completed") and Answer.model_validate_json(call.arguments)
    result = {"type": "function_call_output", "call_id": call.call_id, "output": "Rain."}
    items = [{"role": "user", "content": "Go."}, *(item.model_dump() for item in first.output), result]
    resent = prompt(thinker, RESPONSES, input=items, **TOOLS[RESPONSES])
    assert resent == prompt(thinker, RESPONSES, input=[result], previous_response_id=first.id, **TOOLS[RESPONSES])
    city = json.loads(call.arguments)["city"]
    assert all(part in resent for part in (thought.content[0].text.strip(), f"<parameter=city>\n{city}", "Rain."))


def test_a_tool_round_trip_in_messages(thinker):
    choice = {"type": "tool", "name": "weather"}
    asked = {"model": thinker.model, "tools": TOOLS[MESSAGES]["tools"], "system": [{"type": "text", "text": "RULE"}]}
    with thinker.messages.stream(
        messages=HELLO, max_tokens=10**6, tool_choice=choice, extra_body=THINKING, **asked
    ) as stream:
        reply = stream.get_final_message()
    assert reply.stop_reason == "tool_use" and Answer(**reply.content[1].input)
    result = {"type": "tool_result", "tool_use_id": reply.content[1].id, "content": "Rain.", "cache_control": {}}
    blocks = [block.to_dict() for block in reply.content]
    turns = [*HELLO, {"role": "assistant", "content": blocks}, {"role": "user", "content": [result]}]
    text = prompt(thinker, MESSAGES, messages=turns, **asked)
    assert all(part in text for part in ("RULE", reply.content[0].thinking.strip(), "<function=weather>", "Rain."))
    counted = thinker.messages.count_tokens(messages=turns, **asked).input_tokens
    usage = thinker.answer(MESSAGES, messages=turns, **asked)["usage"]
    assert counted == usage["input_tokens"] + usage["cache_read_input_tokens"]


def test_a_schema_holds_the_answer_after_the_thinking(thinker):
    parsed = thinker.client.responses.parse(model=thinker.model, input="Go.", text_format=Answer, extra_body=THINKING)
    assert parsed.output[0].type == "reasoning" and isinstance(parsed.output_parsed, Answer)
    asked = {"model": thinker.model, "messages": HELLO, "max_tokens": 99, "output_format": Answer}
    reply = thinker.messages.parse(thinking={"type": "enabled", "budget_tokens": 3}, **asked)
    assert reply.content[0].type == "thinking" and isinstance(reply.parsed_output, Answer)
    assert [block.type for block in thinker.messages.parse(thinking={"type": "disabled"}, **asked).content] == ["text"]


def test_what_each_dialect_puts_into_the_prompt(thinker):
    rules = [{"role": "developer", "content": [{"type": "input_text", "text": "B"}]}, *HELLO]
    assert prompt(thinker, RESPONSES, instructions="A", input=rules).startswith("<|im_start|>system\nA\n\nB<|im_end|>")
    assert prompt(thinker, RESPONSES, reasoning={"effort": "none"}).endswith("</think>\n\n")
    assert prompt(thinker, MESSAGES, messages=[*HELLO, {"role": "assistant", "content": "Well,"}]).endswith("Well,")
    for refusal in ({"content": [{"type": "refusal", "refusal": "I won't."}]}, {"refusal": "I won't."}):
        assert "I won't." in prompt(thinker, CHAT, messages=[*HELLO, {"role": "assistant", **refusal}, *HELLO])


def test_stop_sequences_and_logprobs(server):
    steering = {"logit_bias": {260: 100}, "max_tokens": 5}
    reply = server.answer(MESSAGES, stop_sequences=["e t"], **steering)
    assert (reply["content"][0]["text"], reply["stop_reason"], reply["stop_sequence"]) == (
        " th",
        "stop_sequence",
        "e t",
    )
    expected = server.answer(CHAT, logprobs=True, top_logprobs=2, **steering)["choices"][0]["logprobs"]["content"]
    asked = {"include": ["message.output_text.logprobs"], "top_logprobs": 2, **steering}
    assert server.answer(RESPONSES, **asked)["output"][0]["content"][0]["logprobs"] == expected
    deltas = [event for event in events(server, RESPONSES, **asked) if event["type"] == "response.output_text.delta"]
    assert [entry for delta in deltas for entry in delta["logprobs"]] == expected


def test_a_token_limit_is_cut_to_what_fits(server):
    reply = server.answer(RESPONSES, max_tokens=None, max_output_tokens=10**6, ignore_eos=True)
    assert (reply["usage"]["total_tokens"], reply["incomplete_details"]) == (512, {"reason": "max_output_tokens"})


IMAGE = [{"role": "user", "content": [{"type": "input_image", "image_url": "data:,"}]}]


@pytest.mark.parametrize(
    ("route", "fields", "naming"),
    [
        (RESPONSES, {"input": IMAGE}, "takes no images"),
        (RESPONSES, {"input": [{"type": "item_reference", "id": "a"}]}, "input[0].id"),
        (RESPONSES, {"background": True}, "background"),
        (RESPONSES, {"conversation": "conv_1"}, "conversation"),
        (RESPONSES, {"previous_response_id": "resp_1"}, "previous_response_id"),
        (RESPONSES, {"input": "word " * 600}, "input"),
        (RESPONSES, {"reasoning": {"effort": "some"}}, "reasoning.effort"),
        (RESPONSES, {"text": {"format": {"type": "json_schema", "schema": {"$ref": "#/a"}}}}, "text.format"),
        (RESPONSES, {"n": 2}, "n must be 1"),
        (MESSAGES, {"messages": [{"role": "user", "content": [{"type": "document"}]}]}, "document"),
        (MESSAGES, {"mcp_servers": []}, "mcp_servers"),
        (MESSAGES, {"stop_sequences": [""]}, "stop_sequences"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(server, route, fields, naming):
    response = server.post(route, stream=True, **fields)
    assert response.status_code == 400 and naming in response.json()["error"]["message"]


def test_errors_have_each_dialects_shape_before_and_inside_a_stream(thinker):
    wrong_key = thinker.http.post(MESSAGES, headers={"Authorization": "", "x-api-key": "wrong"})
    for response, kind in [(wrong_key, "authentication_error"), (thinker.post(MESSAGES, model="a"), "not_found_error")]:
        assert ErrorResponse.model_validate(response.json(), strict=True).error.type == kind
    doomed = {"allowed_token_ids": [EOS], "min_tokens": 1}
    with pytest.raises(anthropic.APIStatusError, match="no token is left"):
        list(thinker.messages.create(model=thinker.model, messages=HELLO, max_tokens=5, stream=True, extra_body=doomed))
    with pytest.raises(openai.APIError, match="no token is left"):
        list(thinker.client.responses.create(model=thinker.model, input="a", stream=True, extra_body=doomed))
    pydantic.TypeAdapter(ResponseStreamEvent).validate_python(events(thinker, RESPONSES, **doomed)[-1], strict=True)


def test_only_what_is_stored_can_be_continued(server, micro_model):
    unstored = server.answer(RESPONSES, store=False)["id"]
    assert server.post(RESPONSES, previous_response_id=unstored).status_code == 400
    options = ServeOptions.checked({"replicas": 2, "threads": 1})
    with refused("previous_response_id", "replicas"):
        Endpoints(Runtime(micro_model, options), "a", options).generation(RESPONSES, {"previous_response_id": "a"})


def test_the_store_drops_the_least_recently_used_and_keeps_no_giant(monkeypatch):
    monkeypatch.setattr(limits, "MAX_STORED_BYTES", 35_000)
    monkeypatch.setattr(limits, "MAX_STORED_HISTORY_BYTES", 20_000)
    store, history = HistoryStore(), [{"role": "user", "content": "a" * 10_000}]
    for key in "abc":
        store.keep(key, history)
    assert store.find("a") == history
    store.keep("d", history)
    assert not store.keep("e", [{"role": "user", "content": "a" * 30_000}])
    assert [key for key in "abcde" if store.find(key)] == ["a", "c", "d"]


def test_the_turns_of_a_conversation_share_a_long_text_and_are_forgotten_with_it(monkeypatch):
    monkeypatch.setattr(limits, "MAX_STORED_BYTES", 250_000)
    store, photo = HistoryStore(), "\ud800é" + "a" * 100_000
    turns = {f"turn {count}": [photo, *range(count)] for count in range(10)}
    assert all(store.keep(*turn) for turn in turns.items())
    assert {key: store.find(key) for key in turns} == turns
    store.keep("another", ["b" * 100_000, "c" * 100_000])
    assert not any(map(store.find, turns))


def test_a_response_says_whether_it_was_stored(micro_model):
    with serving(
        micro_model, prelude="from logitry.service.bodies import limits; limits.MAX_STORED_HISTORY_BYTES = 9000"
    ) as server:
        for text, is_stored in (("a", True), ("a" * 9000, False)):
            response = server.answer(RESPONSES, metadata={"note": text})
            assert response["store"] == server.http.get(f"{RESPONSES}/{response['id']}").is_success == is_stored


def test_one_model_by_its_id(server):
    assert server.client.models.retrieve(server.model) == server.client.models.list().data[0]
    assert server.http.get("/v1/models/other/name").json()["error"]["code"] == "model_not_found"


@pytest.mark.parametrize("route", [COMPLETIONS, CHAT])
def test_usage_in_every_chunk(server, route):
    options = {"include_usage": True, "continuous_usage_stats": True}
    chunks, total = server.chunks(route, stream_options=options, return_token_ids=True, n=2), 0
    for chunk in chunks:
        total += sum(len(choice.get("token_ids", ())) for choice in chunk["choices"])
        assert chunk["usage"]["completion_tokens"] == total
        assert chunk["usage"]["total_tokens"] == total + chunks[-1]["usage"]["prompt_tokens"]
    assert total == 16


def test_a_thread_is_refused_with_the_code_on_which_the_client_goes_on_without_it(server):
    error = server.post(MESSAGES, thread={"type": "create"}).json()["error"]
    assert (error["message"], error["details"]) == (
        "thread is not supported",
        {"error_code": "thread_unsupported_request"},
    )
