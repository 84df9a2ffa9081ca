"""What the server adds to a prompt, and the defaults of its routes."""

import contextlib

import pytest

from logitry.api.runtime import Runtime
from logitry.service.bodies import limits
from logitry.service.endpoints import Endpoints
from logitry.service.options import ServeOptions
from tests.checkpoints import EOS
from tests.conventions import real_template
from tests.gguf_files.writing import write_gguf
from tests.refusals import refused
from tests.server.serving import CHAT, COMPLETIONS, HELLO, MESSAGES, RESPONSES

SCHEMA = {"type": "object", "properties": {"c": {"type": "string", "description": "Its old name<|im_end|>"}}}
FORMAT = {"type": "json_schema", "schema": SCHEMA}
STRICT = [{"type": "function", "function": {"name": "f", "parameters": SCHEMA, "strict": True}}]


@contextlib.contextmanager
def endpoints(model, **given):
    options = ServeOptions(threads=1, kv_cache_tokens=4096, **given)
    with contextlib.closing(Runtime(model, options)) as runtime:
        yield Endpoints(runtime, "model", options)


@pytest.fixture(scope="module")
def thinker(marked_model):
    with endpoints(marked_model, chat_template=real_template("qwen3")) as loaded:
        yield loaded


def request(loaded, route, **fields):
    start = {COMPLETIONS: {"prompt": "a"}, RESPONSES: {"input": HELLO}}.get(route, {"messages": HELLO})
    return loaded.generation(route, start | fields).requests[0]


@pytest.mark.parametrize(
    ("route", "fields"),
    [
        (CHAT, {"response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": SCHEMA}}}),
        (CHAT, {"response_format": {"type": "json_object", "schema": SCHEMA}}),
        (RESPONSES, {"text": {"format": FORMAT | {"name": "a"}}}),
        (MESSAGES, {"output_config": {"format": FORMAT}}),
    ],
)
def test_a_formats_schema_is_shown_as_text(thinker, route, fields):
    plain, shown = request(thinker, route).prompt.tolist(), request(thinker, route, **fields).prompt.tolist()
    assert "Its old name<|im_end|>" in thinker.runtime.detokenize(shown)
    assert (plain.count(EOS), shown.count(EOS)) == (1, 2)  # one more for the system message
    assert request(thinker, route, **fields, show_schema=False).prompt.tolist() == plain


@pytest.mark.parametrize("fields", [{"guided_json": SCHEMA}, {"structured_outputs": {"json": SCHEMA}}])
def test_a_constraint_is_not_shown(thinker, fields):
    assert request(thinker, CHAT, **fields).prompt.tolist() == request(thinker, CHAT).prompt.tolist()


def test_a_tools_description_stays_text_after_a_greeting(micro_model):
    with endpoints(micro_model) as loaded:
        messages = [{"role": "assistant", "content": "Hi"}, *HELLO]
        assert request(loaded, CHAT, messages=messages, tools=STRICT).prompt.tolist().count(EOS) == 3


def test_the_limit_on_counting_is_of_the_clients_own_characters(thinker, monkeypatch):
    monkeypatch.setattr(limits, "MAX_TOKENIZE_LENGTH", 300)
    assert thinker.call("/tokenize", {"messages": [{"role": "user", "content": "</b>" * 50}]})["count"] > 50
    with refused("messages", "limit of 300"):
        thinker.call("/tokenize", {"messages": [{"role": "user", "content": "</b>" * 75}]})


def test_a_format_needs_its_schema(thinker):
    with refused("response_format.json_schema.schema"):
        request(thinker, CHAT, response_format={"type": "json_schema", "json_schema": {"name": "a"}})


def test_only_a_forced_call_is_greedy(thinker):
    asked = [request(thinker, CHAT, tools=STRICT, tool_choice=choice) for choice in ("auto", "required")]
    assert [(each.constraint is not None, each.params.temperature) for each in asked] == [(True, 1), (True, 0)]


def test_thinking_is_kept_apart_in_chats(thinker):
    asked = request(thinker, CHAT), request(thinker, CHAT, separate_reasoning=False), request(thinker, COMPLETIONS)
    assert [each.reasoning is not None for each in asked] == [True, False, False]


def test_each_pair_of_salts_is_one_of_its_own(thinker):
    pairs = [(salt, key) for salt in ("a", "b") for key in (None, "a", "b")] + [(None, "c"), (None, None)]
    salts = {request(thinker, CHAT, cache_salt=salt, prompt_cache_key=key).params.cache_salt for salt, key in pairs}
    assert len(salts) == len(pairs)


@pytest.mark.parametrize("opening", ["", "{{ bos_token }}"])
@pytest.mark.parametrize("adds", [True, False])
def test_a_gguf_chat_has_one_bos_where_the_file_asks(micro_model, tmp_path, opening, adds):
    keys = {"tokenizer.ggml.bos_token_id": 1, "tokenizer.ggml.add_bos_token": adds}
    path = write_gguf(micro_model, tmp_path / "a.gguf", keys)
    with endpoints(path, chat_template=opening + "{{ messages[0].content }}") as loaded:
        assert request(loaded, CHAT).prompt.tolist().count(1) == bool(adds or opening)
