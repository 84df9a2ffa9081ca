import pytest
import transformers

from logitry import LogitryError
from tests.refusals import refused
from tests.text.small_tokenizers import byte_level, chat_template, saved, sentencepiece

HELLO = [{"role": "user", "content": "Hello"}]
TOOLS = [{"type": "function", "function": {"name": "f"}}]
BODY = " {{ tools }} {{ messages[0].content }}"
NAMED = {"default": "in the config" + BODY, "tool_use": "for tools in the config" + BODY}
DEFAULT, TOOL_USE = "chat_template.jinja", "additional_chat_templates/tool_use.jinja"


def with_templates(folder, in_config=None, files=(), **json_files):
    (folder / "additional_chat_templates").mkdir()
    for name in files:
        (folder / name).write_text(name + BODY)
    return saved(folder, byte_level(), tokenizer_config={"chat_template": in_config}, **json_files)


@pytest.mark.parametrize("tools", [None, TOOLS])
@pytest.mark.parametrize(
    ("in_config", "files"),
    [
        (NAMED["default"], []),
        (NAMED, []),
        ([{"name": name, "template": source} for name, source in NAMED.items()], []),
        (NAMED, [DEFAULT]),
        (NAMED, [DEFAULT, TOOL_USE]),
        (None, [DEFAULT, "additional_chat_templates/rag.jinja"]),
        (None, ["additional_chat_templates/default.jinja", TOOL_USE]),
    ],
)
def test_the_template_is_the_one_that_transformers_picks(tmp_path, in_config, files, tools):
    checkpoint = with_templates(tmp_path, in_config, files, chat_template={"chat_template": "of the processor"})
    theirs = transformers.AutoTokenizer.from_pretrained(tmp_path).apply_chat_template(HELLO, tools, tokenize=False)
    assert chat_template(checkpoint, None).render(HELLO, {"tools": tools}) == theirs


def test_a_processors_template_serves_where_there_is_no_other(tmp_path):
    checkpoint = with_templates(tmp_path, chat_template={"chat_template": "say {{ messages[0].content }}"})
    assert chat_template(checkpoint, None).render(HELLO, {}) == "say Hello"


def test_a_file_for_tools_leaves_the_configs_default(tmp_path):
    template = chat_template(with_templates(tmp_path, NAMED["default"], [TOOL_USE]), None)
    assert (template.source, template.tool_source) == (NAMED["default"], TOOL_USE + BODY)


def test_a_model_with_no_template_refuses_chat(tmp_path):
    template = chat_template(with_templates(tmp_path), None)
    with refused("messages", "no chat template"):
        template.render(HELLO, {"tools": TOOLS})


@pytest.mark.parametrize("stored", [5, False, ["a"], [{"name": "default"}], [{"template": "a"}], {"default": 5}])
@pytest.mark.parametrize("file", ["tokenizer_config", "chat_template"])
def test_a_template_of_the_wrong_type_is_named_and_can_be_overridden(tmp_path, file, stored):
    checkpoint = saved(tmp_path, byte_level(), **{file: {"chat_template": stored}})
    with pytest.raises(LogitryError, match=rf"chat_template in .*{file}\.json must be a string"):
        chat_template(checkpoint, None)
    assert chat_template(checkpoint, "1" + BODY).render(HELLO, {}) == "1 None Hello"


def test_named_tokens_reach_the_template_as_in_transformers(tmp_path):
    config = {
        "chat_template": "{{ bos_token }}|{{ boi_token }}|{{ pad_token }}|{{ eos_token }}" + BODY,
        "pad_token": None,
    }
    config |= {"extra_special_tokens": {"boi_token": "<image>"}, "eos_token": "<unk>"}
    files = {"tokenizer_config": config, "special_tokens_map": {"eos_token": "</s>"}}
    checkpoint = saved(tmp_path, sentencepiece(None), "gemma3", **files)
    theirs = transformers.AutoTokenizer.from_pretrained(tmp_path).apply_chat_template(HELLO, tokenize=False)
    assert chat_template(checkpoint, None).render(HELLO, {}) == theirs == "<bos>|<image>||</s> None Hello"
