"""From a conversation to the text of a prompt, by the model's Jinja template."""

import os
import re
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from logitry.contract import checks
from logitry.contract.errors import InvalidRequest, unknown_name
from logitry.models import Checkpoint
from logitry.text.tokenizer import named_tokens, tokenizer_config

_OPTIONS = ("tools", "add_generation_prompt", "continue_final_message", "chat_template_kwargs")
_CUT_MARK = "LOGITRY_CONTINUES_HERE "  # its space shows whether the template trims a message
_JINJA_TAG = re.compile(r"\{[{%]")


class ChatTemplate:
    def __init__(self, checkpoint: Checkpoint, override: str | None) -> None:
        config = tokenizer_config(checkpoint.folder)
        self._named_tokens = named_tokens(config)
        stored, file = config.get("chat_template"), checkpoint.folder / "chat_template.jinja"
        if override is not None:
            stored = _given_template(override)
        elif file.exists():
            stored = _read(file)
        named = {entry["name"]: entry["template"] for entry in stored} if isinstance(stored, list) else {}
        self.source: str | None = named.get("default") if named else stored
        self.tool_source = named.get("tool_use", self.source)

    def render(self, messages: Any, options: Mapping[str, Any]) -> str:
        for name in options:
            if name not in _OPTIONS:
                raise unknown_name("chat option", name, _OPTIONS)
        given = {name: value for name, value in options.items() if value is not None}
        conversation = [_message(index, item) for index, item in enumerate(checks.listed("messages", messages))]
        if not conversation:
            raise InvalidRequest("messages may not be empty", "messages")
        continues = checks.boolean("continue_final_message", given.get("continue_final_message", False))
        adds_prompt = checks.boolean("add_generation_prompt", given.get("add_generation_prompt", not continues))
        if continues and adds_prompt:
            message = "continue_final_message and add_generation_prompt may not both be true"
            raise InvalidRequest(message, "continue_final_message")
        if continues:
            conversation[-1]["content"] += _CUT_MARK
        fixed = {"messages": conversation, "tools": _tools(given.get("tools")), "add_generation_prompt": adds_prompt}
        extra = _template_variables(given.get("chat_template_kwargs", {}), fixed)
        text = self._rendered({"documents": None, **self._named_tokens, **extra, **fixed})
        return _cut_at_mark(text) if continues else text

    def _rendered(self, variables: dict[str, Any]) -> str:
        template = self._tool_template if variables["tools"] else self._template
        if variables["tools"] and "tools" not in str(self.tool_source):
            raise InvalidRequest("this model's chat template has no place for tools", "tools")
        try:
            return template.render(variables)
        except Exception as error:  # a template is a program, and may raise anything
            raise InvalidRequest(f"the chat template refused these messages: {error}", "messages") from None

    @cached_property
    def _template(self) -> Any:
        return _compiled(self.source)

    @cached_property
    def _tool_template(self) -> Any:
        return _compiled(self.tool_source)


def _compiled(source: str | None) -> Any:
    if not source:
        raise InvalidRequest(
            "this model has no chat template: set the chat_template option, or send a prompt", "messages"
        )
    from logitry.text.jinja import compile_template  # slow to import, and a plain prompt needs none of it

    return compile_template(source)


def _given_template(given: str) -> str:
    if os.path.isfile(path := os.path.expanduser(given)):
        return _read(Path(path))
    if not _JINJA_TAG.search(given):
        raise checks.refusal("chat_template", "a Jinja template or the path of one", given)
    return given


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise InvalidRequest(f"cannot read the chat_template in {path}: {error}", "chat_template") from None


def _message(index: int, message: Any) -> dict[str, Any]:
    if not isinstance(message, Mapping) or not isinstance(message.get("role"), str):
        raise InvalidRequest(f"messages[{index}] must be an object with a role", "messages")
    content = message.get("content")
    if isinstance(content, list | tuple):
        content = "\n".join(_part_text(index, part) for part in content)
    if not isinstance(content, str | None):
        raise InvalidRequest(f"messages[{index}].content must be a string or a list of text parts", "messages")
    return {**message, "content": content or ""}


def _part_text(index: int, part: Any) -> str:
    kind = part.get("type") if isinstance(part, Mapping) else None
    if kind != "text" or not isinstance(part.get("text"), str):
        expected = '{"type": "text", "text": "..."}'
        raise InvalidRequest(f"messages[{index}].content takes only {expected} parts, not {kind!r:.40}", "messages")
    return part["text"]


def _tools(tools: Any) -> list[Any] | None:
    listed = [] if tools is None else checks.listed("tools", tools)
    for tool in listed:
        if not isinstance(tool, Mapping):
            raise checks.refusal("tools", "made of objects", tool)
    return listed or None


def _template_variables(given: Any, reserved: Mapping[str, Any]) -> Mapping[str, Any]:
    if not isinstance(given, Mapping):
        raise checks.refusal("chat_template_kwargs", "an object", given)
    for name in reserved.keys() & given.keys():
        raise InvalidRequest(f"chat_template_kwargs may not set {name}", "chat_template_kwargs")
    return given


def _cut_at_mark(text: str) -> str:
    before, mark, after = text.rpartition(_CUT_MARK.rstrip())
    if not mark:
        message = "continue_final_message cannot be honoured: the chat template leaves the last message out"
        raise InvalidRequest(message, "continue_final_message")
    return before if after.startswith(" ") else before.rstrip()
