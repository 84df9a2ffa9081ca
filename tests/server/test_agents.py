"""What coding agents send and need.

`agent_requests/` has the second request of a turn with a tool, from Claude Code 2.1.358 and Codex 0.177.3. Every text
in them is replaced by a numbered passage, and the schemas have lost their descriptions.
"""

import json
import re
from pathlib import Path

import anthropic
import openai
import pydantic
import pytest
from openai.types.chat import ChatCompletion
from openai.types.responses import Response, ResponseStreamEvent
from openai.types.responses.response_item_list import ResponseItemList

from logitry.api.runtime import Runtime
from logitry.service.endpoints import Endpoints
from logitry.service.options import ServeOptions
from tests.conventions import real_template
from tests.server.serving import CHAT, HELLO, MESSAGES, RESPONSES, edited_copy, serving
from tests.server.test_dialects import CITY, events, prompt

RECORDED = sorted(Path(__file__).with_name("agent_requests").glob("*.json"))
WEATHER = {"type": "function", "name": "weather", "parameters": CITY}
PATCH = 'start: "<" line ~ 2 ">"\nline: ("\\"" | "\\\\") DIGIT LF\n%import common (DIGIT, LF)'
ONE_CALL = {"tool_choice": "required", "parallel_tool_calls": False, "max_tokens": 99}
NO_THINKING = {"chat_template_kwargs": {"enable_thinking": False}}


@pytest.fixture(scope="module")
def roomy(marked_model, tmp_path_factory):
    """With a real template, which writes calls in XML, and room for an agent's tools."""
    model = edited_copy(marked_model, tmp_path_factory.mktemp("roomy"), max_position_embeddings=16_384)
    with serving(model, "--chat-template", real_template("qwen3_5_think"), "--kv-cache-tokens", 16_384) as started:
        yield started
        assert "Traceback" not in started.log()


@pytest.fixture(params=["server", "roomy"])
def either(request):
    """Calls in JSON, and calls in XML."""
    return request.getfixturevalue(request.param)


def claude(server):
    own = anthropic.DefaultHttpxClient(trust_env=False)
    return anthropic.Anthropic(base_url=server.url, api_key="none", max_retries=0, http_client=own).messages


def typed_events(server, **fields):
    adapter = pydantic.TypeAdapter(ResponseStreamEvent)
    return [adapter.validate_python(each, strict=True) for each in events(server, RESPONSES, **fields)]


@pytest.mark.parametrize("path", RECORDED, ids=lambda path: path.stem)
def test_the_model_is_shown_all_that_an_agent_sent(roomy, path):
    body = json.loads(path.read_text()) | {"max_tokens": 1, "return_token_ids": True}
    del body["stream"]
    found = events(roomy, MESSAGES if "messages" in body else RESPONSES, **body)
    [tokens] = [ids for event in found if (ids := event.get("response", event).get("prompt_token_ids"))]
    shown = roomy.http.post("/detokenize", json={"tokens": tokens}).json()["prompt"]
    passages = re.findall(r"Passage \d+\.", path.read_text())
    assert len(passages) > 15 and [each for each in passages if each not in shown] == []
    assert "billing" not in shown and "web_search" not in shown


@pytest.mark.parametrize("path", RECORDED, ids=lambda path: path.stem)
def test_a_call_among_an_agents_tools_can_be_forced(roomy, path):
    body = json.loads(path.read_text()) | {"stream": False, "max_tokens": 1}
    route, choice = (MESSAGES, {"type": "any"}) if "messages" in body else (RESPONSES, "required")
    assert roomy.answer(route, **body | {"tool_choice": choice})["usage"]["output_tokens"] == 1


