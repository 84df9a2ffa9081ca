"""A conversation's messages, checked and in the one form that templates are given."""

import json
from collections.abc import Mapping
from typing import Any

from logitry.contract import checks
from logitry.contract.errors import InvalidRequest
from logitry.text.chat.images import is_image_part

Message = dict[str, Any]
Messages = list[Message]
Content = str | list[dict[str, str]] | None

ROLES = ("system", "developer", "user", "assistant", "tool")
THOUGHT_KEYS = ("reasoning", "reasoning_content", "thinking")  # each has templates that read it alone


def checked_messages(given: Any) -> Messages:
    """Copies. A content is a string, None or a list of parts, and a call's arguments are an object."""
    if isinstance(given, str):
        raise checks.refusal("messages", 'a list such as [{"role": "user", "content": "Hello"}]', given)
    messages = [_message(f"messages[{place}]", each) for place, each in enumerate(checks.listed("messages", given))]
    if not messages:
        raise InvalidRequest("messages may not be empty", "messages")
    return messages


def text_of(content: Content) -> str:
    return "\n".join(part["text"] for part in content) if isinstance(content, list) else content or ""


def extended(content: Content, before: str = "", after: str = "") -> Content:
    if not isinstance(content, list):
        return before + (content or "") + after
    parts = list(content)
    if before:
        parts[:1] = (
            [*as_parts([before]), parts[0]] if is_image_part(parts[0]) else as_parts([before + parts[0]["text"]])
        )
    if after:
        parts[-1:] = (
            [parts[-1], *as_parts([after])] if is_image_part(parts[-1]) else as_parts([parts[-1]["text"] + after])
        )
    return parts


def as_parts(texts: list[str]) -> list[dict[str, str]]:
    return [{"type": "text", "text": text} for text in texts]


def _message(where: str, given: Any) -> Message:
    if not isinstance(given, Mapping) or not isinstance(given.get("role"), str):
        raise InvalidRequest(f"{where} must be an object with a role", "messages")
    message = {key: value for key, value in given.items() if value is not None}  # templates ask what is present
    message["content"] = _content(
        f"{where}.content", message.get("content") or message.get("refusal", given.get("content"))
    )
    if calls := checks.listed("messages.tool_calls", message.pop("tool_calls", [])):
        message["tool_calls"] = [_call(f"{where}.tool_calls[{place}]", call) for place, call in enumerate(calls)]
    if thought := next(filter(None, map(message.get, THOUGHT_KEYS)), None):
        message |= dict.fromkeys(THOUGHT_KEYS, thought)
    return message


def _content(where: str, given: Any) -> Content:
    if isinstance(given, list | tuple):
        return [_part(where, part) for part in given] or ""
    if not isinstance(given, str | None):
        raise InvalidRequest(f"{where} must be a string or a list of parts", "messages")
    return given


def _part(where: str, part: Any) -> dict[str, str]:
    if is_image_part(part):
        return dict(part)
    kind = part.get("type") if isinstance(part, Mapping) else None
    if kind not in ("text", "refusal") or not isinstance(part.get(kind), str):
        expected = 'images and {"type": "text", "text": "..."} parts'
        raise InvalidRequest(f"{where} takes only {expected}, not {kind!r:.40}", "messages")
    return {"type": "text", "text": part[kind]}


def _call(where: str, given: Any) -> Message:
    function = given.get("function", given) if isinstance(given, Mapping) else None
    if not isinstance(function, Mapping) or not isinstance(function.get("name"), str):
        raise InvalidRequest(f"{where} must be an object with a function that has a name", "messages")
    plain = {"name": function["name"], "arguments": _arguments(function.get("arguments") or {})}
    return {**given, "function": plain} if function is not given else {**given, **plain, "function": plain}


def _arguments(given: Any) -> dict[str, Any]:
    """A call that was cut off stays in a client's history, and most templates take nothing but an object."""
    try:
        arguments = json.loads(given, strict=False) if isinstance(given, str) else given
        json.dumps(arguments, ensure_ascii=False, default=str).encode()  # an escape may be half of a character
    except (ValueError, TypeError, RecursionError):
        arguments = None
    return dict(arguments) if isinstance(arguments, Mapping) else {"unparsed": given}
