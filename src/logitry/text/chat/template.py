"""One Jinja chat template, which is given the messages in the form that it was written for."""

import contextlib
import re
from collections.abc import Mapping
from functools import cached_property, partial
from typing import Any

from logitry.contract.errors import InvalidRequest
from logitry.text.chat.adaptations import (
    CallWriter,
    adaptations,
    calls_as_json,
    developer_as_system,
    with_arguments_as_text,
    with_content_in_parts,
    with_empty_for_none,
)
from logitry.text.chat.fitting import fitted
from logitry.text.chat.images import ImageMarkup
from logitry.text.chat.messages import Messages
from logitry.text.tokenizers.literal import MARK

_PRINTED_NONE = re.compile("None|null")

# Small conversations whose rendering shows what a template takes.
_PROBE = "LOGITRY_PROBE"
_SYSTEM, _USER, _ASSISTANT = ({"role": role, "content": _PROBE} for role in ("system", "user", "assistant"))
_CALL = {"id": "123456789", "type": "function", "function": {"name": "probe", "arguments": {}}}
_TEXT_PROBES: list[Messages] = [[_SYSTEM, _USER], [_USER, _ASSISTANT]]
_NONE_PROBES: list[Messages] = [
    [_USER, {"role": "assistant", "content": None}],
    [_USER, {"role": "assistant", "content": None, "tool_calls": [_CALL]}],
]
_TOOL_NAME = "logitry_probe"
_TOOL: dict[str, Any] = {
    "type": "function",
    "function": {"name": _TOOL_NAME, "description": "", "parameters": {"type": "object", "properties": {}}},
}


class Template:
    def __init__(self, source: str | None, named_tokens: Mapping[str, str]) -> None:
        self.source = _heeding_enable_thinking(source or "")
        self._defaults = {"documents": None, "tools": None, "add_generation_prompt": False, **named_tokens}

    def render(
        self,
        messages: Messages,
        variables: Mapping[str, Any],
        write_calls: CallWriter = calls_as_json,
        images: ImageMarkup | None = None,
    ) -> str:
        """`write_calls` serves where the template has no place for calls."""
        if "developer" not in self.source:  # it would print a role that the model has never seen
            messages = developer_as_system(messages)
        render, trace = (partial(each, variables=variables) for each in (self._with_fitting_content, self._traced))
        if images:
            render, trace = (partial(images.rendered, render=each) for each in (render, trace))
        return fitted(messages, render, trace, adaptations(write_calls))

    def render_as_given(self, messages: Messages, variables: Mapping[str, Any]) -> str:
        return self._rendered(messages, variables)

    @cached_property
    def shows_tools(self) -> bool:
        if "tools" not in self.source:
            return False
        try:
            return _TOOL_NAME in self._with_fitting_content([_USER], {"tools": [_TOOL]})
        except InvalidRequest:
            return True

    def _traced(self, messages: Messages, variables: Mapping[str, Any]) -> str:
        """Some templates list the tools only beside a user's message."""
        if not (variables.get("tools") and self.shows_tools):
            return self._with_fitting_content(messages, variables)
        text = self._with_fitting_content(messages, {**variables, "tools": [_TOOL]})
        if _TOOL_NAME not in text:
            raise InvalidRequest("the chat template leaves out the tools", "messages")
        return text

    def _with_fitting_content(self, messages: Messages, variables: Mapping[str, Any]) -> str:
        """An assistant's None content, by which DeepSeek-R1's template knows a call, stays where it does no harm."""
        if self._needs_parts:
            return self._rendered(with_content_in_parts(messages), variables)
        if any(message["content"] is None for message in messages) and not self._prints_none:
            with contextlib.suppress(InvalidRequest):
                return self._rendered(with_empty_for_none(messages, except_in="assistant"), variables)
        return self._rendered(with_empty_for_none(messages), variables)

    def _rendered(self, messages: Messages, variables: Mapping[str, Any]) -> str:
        template, variables = self._compiled, {**self._defaults, **variables}
        try:
            return template.render(variables, messages=messages)
        except Exception as error:  # a template is a program, and may raise anything
            with contextlib.suppress(Exception):
                if (as_text := with_arguments_as_text(messages)) != messages:
                    return template.render(variables, messages=as_text)
            with contextlib.suppress(Exception):  # gpt-oss's needs keys that a tool may leave out
                tools = [tool | {"function": _TOOL["function"] | tool["function"]} for tool in variables["tools"]]
                if tools != variables["tools"]:
                    return template.render(variables, messages=messages, tools=tools)
            cause = str(error).replace(MARK, "")
            raise InvalidRequest(f"the chat template refused these messages: {cause}", "messages") from None

    @cached_property
    def _prints_none(self) -> bool:
        def nones(probe: Messages) -> int:
            return len(_PRINTED_NONE.findall(self._probed(probe)))

        return any(nones(probe) > nones(with_empty_for_none(probe)) for probe in _NONE_PROBES)

    @cached_property
    def _needs_parts(self) -> bool:
        """Some multimodal templates drop a content, or fail on it, unless it is a list of parts."""

        def is_shown(probe: Messages) -> bool:
            return self._probed(probe).count(_PROBE) >= len(probe)

        return any(not is_shown(probe) and is_shown(with_content_in_parts(probe)) for probe in _TEXT_PROBES)

    def _probed(self, probe: Messages) -> str:
        try:
            return self._rendered(probe, {})
        except InvalidRequest:
            return ""

    @cached_property
    def _compiled(self) -> Any:
        if not self.source:
            raise InvalidRequest(
                "this model has no chat template: set the chat_template option, or send a prompt", "messages"
            )
        from logitry.text.chat.jinja import compile_template  # slow to import, and a plain prompt needs none of it

        return compile_template(self.source)


def _heeding_enable_thinking(source: str) -> str:
    """DeepSeek V3.1's switch has another name, and Nemotron Nano 2's is set only by words in the messages."""
    if "not thinking is defined" in source and "enable_thinking" not in source:
        return "{% set thinking = thinking | default(enable_thinking) %}" + source
    return source.replace("namespace(enable_thinking=true)", "namespace(enable_thinking=enable_thinking is not false)")