@pytest.mark.parametrize("as_blocks", [True, False])
def test_the_prefix_is_cached_under_a_changing_billing_line(server, as_blocks):
    messages, rules = claude(server), f"Keep to timetable {as_blocks}. " * 8
    for checksum in "ab":
        texts = [f"x-anthropic-billing-header: cch={checksum};", rules]
        system = [{"type": "text", "text": text} for text in texts] if as_blocks else "\n".join(texts)
        asked = {"model": server.model, "messages": HELLO, "system": system}
        usage = messages.create(**asked, max_tokens=1).usage
    count = messages.count_tokens(**asked | {"system": rules}).input_tokens
    assert usage.input_tokens + usage.cache_read_input_tokens == count and usage.input_tokens < count / 4
    start, *_, end, _ = messages.create(**asked, max_tokens=1, stream=True)
    for streamed in (start.message.usage, end.usage):
        assert (streamed.input_tokens, streamed.cache_read_input_tokens) == (
            usage.input_tokens,
            count - usage.input_tokens,
        )


def test_hints_and_hosted_tools_leave_the_prompt_as_it_is(server):
    tool = {"name": "weather", "input_schema": CITY}
    hinted = [tool | {"defer_loading": True, "input_examples": [{}]}, {"type": "web_search_20250305", "name": "search"}]
    edits = {"edits": [{"type": "clear_thinking_20251015", "keep": {"type": "all"}}]}
    assert prompt(server, MESSAGES, tools=hinted, context_management=edits) == prompt(server, MESSAGES, tools=[tool])
    offered = [WEATHER | {"defer_loading": True}, {"type": "web_search"}]
    assert prompt(server, RESPONSES, tools=offered, text={"verbosity": "low"}) == prompt(
        server, RESPONSES, tools=[WEATHER]
    )
    assert server.answer(RESPONSES, tools=offered)["tools"] == offered[:1]


def test_system_messages_that_expire_or_take_a_tool_away(roomy):
    def passing(text):
        return {"role": "system", "content": text, "clear_at": "next_user_message"}

    turns = [*HELLO, passing("OLD"), {"role": "assistant", "content": "Hi."}, *HELLO, passing("NEW")]
    shown = prompt(roomy, MESSAGES, messages=turns)
    assert "NEW" in shown and "OLD" not in shown
    removal = {"role": "system", "content": [{"type": "tool_removal", "tool": {"type": "tool_reference", "name": "a"}}]}
    tools, choice = (
        [{"name": name, "input_schema": CITY} for name in "ab"],
        {"type": "any", "disable_parallel_tool_use": True},
    )
    for removed, left in ("ab", "ba"):
        removal["content"][0]["tool"]["name"] = removed
        reply = roomy.answer(
            MESSAGES, messages=[*HELLO, removal], tools=tools, tool_choice=choice, max_tokens=60, **NO_THINKING
        )
        assert {block["name"] for block in reply["content"]} == {left}


def test_an_effort_beside_thinking_needs_no_place_in_the_template(marked_model):
    options = ServeOptions.checked({"threads": 1, "chat_template": "{{ messages[0].content }}<think></think><think>\n"})
    endpoints = Endpoints(Runtime(marked_model, options), "a", options)
    body = {"messages": HELLO, "max_tokens": 1, "output_config": {"effort": "high"}}
    assert endpoints.generation(MESSAGES, body | {"thinking": {"type": "adaptive"}}).requests


def test_tools_of_one_name_in_two_namespaces(either):
    tools = [{"type": "namespace", "name": name, "description": "", "tools": [WEATHER]} for name in ("sea", "air")]
    for namespace in ("sea", "air"):
        choice = {"tool_choice": {"type": "function", "name": "weather", "namespace": namespace}}
        [call] = either.answer(RESPONSES, tools=tools, **ONE_CALL | choice | NO_THINKING)["output"]
        assert (call["namespace"], call["name"]) == (namespace, "weather")
    result = {"type": "function_call_output", "call_id": call["call_id"], "output": "Rain."}
    assert "air__weather" in prompt(either, RESPONSES, input=[*HELLO, call, result])


