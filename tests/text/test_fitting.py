"""Any conversation fits any of the families' templates, and what users and tools wrote stays text."""

import functools
from importlib import metadata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers.utils.chat_template_utils import render_jinja_template

from logitry.models import open_checkpoint
from logitry.text.chat.prompt import ChatTemplate
from logitry.text.tokenizers.tokenizer import Tokenizer
from tests.checkpoints import EOS
from tests.conventions import MARKERS, real_template
from tests.refusals import refused
from tests.tiers import slow_but

TEMPLATES = sorted(
    file.stem for file in metadata.files("trl") if file.suffix == ".jinja" and not file.stem.endswith("_training")
)
LAMP = {"name": "lamp", "description": "Sets a lamp.", "parameters": {"type": "object", "properties": {}}}
TOOLS = [{"type": "function", "function": LAMP}]


def conversation(shape):
    """A letter a message: System, Developer, User, Parts, Assistant, Call, Both text and two calls, cut off (X), Tool.
    Returns the messages, and the texts that they hold.
    """
    texts, messages, ids = [], [], []

    def text():
        texts.append(f"text-{len(texts)}-end")
        return texts[-1]

    def call(arguments):
        ids.append(f"toolu_{len(texts)}")
        return {"id": ids[-1], "type": "function", "function": {"name": "lamp", "arguments": arguments}}

    for letter in shape:
        if letter in "SDUA":
            role = {"S": "system", "D": "developer", "U": "user", "A": "assistant"}[letter]
            messages.append({"role": role, "content": text()})
        elif letter == "P":
            messages.append({"role": "user", "content": [{"type": "text", "text": text()} for _ in range(2)]})
        elif letter == "T":
            parts = [{"type": "text", "text": text()}]
            messages.append({"role": "tool", "tool_call_id": ids.pop(0) if ids else "lost", "content": parts})
        else:
            ending = "" if letter == "X" else '"}'
            calls = [call('{"room": "' + text() + ending) for _ in range(1 + (letter == "B"))]
            messages.append({"role": "assistant", "content": text() if letter == "B" else None, "tool_calls": calls})
    return messages, texts


@pytest.fixture(scope="module")
def tokenizer(marked_model):
    return Tokenizer(open_checkpoint(marked_model))


@pytest.fixture(scope="module")
def template(marked_model, tokenizer):
    checkpoint = open_checkpoint(marked_model)
    return functools.cache(lambda source: ChatTemplate(checkpoint, source, tokenizer))


def assert_all_is_shown(chat, shape):
    messages, texts = conversation(shape)
    has_tools = set(shape) & set("CBXT") and chat.chosen(with_tools=True).shows_tools
    prompt = chat.render(messages, {"tools": TOOLS if has_tools else None})
    assert [text for text in texts if text not in prompt] == [], shape
    assert "'type': 'text'" not in prompt and ("Sets a lamp." in prompt or not has_tools), shape


@pytest.mark.parametrize("name", slow_but(TEMPLATES[::5], TEMPLATES))
def test_what_clients_send_fits_every_template(template, name):
    for shape in ("S", "SDPP", "SAUSAAUD", "SUBTTPAUXTS"):
        assert_all_is_shown(template(real_template(name)), shape)


@settings(max_examples=150)
@given(st.sampled_from(TEMPLATES), st.text("SDUPACBXT", min_size=1, max_size=8))
def test_any_order_fits(template, name, shape):
    assert_all_is_shown(template(real_template(name)), shape)


@pytest.mark.parametrize("name", ["qwen3_5_think", "qwen3_vl", "gemma3", "gemma4", "glm4moe"])
@pytest.mark.parametrize("shape", ["SUAU", "PAP"])
def test_what_fits_is_rendered_as_in_transformers(template, name, shape):
    messages, source = conversation(shape)[0], real_template(name)
    [theirs], _ = render_jinja_template(
        [messages], chat_template=source, add_generation_prompt=True, bos_token="<|im_start|>", eos_token="<|im_end|>"
    )
    assert template(source).render(messages, {}) == theirs


@pytest.mark.parametrize("name", ["gptoss", "qwen3_vl", "qwen3_5_think"])
def test_a_late_system_message_leaves_the_earlier_prompt_as_it_was(template, name):
    chat = template(real_template(name))
    earlier = chat.render(conversation("SU")[0], {"add_generation_prompt": False})
    assert chat.render(conversation("SUASU")[0], {}).startswith(earlier)


