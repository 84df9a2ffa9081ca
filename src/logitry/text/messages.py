"""A conversation's messages, and the other forms in which a template may need them."""

import json
from collections.abc import Mapping
from typing import Any

from logitry.contract import checks
from logitry.contract.errors import InvalidRequest

Messages = list[dict[str, Any]]


def checked_messages(given: Any) -> Messages:
    """Copies, each with a content that is a string or None."""
    messages = [_message(index, message) for index, message in enumerate(checks.listed("messages", given))]
    if not messages:
        raise InvalidRequest("messages may not be empty", "messages")
    return messages


def with_empty_for_none(messages: Messages, except_in: str | None = None) -> Messages:
    """`except_in` is a role."""
    return [
        message if message["role"] == except_in else message | {"content": message["content"] or ""}
        for message in messages
    ]


def with_content_in_parts(messages: Messages) -> Messages:
    return [message | {"content": [{"type": "text", "text": message["content"] or ""}]} for message in messages]


def with_arguments_as_text(messages: Messages) -> Messages:
    return [
        message | {"tool_calls": list(map(_call_as_text, calls))} if (calls := message.get("tool_calls")) else message
        for message in messages
    ]


def _call_as_text(call: Any) -> Any:
    match call:
        case {"function": {"arguments": dict(arguments)} as function}:
            return {**call, "function": {**function, "arguments": json.dumps(arguments, ensure_ascii=False)}}
    return call


def _message(index: int, message: Any) -> dict[str, Any]:
    if not isinstance(message, Mapping) or not isinstance(message.get("role"), str):
        raise InvalidRequest(f"messages[{index}] must be an object with a role", "messages")
    content = message.get("content")
    if isinstance(content, list | tuple):
        content = "\n".join(_part_text(index, part) for part in content)
    if not isinstance(content, str | None):
        raise InvalidRequest(f"messages[{index}].content must be a string or a list of text parts", "messages")
    return {**message, "content": content}


def _part_text(index: int, part: Any) -> str:
    kind = part.get("type") if isinstance(part, Mapping) else None
    if kind != "text" or not isinstance(part.get("text"), str):
        expected = '{"type": "text", "text": "..."}'
        raise InvalidRequest(f"messages[{index}].content takes only {expected} parts, not {kind!r:.40}", "messages")
    return part["text"]
