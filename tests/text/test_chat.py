import pytest
import transformers

from logitry.models import open_checkpoint
from tests.refusals import refused
from tests.text.small_tokenizers import chat_template

HELLO = [{"role": "user", "content": "Hello"}]
BEGUN = [*HELLO, {"role": "assistant", "content": "Well, ", "name": "<é>"}]
TOOLS = [{"type": "function", "function": {"name": "f", "description": "<é & ü>", "parameters": {"b": 1, "a": 2}}}]
EVERY_FEATURE = """{{ bos_token }}{{ strftime_now('%%') }}{{ mood }}
{% if tools %}
    {{ tools | tojson }}{{ tools[0] | tojson(indent=2) }}
{% endif %}
{% for message in messages %}
    {% if loop.index > 5 %}{% break %}{% endif %}
    {% generation %}{{ message.name }}: {{ message.content | trim }}{% endgeneration %}{{ eos_token }}
{% endfor %}
{% if add_generation_prompt %}go{% endif %}
"""


@pytest.fixture(scope="module")
def checkpoint(micro_model):
    return open_checkpoint(micro_model)


@pytest.mark.parametrize("source", [None, EVERY_FEATURE], ids=["own", "every feature"])
@pytest.mark.parametrize("options", [{}, {"add_generation_prompt": False}, {"continue_final_message": True}])
def test_rendering_equals_transformers(checkpoint, source, options):
    tools = TOOLS if source else None
    theirs = transformers.AutoTokenizer.from_pretrained(checkpoint.folder).apply_chat_template(
        BEGUN, tools, chat_template=source, tokenize=False, mood="calm", **options or {"add_generation_prompt": True}
    )
    options = {"tools": tools, "chat_template_kwargs": {"mood": "calm"}, **options}
    assert chat_template(checkpoint, source).render(BEGUN, options) == theirs


def test_text_parts_and_no_content(checkpoint):
    parts = [{"type": "text", "text": "a"}, {"type": "text", "text": "{{ b }}"}]
    messages = [{"role": "user", "content": parts}, {"role": "assistant", "content": None}]
    template = chat_template(checkpoint, "{% for m in messages %}[{{ m.content }}]{% endfor %}")
    assert template.render(messages, {}) == "[a\n{{ b }}][]"


def test_a_template_file_as_windows_saves_it(checkpoint, tmp_path):
    (path := tmp_path / "chat.jinja").write_bytes(b"\xef\xbb\xbfsay\r\n{{ messages[0].content }}\r\n")
    assert chat_template(checkpoint, str(path)).render(HELLO, {}) == "say\nHello"
    with refused("chat_template"):
        chat_template(checkpoint, str(tmp_path / "misspelt.jinja"))


@pytest.mark.parametrize(
    ("messages", "options", "param"),
    [
        ([], {}, "messages"),
        ("Hello", {}, "messages"),
        ([{"content": "Hello"}], {}, "messages"),
        ([{"role": "user", "content": 5}], {}, "messages"),
        ([{"role": "user", "content": [{"type": "image_url"}]}], {}, "messages"),
        (HELLO, {"tool": []}, "tool"),
        (HELLO, {"tools": ["f"]}, "tools"),
        (HELLO, {"tools": TOOLS}, "tools"),
        (HELLO, {"add_generation_prompt": "no"}, "add_generation_prompt"),
        (HELLO, {"add_generation_prompt": True, "continue_final_message": True}, "continue_final_message"),
        (HELLO, {"chat_template_kwargs": {"messages": []}}, "chat_template_kwargs"),
    ],
)
def test_bad_input_is_named(checkpoint, messages, options, param):
    with refused(param):
        chat_template(checkpoint, None).render(messages, options)


@pytest.mark.parametrize(
    ("source", "param", "saying"),
    [
        ("{{ raise_exception('roles must alternate') }}", "messages", "roles must alternate"),
        ("{{ messages.clear() }}", "messages", "unsafe"),
        ("\n{% if %}", "chat_template", "line 2"),
    ],
)
def test_a_failing_template_is_a_bad_request(checkpoint, source, param, saying):
    with refused(param, saying):
        chat_template(checkpoint, source).render(HELLO, {})
