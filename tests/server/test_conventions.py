"""Tool calls in each family's convention. The families' own templates write the calls that must be read and allowed."""

import functools
import json
import re

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from logitry.api.feed import Feed
from logitry.api.runtime import Runtime
from logitry.service.endpoints import Endpoints
from logitry.service.options import ServeOptions
from tests.checkpoints import EOS
from tests.conventions import MARKERS, real_template, recite
from tests.server.serving import CHAT
from tests.tiers import slow_but

_LISTED = """{{ tools | tojson }}{% for m in messages %}<|im_start|>{{ m.content or '' }}{% if m.tool_calls %}OPENING[
{%- for call in m.tool_calls %}{{ call.function | tojson }}{{ ', ' if not loop.last }}{% endfor %}]{% endif %}<|im_end|>
{% endfor %}"""
OURS = {"listed": _LISTED.replace("OPENING", "[TOOL_CALLS]"), "granite3": _LISTED.replace("OPENING", "<|tool_call|>")}
OURS["nemotron2"] = _LISTED.replace("OPENING", "<TOOLCALL>").replace("]{% endif %}", "]</TOOLCALL>{% endif %}")
# Where the calls stand in a rendered conversation.
CALLS = {
    "qwen3": r"<tool_call>.*</tool_call>",
    "qwen3_6": r"<tool_call>.*</tool_call>",
    "glm4_7": r"<tool_call>.*</tool_call>",
    "nemotron_3_nano": r"<tool_call>.*</tool_call>",
    "nemotron2": r"<TOOLCALL>.*</TOOLCALL>",
    "deepseekv3_v4": r"<.tool▁calls▁begin.*calls▁end.>",
    "deepseekv3_v5": r"<.tool▁calls▁begin.*calls▁end.>",
    "gemma4_v10": r"<\|tool_call>.*<tool_call\|>",
    "lfm2_2_5_v4": r"<\|tool_call_start\|>.*<\|tool_call_end\|>",
    "lfm2": r"<\|tool_call_start\|>.*<\|tool_call_end\|>",
    "olmo3_instruct": r"<function_calls>.*</function_calls>",
    "mistral_medium_3_5": r"\[TOOL_CALLS\].*\}",
    "listed": r"\[TOOL_CALLS\].*\]",
    "granite3": r"<\|tool_call\|>.*\]",
    "gptoss": r" to=functions.*\}",
    "llama3_1": r"\{.*\}",
    "gemma3": r"\{.*\}",
}
CLOSINGS = {
    "qwen3_6": "</tool_call>",
    "gemma4_v10": "<tool_call|>",
    "lfm2_2_5_v4": "<|tool_call_end|>",
    "mistral_medium_3_5": "[TOOL_CALLS]",
}
ONE_CALL_A_TURN = {"gptoss", "llama3_1", "gemma3"}
PLACE = {"type": "object", "properties": {"city": {"type": "string", "maxLength": 40}}, "required": ["city"]}
SCHEMA = {
    "type": "object",
    "$defs": {"Code": {"type": "string", "pattern": "^[0-9]{3}$"}},
    "properties": {
        "code": {"$ref": "#/$defs/Code"},
        "days": {"type": "integer", "minimum": 1, "maximum": 9},
        "from": PLACE,
        "note": {"anyOf": [{"type": "string", "maxLength": 40}, {"type": "null"}]},
        "stops": {"type": "array", "items": {"enum": ["a b", 2, True]}, "maxItems": 3},
        "unit": {"enum": ["1", "null", "°C"]},
    },
    "required": ["code", "days", "note"],
}
ARGUMENTS = {"code": "007", "days": 2, "from": {"city": 'Li"}ma é'}, "note": "12", "stops": ["a b", True], "unit": "1"}
TOOLS = [{"type": "function", "function": {"name": "plan.trip", "parameters": SCHEMA}}]
TOOLS += [{"type": "function", "function": {"name": "clock"}}]
ASK = {"role": "user", "content": "QUESTION"}
each_convention = pytest.mark.parametrize("name", CALLS)