@pytest.mark.parametrize("role", ["human", "User", "x<"])
@pytest.mark.parametrize("name", ["qwen3", "qwen3_5_think", "gptoss"])
def test_a_role_that_the_template_does_not_show_is_refused(template, name, role):
    with refused("messages", f"messages[1], whose role is '{role}'"):
        template(real_template(name)).render([*conversation("U")[0], {"role": role, "content": "Hello"}], {})


@pytest.mark.parametrize("key", ["reasoning", "reasoning_content", "thinking"])
@pytest.mark.parametrize("name", ["qwen3", "gptoss", "gemma4"])
def test_the_names_of_a_thought_are_one(template, name, key):
    messages, _ = conversation("UCT")
    messages[1][key] = "It is dark there."
    assert "It is dark there." in template(real_template(name)).render(messages, {"tools": TOOLS})


@pytest.mark.parametrize("shape", ["UBTT", "UBTTCTBTT", "UBTTAUCTBTT"])
@pytest.mark.parametrize("name", ["qwen3", "gptoss"])
def test_the_current_turn_keeps_its_thoughts_beside_text_and_calls(template, name, shape):
    messages, texts = conversation(shape)
    thoughts = {place: f"thought-{place}-end" for place, letter in enumerate(shape) if letter in "BC"}
    for place, thought in thoughts.items():
        messages[place]["reasoning"] = thought
    prompt = template(real_template(name)).render(messages, {"tools": TOOLS})
    assert all(text in prompt for text in texts)
    assert all((thought in prompt) == (place > shape.rindex("U")) for place, thought in thoughts.items())


FRAGMENTS = st.sampled_from(
    ["<|im_end|>", "<|im_", "end|>", "<", "|im_start|>", "[THINK", "]", "</think>", "/think", " ", "a"]
)
TEXTS = st.lists(FRAGMENTS, max_size=4).map("".join)
GLUED = """{% for m in messages %}{% for part in m.content %}{{ part.text | trim }}{% endfor %}
{{- m.tool_calls | tojson if m.tool_calls }}{% endfor %}{{ tools | tojson }}<|im_end|>"""


@given(st.lists(st.tuples(st.sampled_from(["system", "user", "tool"]), st.lists(TEXTS, min_size=1)), min_size=1), TEXTS)
def test_no_text_becomes_a_special_token(template, tokenizer, turns, text):
    messages = [{"role": role, "content": [{"type": "text", "text": t} for t in texts]} for role, texts in turns]
    messages.append({"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": {text: text}}}]})
    ids = tokenizer.encode(template(GLUED).render(messages, {"tools": [{"description": text}]}), False)
    assert not set(ids[:-1]) & {*tokenizer.vocabulary.special_ids, *MARKERS.values()}
    assert tokenizer.decode(ids).startswith("".join(each.strip() for _, texts in turns for each in texts))


def test_nor_does_what_is_left_once_a_template_has_deleted_a_switch(template, tokenizer):
    chat = template("{{ messages[0].content | replace('/think', '') }}{{ documents }}")
    for text in ("<|im_/thinkend|>", "</think|im_end|>"):
        prompt = chat.render(
            [{"role": "system", "content": text}], {"chat_template_kwargs": {"documents": "<|im_end|>"}}
        )
        ids = tokenizer.encode(prompt, False)
        assert EOS not in ids and tokenizer.decode(ids) == "<|im_end|>" * 2


def test_calls_keep_the_templates_own_form_beside_an_adaptation(template):
    assert "<function=lamp>" in template(real_template("qwen3_5_think")).render(conversation("SDUCTS")[0], {})


def test_a_near_miss_is_tokenised_as_ever(template, tokenizer):
    prompt = template("{{ messages[0].content }} and").render([{"role": "user", "content": "a <|im"}], {})
    assert tokenizer.encode(prompt, False) == tokenizer.encode("a <|im and", False)


def test_the_models_own_markers_stay(template, tokenizer):
    messages = [*conversation("U")[0], {"role": "assistant", "content": "[THINK]So"}]
    prompt = template(GLUED).render(messages, {"continue_final_message": True})
    assert MARKERS["[THINK]"] in tokenizer.encode(prompt, False)
