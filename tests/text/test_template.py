"""A template gets the messages in the form that it was written for."""

import pytest
from transformers.utils.chat_template_utils import render_jinja_template

from tests.refusals import refused
from tests.text.small_tokenizers import byte_level, chat_template, saved

CALLS_BY_NONE = """{% for m in messages %}{% if m.role == 'assistant' and m.content is none %}
{% for call in m.tool_calls %}{{ call.function.name + call.function.arguments }}{% endfor %}
{% else %}[{{ m.content }}]{% endif %}{% endfor %}"""
STRING_OR_PARTS = """{% for m in messages %}{% if m.content is string %}[{{ m.content | trim }}]
{% else %}[{{ m.content | map(attribute='text') | map('trim') | join }}]
{% endif %}{% endfor %}"""
ONLY_PARTS = "{% for m in messages %}[{% for part in m.content %}{{ part.text }}{% endfor %}]{% endfor %}"
PARTS_FOR_SYSTEM = """{% if messages[0].role == 'system' %}{{ messages[0].content[0].text + '!' }}{% endif %}
{% for m in messages[1:] %}[{{ m.content if m.content is string else m.content[0].text }}]{% endfor %}"""
USER = {"role": "user", "content": "None of it"}


@pytest.fixture
def ours(tmp_path):
    checkpoint = saved(tmp_path, byte_level())
    return lambda source, messages, **options: chat_template(checkpoint, source).render(messages, options)


def theirs(source, messages):
    return render_jinja_template([messages], chat_template=source)[0][0]


def calling(arguments, **content):
    return {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": arguments}}], **content}


@pytest.mark.parametrize("content", [{"content": None}, {}], ids=["None", "left out"])
@pytest.mark.parametrize("arguments", ['{"é": null}', {"é": None}], ids=["text", "object"])
def test_a_template_that_knows_a_call_by_its_none_content(ours, content, arguments):
    expected = theirs(CALLS_BY_NONE, [USER, calling('{"é": null}', content=None)])
    assert ours(CALLS_BY_NONE, [USER, calling(arguments, **content)]) == expected == '[None of it]f{"é": null}'


def test_only_an_assistant_keeps_none(ours):
    assert ours(CALLS_BY_NONE, [{"role": "system", "content": None}, calling("{}")]) == "[]f{}"


@pytest.mark.parametrize(
    "body",
    [
        "{{ m.content }}",
        "{{ m.content | trim }}",
        "{{ m.content | tojson }}",
        "{{ 'a' + m.content }}",
        "{{ '</think>' in m.content }}",
        "{% if m.tool_calls %}{{ m.content }}{{ m.tool_calls[0].function.arguments.a }}{% endif %}",
    ],
)
def test_a_template_that_prints_none_or_fails_on_it_gets_an_empty_text(ours, body):
    source = "{% for m in messages %}" + body + "{{ m.tool_calls or m.content }}{% endfor %}"
    assert ours(source, [USER, calling({"a": 1}, content=None)]) == theirs(
        source, [USER, calling({"a": 1}, content="")]
    )


def test_a_none_content_can_be_continued(ours):
    assert ours(CALLS_BY_NONE, [USER, {"role": "assistant"}], continue_final_message=True) == "[None of it]["


@pytest.mark.parametrize("source", [STRING_OR_PARTS, ONLY_PARTS, PARTS_FOR_SYSTEM])
def test_a_multimodal_template_renders_text(ours, source):
    strings = [{"role": role, "content": f" by {role} "} for role in ("system", "user", "assistant")]
    parts = [message | {"content": [{"type": "text", "text": message["content"]}]} for message in strings]
    assert ours(source, strings) == ours(source, parts) == theirs(source, parts)


@pytest.mark.parametrize("kind", ["image", "image_url", "input_audio", "video"])
def test_a_part_that_is_not_text_is_refused_by_name(ours, kind):
    with refused("messages", f"not '{kind}'"):
        ours(STRING_OR_PARTS, [{"role": "user", "content": [{"type": "text", "text": "a"}, {"type": kind}]}])


@pytest.mark.parametrize(("given", "expected"), [({}, "True"), ({"enable_thinking": False}, "False")])
def test_a_switch_that_the_template_sets_for_itself_starts_as_the_caller_says(ours, given, expected):
    source = "{% set ns = namespace(enable_thinking=true) %}{{ messages[0].content }}{{ ns.enable_thinking }}"
    assert ours(source, [USER], chat_template_kwargs=given) == USER["content"] + expected