@pytest.fixture(scope="module")
def load(marked_model):
    @functools.cache
    def loaded(name):
        template = OURS.get(name) or real_template(name)
        options = ServeOptions.checked({"chat_template": template, "threads": 1, "kv_cache_tokens": 16384})
        return Endpoints(Runtime(marked_model, options), "model", options)

    return loaded


def calling(*calls):
    functions = [{"name": name, "arguments": json.dumps(arguments)} for name, arguments in calls]
    listed = [{"id": f"call0000{n}", "type": "function", "function": each} for n, each in enumerate(functions)]
    return {"role": "assistant", "content": None, "tool_calls": listed}


def prompt(served, messages, **fields):
    return served.runtime.detokenize(
        served.call("/tokenize", {"messages": messages, "tools": TOOLS} | fields)["tokens"]
    )


def written(served, name, *calls):
    text = prompt(served, [ASK, calling(*calls)], add_generation_prompt=False).partition("QUESTION")[2]
    return re.search(CALLS[name], text, re.DOTALL)[0]


def summary(choice):
    functions = [call["function"] for call in choice["message"].get("tool_calls", [])]
    calls = [(function["name"], json.loads(function["arguments"])) for function in functions]
    return calls, choice["message"]["content"] or "", choice["finish_reason"]


def reply(served, text, **fields):
    """The calls, content and finish reason if the model says `text`, streamed or not. None if it may not."""
    body = {"messages": [ASK], "tools": TOOLS, "chat_template_kwargs": {"enable_thinking": False}} | fields
    whole, streamed = (served.generation(CHAT, body | {"stream": stream}) for stream in (False, True))
    if not (updates := recite(whole.requests[0], served.runtime.tokenize(text))):
        return None
    whole.take(updates)
    [choice] = whole.reply()["choices"]
    updates = recite(streamed.requests[0], served.runtime.tokenize(text))
    deltas = [chunk["choices"][0]["delta"] for chunk in streamed.take(updates)]
    assert "".join(delta["content"] or "" for delta in deltas) == (choice["message"]["content"] or "")
    sent, expected = (
        "".join(call["function"]["arguments"] for part in parts for call in part.get("tool_calls", []))
        for parts in (deltas, [choice["message"]])
    )
    assert sent == expected
    return summary(choice)


@each_convention
def test_what_the_template_writes_is_read_back(load, name):
    served = load(name)
    calls = [("plan.trip", ARGUMENTS), ("clock", {})][: 1 if name in ONE_CALL_A_TURN else 2]
    text = written(served, name, *calls)
    assert reply(served, text) == (calls, "", "tool_calls")
    assert reply(served, text, parallel_tool_calls=False) == (calls[:1], "", "tool_calls")
    assert reply(served, " Plain <text>. ") == ([], " Plain <text>. ", "stop")
    if name not in ONE_CALL_A_TURN:
        assert reply(served, f"Let me look.\n{text}") == (calls, "Let me look.", "tool_calls")
        unknown = written(served, name, ("unknown", {}))
        assert reply(served, unknown) == ([], unknown, "stop")


@settings(max_examples=25)
@pytest.mark.parametrize("name", CLOSINGS)
@given(st.lists(st.sampled_from([*"\"'\\\n ,)]}é😀1", "CLOSING"])).map("".join))
def test_any_string_survives(load, name, text):
    text = text.replace("CLOSING", CLOSINGS[name])
    calls = [("plan.trip", {"code": text, "from": {"city": text}})]
    assert reply(load(name), written(load(name), name, *calls)) == (calls, "", "tool_calls")