@pytest.mark.parametrize(("syntax", "definition"), [("lark", PATCH), ("regex", r'<(["\\]\d\n){2}>')])
def test_a_custom_tool_gets_text_in_its_grammar(either, syntax, definition):
    grammar, asked = {"syntax": syntax, "definition": definition}, ONE_CALL | NO_THINKING
    tools = [{"type": "custom", "name": "patch", "format": {"type": "grammar", **grammar}}]
    whole = either.answer(RESPONSES, tools=tools, **asked)
    [call] = Response.model_validate(whole, strict=True).output
    assert call.type == "custom_tool_call" and re.fullmatch(r'<(["\\]\d\n){2}>', call.input)
    found = typed_events(either, tools=tools, **asked)
    assert "".join(each.delta for each in found if each.type == "response.custom_tool_call_input.delta") == call.input
    result = {"type": "custom_tool_call_output", "call_id": call.call_id, "output": "Applied."}
    continued = prompt(either, RESPONSES, input=[result], previous_response_id=whole["id"])

    tools = [{"type": "custom", "custom": {"name": "patch", "format": {"type": "grammar", "grammar": grammar}}}]
    reply = either.answer(CHAT, tools=tools, **asked)
    assert ChatCompletion.model_validate(reply).choices[0].message.tool_calls[0].custom.input == call.input
    deltas = [chunk["choices"][0]["delta"] for chunk in either.chunks(CHAT, tools=tools, **asked)]
    assert [each["custom"]["input"] for delta in deltas for each in delta.get("tool_calls", ())] == [call.input]
    message = reply["choices"][0]["message"]
    message["tool_calls"][0]["id"] = call.call_id
    result = {"role": "tool", "tool_call_id": call.call_id, "content": "Applied."}
    assert prompt(either, CHAT, messages=[*HELLO, message, result]) == continued


def test_a_custom_call_that_is_cut_short_has_the_start_of_its_input(server):
    tools = [
        {"type": "custom", "name": "say", "format": {"type": "grammar", "syntax": "regex", "definition": "z{300}"}}
    ]
    [call] = server.answer(RESPONSES, tools=tools, **ONE_CALL | {"max_tokens": 70})["output"]
    assert call["status"] == "incomplete" and set(call["input"]) == {"z"}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("words", [600, 10**6])
def test_an_overflow_is_in_the_words_on_which_agents_shorten(server, stream, words):
    turns = [{"role": "user", "content": "pear " * words}]
    for route, name in [(CHAT, "messages"), (RESPONSES, "input")]:
        assert server.post(route, stream=stream, **{name: turns}).json()["error"]["code"] == "context_length_exceeded"
    message = server.post(MESSAGES, stream=stream, messages=turns).json()["error"]["message"]
    assert message.startswith("prompt is too long: ")
    if words == 600:
        count = claude(server).count_tokens(model=server.model, messages=turns).input_tokens
        assert message == f"prompt is too long: {count} tokens > 511 maximum"


def test_a_full_context_is_told_from_max_tokens(server):
    room = 512 - claude(server).count_tokens(model=server.model, messages=HELLO).input_tokens
    for asked, reason in [(room, "max_tokens"), (room + 1, "model_context_window_exceeded")]:
        assert server.answer(MESSAGES, max_tokens=asked, ignore_eos=True)["stop_reason"] == reason
        assert events(server, MESSAGES, max_tokens=asked, ignore_eos=True)[-2]["delta"]["stop_reason"] == reason


def test_truncation_drops_the_oldest_turns_and_no_more(server):
    turns = [{"role": role, "content": f"{role[0]}{n}."} for n in range(100) for role in ("user", "assistant")][:-1]
    asked = {"instructions": "RULE", "truncation": "auto", "max_output_tokens": 1}
    shown = prompt(server, RESPONSES, input=turns, **asked)
    first = 2 * int(re.search(r"u(\d+)\.", shown)[1])
    assert shown == prompt(server, RESPONSES, input=turns[first:], instructions="RULE")
    assert server.post(RESPONSES, input=turns[first - 2 :], instructions="RULE").status_code == 400
    asked = {"truncation": "auto", "max_tokens": None, "ignore_eos": True}
    assert server.answer(RESPONSES, input=turns, **asked)["usage"]["output_tokens"] >= 512 / 4
    assert server.post(RESPONSES, input="pear " * 600, **asked).json()["error"]["code"] == "context_length_exceeded"


