"""Tool calls through the official client, in each convention of chat templates."""

import json
import shutil

import jsonschema
import pytest
from openai.types.chat import ChatCompletion

from tests.checkpoints import EOS
from tests.server.serving import CHAT, HELLO, serving


def tool(name, **properties):
    schema = {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}
    return {"type": "function", "function": {"name": name, "parameters": schema}}


WEATHER = tool("weather", city={"enum": ["Oslo", 'Li"}ma']}, days={"type": "integer", "minimum": 1, "maximum": 9})
CLOCK = {"type": "function", "function": {"name": "clock"}}
ARGUMENTS = {"city": "Oslo", "days": 2}
TEMPLATE = """{% for tool in tools or [] %}{{ tool | tojson }}{% endfor %}
{% for message in messages %}<|im_start|>{{ message.role }}: {{ message.content }}
{% for call in message.tool_calls %}CALL{% endfor %}<|im_end|>
{% endfor %}<|im_start|>assistant:"""
QWEN = '<tool_call>\n{"name": "NAME", "arguments": ARGUMENTS}\n</tool_call>'
LLAMA = '{"name": "NAME", "parameters": ARGUMENTS}'
# The random model is made to call by a token that spells a whole call. The tags are tokens too, as Qwen's are.
WHOLE_CALL, OPENING, CLOSING = 3, 4, 5
CONVENTIONS = {"qwen": (QWEN, False), "special tags": (QWEN, True), "llama": (LLAMA, False)}


def written(form, name, arguments):
    return form.replace("NAME", name).replace("ARGUMENTS", arguments)


@pytest.fixture(scope="module", params=CONVENTIONS)
def caller(request, tiny_model, tmp_path_factory):
    form, special = CONVENTIONS[request.param]
    folder = shutil.copytree(tiny_model, tmp_path_factory.mktemp("caller"), dirs_exist_ok=True)
    stored = json.loads((folder / "tokenizer.json").read_bytes())
    texts = {
        WHOLE_CALL: written(form, "weather", json.dumps(ARGUMENTS)),
        OPENING: "<tool_call>",
        CLOSING: "</tool_call>",
    }
    for token, text in texts.items():
        entry, vocabulary = stored["added_tokens"][token], stored["model"]["vocab"]
        vocabulary[text] = vocabulary.pop(entry["content"])
        entry |= {"content": text, "special": special and token != WHOLE_CALL}
    (folder / "tokenizer.json").write_text(json.dumps(stored))
    call = written(form, "{{ call.function.name }}", "{{ call.function.arguments | tojson }}")
    with serving(folder, "--dtype", "float32", "--chat-template", TEMPLATE.replace("CALL", call)) as server:
        server.form = form
        yield server


def ask(server, **fields):
    """The choices' calls, content and finish reasons, which must be the same streamed and not."""

    def summary(choice):
        calls = [(call.function.name, json.loads(call.function.arguments)) for call in choice.message.tool_calls or []]
        return calls, choice.message.content or "", choice.finish_reason

    body = {"tools": [WEATHER, CLOCK], "seed": 1, "max_tokens": 150} | fields
    request = {"model": server.model, "messages": HELLO, "extra_body": body}
    whole = ChatCompletion.model_validate(server.client.chat.completions.create(**request).to_dict(), strict=True)
    with server.client.chat.completions.stream(**request) as stream:
        streamed = stream.get_final_completion()
    assert list(map(summary, streamed.choices)) == list(map(summary, whole.choices))
    return list(map(summary, whole.choices))


def check_calls(choices, names):
    for calls, _, finish_reason in choices:
        assert calls and finish_reason == "tool_calls"
        for name, arguments in calls:
            jsonschema.validate(arguments, WEATHER["function"]["parameters"] if name == "weather" else {"const": {}})
    assert {name for calls, _, _ in choices for name, _ in calls} == names


def saying(token, times):
    return {"logit_bias": {token: 50, EOS: 100}, "min_tokens": times}


def check_forced_calls(server):
    check_calls(ask(server, tool_choice="required", n=24, temperature=9, logit_bias={EOS: 100}), {"weather", "clock"})
    named = {"type": "function", "function": {"name": "weather"}}
    check_calls(ask(server, tool_choice=named, beam_width=3, n=3), {"weather"})


def test_forced_calls_fit_the_schema_on_any_model(server):
    check_forced_calls(server)


def test_forced_calls_fit_the_schema_in_each_convention(caller):
    check_forced_calls(caller)


def test_auto_finds_calls_and_leaves_text_alone(caller):
    assert ask(caller, **saying(WHOLE_CALL, 2)) == [([("weather", ARGUMENTS)] * 2, "", "tool_calls")]
    assert ask(caller, **saying(260, 2)) == [([], " the the", "stop")]


def test_none_finds_no_call(caller):
    text = written(caller.form, "weather", json.dumps(ARGUMENTS))
    assert ask(caller, tool_choice="none", **saying(WHOLE_CALL, 1)) == [([], text, "stop")]


def test_parallel_calls_can_be_switched_off(caller):
    [(calls, _, finish_reason)] = ask(caller, parallel_tool_calls=False, **saying(WHOLE_CALL, 2))
    assert (calls, finish_reason) == ([("weather", ARGUMENTS)], "tool_calls")
    [(calls, _, _)] = ask(caller, tool_choice="required", parallel_tool_calls=False, logit_bias={EOS: -100})
    assert len(calls) == 1


def test_a_strict_tool_is_held_to_its_schema_under_auto(caller):
    tools = [WEATHER | {"function": WEATHER["function"] | {"strict": True}}]
    [brace] = caller.http.post("/tokenize", json={"prompt": "{"}).json()["tokens"]
    check_calls(ask(caller, tools=tools, **saying(OPENING if caller.form == QWEN else brace, 1)), {"weather"})
    assert ask(caller, tools=tools, **saying(260, 2)) == [([], " the the", "stop")]


def prompt_after_a_call(server):
    fields = {"tools": [WEATHER], "tool_choice": "required", "max_tokens": 100, "logit_bias": {EOS: 100}}
    reply = server.client.chat.completions.create(model=server.model, messages=HELLO, extra_body=fields)
    [call] = reply.choices[0].message.tool_calls
    result = {"role": "tool", "tool_call_id": call.id, "content": "Sunny, 21 degrees"}
    messages = [*HELLO, reply.choices[0].message.model_dump(), result]
    tokens = server.answer(CHAT, messages=messages, return_token_ids=True, **fields)["prompt_token_ids"]
    prompt = server.http.post("/detokenize", json={"tokens": tokens}).json()["prompt"]
    assert "Sunny, 21 degrees" in prompt and json.dumps(WEATHER["function"]) in prompt
    return prompt, call.function.arguments


def test_a_call_and_its_result_are_fed_back_in_the_templates_form(caller):
    prompt, arguments = prompt_after_a_call(caller)
    assert written(caller.form, "weather", arguments) in prompt


def test_a_template_with_no_place_for_tools_still_shows_them_and_their_calls(server):
    prompt, arguments = prompt_after_a_call(server)
    assert f'{{"name": "weather", "arguments": {arguments}}}' in prompt


def test_a_schema_that_cannot_be_enforced_is_refused(server):
    response = server.post(CHAT, tools=[tool("f", a={"$ref": "#/nowhere"})], tool_choice="required")
    assert (response.status_code, response.json()["error"]["param"]) == (400, "tools")
    assert "nowhere" in response.text