@pytest.mark.parametrize("name", [name for name in CALLS if name not in ("gptoss", "lfm2_2_5_v4")])
def test_the_grammar_allows_what_the_template_writes_if_it_fits_the_schema(load, name):
    served, strict = load(name), [TOOLS[0] | {"function": TOOLS[0]["function"] | {"strict": True}}, TOOLS[1]]
    calls = [("plan.trip", ARGUMENTS), ("clock", {})][: 1 if name in ONE_CALL_A_TURN else 2]
    # A ban opens every spelling of a forced text.
    for fields in ({"tool_choice": "required", "bad_words": ["zzz"]}, {"tools": strict, "bad_words": ["zzz"]}):
        assert reply(served, written(served, name, *calls), **fields) == (calls, "", "tool_calls")
        for fault in ({"days": 10}, {"code": "07"}, {"unit": "K"}, {"other": 1}):
            assert reply(served, written(served, name, ("plan.trip", ARGUMENTS | fault)), **fields) is None
    assert reply(served, "Plain.", tool_choice="required") is None


@pytest.mark.parametrize("name", slow_but(["qwen3", "gptoss", "gemma4_v10", "llama3_1", "olmo3_instruct"], CALLS))
def test_a_random_models_forced_calls_fit_the_schema(load, name):
    served = load(name)
    body = {"messages": [ASK], "tools": TOOLS, "tool_choice": "required", "parallel_tool_calls": False}
    body |= {"thinking_token_budget": 0} if name == "gptoss" else {}
    work = served.generation(CHAT, body | {"n": 16, "seed": 0, "temperature": 9, "logit_bias": {EOS: 100}})
    with Feed(served.runtime.engine, work.requests) as feed:
        for updates in feed:
            work.take(updates)
    names = set()
    for [(called, arguments)], content, finish_reason in map(summary, work.reply()["choices"]):
        jsonschema.validate(arguments, SCHEMA if called == "plan.trip" else {"const": {}})
        assert (content, finish_reason) == ("", "tool_calls")
        names.add(called)
    assert len(names) == 2


@pytest.mark.parametrize("name", [*CALLS, "qwen3_5_think", "phi3", "phi4_mini", "mistral_v2", "deepseek_r1_distill"])
def test_a_history_with_two_calls_shows_both_with_their_results(load, name):
    results = [{"role": "tool", "tool_call_id": f"call0000{n}", "content": f"RESULT{n}"} for n in (1, 0)]
    turn = calling(("plan.trip", {"note": "CALL0"}), ("plan.trip", {"note": "CALL1"}))
    text = prompt(load(name), [ASK, turn, *results])
    assert "clock" in text and all(text.index(f"CALL{n}") < text.index(f"RESULT{n}") for n in (0, 1))
    if name in ("llama3_1", "gptoss"):
        assert text.index("RESULT0") < text.index("CALL1")


def test_gpt_oss_calls_in_either_order_after_thinking_or_a_preamble(load):
    thinking = "<|channel|>analysis<|message|>Use to=functions.clock<|end|><|start|>assistant"
    call = "<|channel|>commentary to=functions.clock <|constrain|>json<|message|>{}"
    asked = functools.partial(reply, load("gptoss"), separate_reasoning=True, bad_words=["zzz"])
    for choice in ("auto", "required"):
        assert asked(thinking + call, tool_choice=choice) == ([("clock", {})], "", "tool_calls")
    preamble = "<|channel|>commentary<|message|>Wait.<|end|><|start|>assistant"
    assert asked(thinking + preamble + call) == ([("clock", {})], "Wait.", "tool_calls")
    assert asked(f"{thinking}<|channel|>final<|message|>No.") == ([], "No.", "stop")


@pytest.mark.parametrize("strict", [False, True])
def test_a_call_inside_the_thinking_is_no_call(load, strict):
    served, tools = load("qwen3"), [{"type": "function", "function": {"name": "clock", "strict": strict}}]
    call = written(served, "qwen3", ("clock", {}))
    asked = functools.partial(reply, served, tools=tools, chat_template_kwargs={}, bad_words=["zzz"])
    musing = f"<think>Maybe {call}?</think>\n\n"
    assert asked(f"{musing}No.") == ([], "No.", "stop")
    assert asked(musing + call, parallel_tool_calls=False) == ([("clock", {})], "", "tool_calls")