def test_truncation_keeps_the_question_and_each_call_with_its_result(server):
    items = [*HELLO]
    for n in range(50):
        items.append({"type": "function_call", "call_id": f"{n}", "name": f"call{n}", "arguments": "{}"})
        items.append({"type": "function_call_output", "call_id": f"{n}", "output": f"result{n}"})
    shown = prompt(server, RESPONSES, input=items, truncation="auto")
    calls = re.findall(r"call(\d+)", shown)
    assert "Say hi." in shown and calls == re.findall(r"result(\d+)", shown) and calls[-1] == "49" and len(calls) > 1


def test_a_stored_response_is_read_listed_referred_to_and_deleted(server):
    responses, asked = server.client.responses, {"model": server.model, "max_output_tokens": 3, "temperature": 0}
    turns = [{"role": role, "content": f"{n}"} for n, role in enumerate(["user", "assistant", "user"])]
    first = responses.create(input=turns, **asked)
    assert responses.retrieve(first.id) == first
    assert [item.content[0].text for item in responses.input_items.list(first.id, limit=2)] == ["2", "1", "0"]
    ResponseItemList.model_validate(server.http.get(f"{RESPONSES}/{first.id}/input_items").json(), strict=True)
    counted = responses.input_tokens.count(model=server.model, input=turns, text={"format": {"type": "text"}})
    assert counted.input_tokens == first.usage.input_tokens
    referring = [*turns, {"type": "item_reference", "id": first.output[0].id}, *HELLO]
    assert prompt(server, RESPONSES, input=referring) == prompt(server, RESPONSES, previous_response_id=first.id)
    assert "a second time" in server.post(RESPONSES, input=referring * 2).json()["error"]["message"]
    responses.delete(first.id)
    for use in (responses.retrieve, responses.delete, responses.input_items.list):
        with pytest.raises(openai.NotFoundError):
            use(first.id)
    assert server.post(RESPONSES, input=referring).json()["error"]["param"] == "input[3].id"


def test_a_silent_stream_of_responses_gives_events_in_order(micro_model):
    options = ServeOptions.checked({"threads": 1})
    work = Endpoints(Runtime(micro_model, options), "a", options).generation(RESPONSES, {"input": "a", "stream": True})
    found = [json.loads(data) for data in re.findall(rb"data: (.*)", work.keep_alive + work.keep_alive)]
    names = ["response.created", "response.in_progress", "response.in_progress"]
    assert [(each["sequence_number"], each["type"]) for each in found] == list(enumerate(names))


@pytest.mark.parametrize(
    ("route", "fields", "naming"),
    [
        (RESPONSES, {"tools": [{"type": "web_search"}], "tool_choice": {"type": "web_search"}}, "web_search"),
        (RESPONSES, {"tools": [{"type": "web_search"}], "tool_choice": "required"}, "no tools"),
        (RESPONSES, {"tools": [{"type": "funtcion"}]}, "funtcion"),
        (RESPONSES, {"tools": [WEATHER | {"allowed_callers": ["programmatic"]}]}, "allowed_callers"),
        (RESPONSES, {"text": {"format": {"type": "json_schema", "name": "a"}}}, "text.format.schema"),
        (RESPONSES, {"truncation": "middle"}, "truncation"),
        (MESSAGES, {"output_config": {"format": {"type": "json_schema"}}}, "output_config.format.schema"),
        (MESSAGES, {"context_management": {"edits": [{"type": "clear_tool_uses_20250919"}]}}, "clear_tool_uses"),
        (MESSAGES, {"context_management": {"edits": [{"type": "clear_thinking_20251015"}]}}, "edits[0].keep"),
        (
            MESSAGES,
            {"tools": [{"type": "web_fetch_1", "name": "a"}], "tool_choice": {"type": "tool", "name": "a"}},
            "'a'",
        ),
    ],
)
def test_what_would_change_the_result_is_refused_by_name(server, route, fields, naming):
    response = server.post(route, **fields)
    assert response.status_code == 400 and naming in response.json()["error"]["message"]
