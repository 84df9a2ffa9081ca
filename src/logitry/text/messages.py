"""A conversation's messages, and the other forms in which a template may need them."""

import itertools
import json
from collections import deque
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


def with_one_call_each(messages: Messages) -> Messages:
    """A message with several calls becomes one for each, followed by that call's result."""
    spread: Messages = []
    rest = deque(messages)
    while rest:
        message = rest.popleft()
        if not isinstance(calls := message.get("tool_calls"), list) or len(calls) < 2:
            spread.append(message)
            continue
        results = []
        while rest and rest[0]["role"] == "tool":
            results.append(rest.popleft())
        places = {str(call.get("id")): place for place, call in enumerate(calls) if isinstance(call, Mapping)}
        turns = [[message | {"tool_calls": calls[:1]}]]
        turns += ([{"role": message["role"], "content": None, "tool_calls": [call]}] for call in calls[1:])
        for place, result in enumerate(results):
            named = places.get(str(result.get("tool_call_id"))) if len(places) == len(calls) else None
            turns[min(place, len(calls) - 1) if named is None else named].append(result)
        spread += itertools.chain.from_iterable(turns)
    return spread


def with_results_from_user(messages: Messages) -> Messages:
    """They share a turn with each other and with what the user adds, since roles may have to alternate."""
    changed: Messages = []
    for is_input, group in itertools.groupby(messages, key=lambda message: message["role"] in ("tool", "user")):
        run = list(group)
        if is_input and any(message["role"] == "tool" for message in run):
            texts = ("The tool's result: " * (each["role"] == "tool") + (each["content"] or "") for each in run)
            run = [{"role": "user", "content": "\n".join(texts)}]
        changed += run
    return changed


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
    if kind not in ("text", "refusal") or not isinstance(part.get(kind), str):
        expected = '{"type": "text", "text": "..."}'
        raise InvalidRequest(f"messages[{index}].content takes only {expected} parts, not {kind!r:.40}", "messages")
    return part[kind]