@pytest.mark.parametrize(("name", "opening"), [("qwen3", "<think>"), ("qwen3_6", "")])  # its template opens it
@pytest.mark.parametrize("several", [False, True])
def test_only_thinking_that_is_never_closed_may_end_in_a_call(load, name, opening, several):
    calls = [("clock", {})]
    call = written(load(name), name, *calls)
    asked = functools.partial(reply, load(name), chat_template_kwargs={}, parallel_tool_calls=several)
    closed = f"{opening}Maybe {call}</think>"
    assert asked(closed) == ([], "", "stop")
    assert asked(f"{closed}\n\nNo.", separate_reasoning=False) == ([], f"{closed}\n\nNo.", "stop")
    assert asked(f"{closed}\n\n{call}", separate_reasoning=False) == (calls, closed, "tool_calls")
    assert asked(f"{opening}So:\n{call}") == (calls, "", "tool_calls")
    assert asked(f"{opening}So:\n{call}", separate_reasoning=False) == (calls, f"{opening}So:", "tool_calls")


def test_a_call_with_no_opening_does_not_evade_a_strict_schema(load):
    served, strict = load("qwen3_6"), [TOOLS[0] | {"function": TOOLS[0]["function"] | {"strict": True}}]
    text = written(served, "qwen3_6", ("plan.trip", {"days": 10})).removeprefix("<tool_call>")
    assert reply(served, text) == ([("plan.trip", {"days": 10})], "", "tool_calls")
    assert reply(served, text, tools=strict, bad_words=["zzz"]) == ([], text, "stop")


@pytest.mark.parametrize("name", ["qwen3_6", "llama3_1", "gemma3", "gemma4_v10"])
def test_tools_beside_a_schema_give_a_call_or_an_answer_in_it(load, name):
    schema = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}
    wanted = {"type": "json_schema", "json_schema": {"name": "a", "schema": schema}}
    asked = functools.partial(reply, load(name), response_format=wanted, bad_words=["zzz"])
    assert asked(written(load(name), name, ("clock", {}))) == ([("clock", {})], "", "tool_calls")
    assert asked('{"name": "clocks"}') == ([], '{"name": "clocks"}', "stop")
    assert asked('{"age": 1}') is None and asked("Plain.") is None


def test_allowed_tools_narrows_the_calls_and_leaves_the_prompt(load):
    served = load("qwen3")
    allowed = {"mode": "required", "tools": [{"type": "function", "function": {"name": "clock"}}]}
    choice = {"tool_choice": {"type": "allowed_tools", "allowed_tools": allowed}}
    assert reply(served, written(served, "qwen3", ("clock", {})), bad_words=["zzz"], **choice)[0] == [("clock", {})]
    assert reply(served, written(served, "qwen3", ("plan.trip", ARGUMENTS)), bad_words=["zzz"], **choice) is None
    assert prompt(served, [ASK], **choice) == prompt(served, [ASK])


@pytest.mark.parametrize("name", ["qwen3_6", "gemma4_v10", "lfm2"])
def test_a_catalogue_in_a_tools_parameters_is_enforced_under_auto(load, name):
    served, schema = load(name), {"properties": {"sku": {"type": "string", "x-catalog": "skus"}}, "required": ["sku"]}
    served.runtime.catalogs.add("skus", ["12", "a b"])
    opening = MARKERS[re.match("<.*?>", written(served, name, ("clock", {})))[0]]
    tools = [{"type": "function", "function": {"name": "buy", "parameters": schema}}]
    body = {"messages": [ASK], "tools": tools, "reasoning_effort": "none", "parallel_tool_calls": False}
    work = served.generation(CHAT, body | {"n": 8, "seed": 0, "temperature": 3, "logit_bias": {opening: 100}})
    with Feed(served.runtime.engine, work.requests) as feed:
        for updates in feed:
            work.take(updates)
    assert {summary(choice)[0][0][1]["sku"] for choice in work.reply()["choices"]} == {"12", "a b"}
