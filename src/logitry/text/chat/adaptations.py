"""The changes by which a conversation comes to fit a template. None loses any of its text."""

import hashlib
import itertools
import json
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

from logitry.text.chat.messages import THOUGHT_KEYS, Message, Messages, as_parts, text_of

Adaptation = Callable[[Messages], Messages]
CallWriter = Callable[[list[dict[str, Any]]], str]  # from names and arguments

_ID_LENGTH = 9  # Mistral's templates refuse any other


def adaptations(write_calls: CallWriter) -> list[Adaptation]:
    """The mildest first. A later one may make work for an earlier one, which then stands twice."""
    return [
        partial(_parts_joined, except_in="user"),
        _parts_joined,
        _plain_call_ids,
        _without_empty_replies,
        developer_as_system,
        _one_opening_system,
        _thoughts_in_text,
        _one_call_each,
        _earlier_text_before_calls,
        _text_before_calls,
        _late_system_from_user,
        _alternating,
        _opened_by_user,
        _replied_to_results,
        _system_from_user,
        _results_from_user,
        partial(_calls_as_text, write=write_calls),
        _alternating,
    ]


def calls_as_json(functions: list[dict[str, Any]]) -> str:
    return "\n".join(json.dumps(function, ensure_ascii=False, default=str) for function in functions)


def developer_as_system(messages: Messages) -> Messages:
    return [message | {"role": "system"} if message["role"] == "developer" else message for message in messages]


def with_empty_for_none(messages: Messages, except_in: str | None = None) -> Messages:
    """`except_in` is a role."""
    return [each if each["role"] == except_in else each | {"content": each["content"] or ""} for each in messages]


def with_content_in_parts(messages: Messages) -> Messages:
    return [
        each if isinstance(each["content"], list) else each | {"content": as_parts([each["content"] or ""])}
        for each in messages
    ]


def with_arguments_as_text(messages: Messages) -> Messages:
    """DeepSeek's templates take only their JSON text."""

    def as_text(call: Message) -> Message:
        text = json.dumps(call["function"]["arguments"], ensure_ascii=False, default=str)
        return call | {"function": call["function"] | {"arguments": text}}

    return [
        each | {"tool_calls": list(map(as_text, each["tool_calls"]))} if _calls(each) else each for each in messages
    ]


def _parts_joined(messages: Messages, except_in: str | None = None) -> Messages:
    return [
        each | {"content": text_of(each["content"])}
        if isinstance(each["content"], list) and each["role"] != except_in
        else each
        for each in messages
    ]


def _plain_call_ids(messages: Messages) -> Messages:
    """Every call and result gets one, of letters and digits. A result that names no call answers the next in turn."""

    def plain(id_: object) -> str:
        is_plain = isinstance(id_, str) and len(id_) == _ID_LENGTH and id_.isalnum()
        return str(id_) if is_plain else hashlib.sha256(ascii(id_).encode()).hexdigest()[:_ID_LENGTH]

    changed: Messages = []
    unanswered: deque[str] = deque()
    for place, message in enumerate(messages):
        if calls := [call | {"id": plain(call.get("id", (place, n)))} for n, call in enumerate(_calls(message))]:
            message, unanswered = message | {"tool_calls": calls}, deque(call["id"] for call in calls)
        elif message["role"] == "tool":
            in_turn = unanswered.popleft() if unanswered else None
            message = message | {"tool_call_id": plain(message.get("tool_call_id", in_turn))}
        changed.append(message)
    return changed


def _without_empty_replies(messages: Messages) -> Messages:
    return [each for each in messages if each["role"] != "assistant" or text_of(each["content"]) or _calls(each)]


def _one_opening_system(messages: Messages) -> Messages:
    count = _opening_length(messages)
    return [_merged(messages[:count]), *messages[count:]] if count else messages


def _one_call_each(messages: Messages) -> Messages:
    """A message with several calls becomes one for each, followed by that call's result."""
    spread: Messages = []
    rest = deque(messages)
    while rest:
        message = rest.popleft()
        if len(calls := _calls(message)) < 2:
            spread.append(message)
            continue
        results = []
        while rest and rest[0]["role"] == "tool":
            results.append(rest.popleft())
        places = {str(call.get("id")): place for place, call in enumerate(calls)}
        turns = [[message | {"tool_calls": calls[:1]}]]
        turns += ([{"role": message["role"], "content": None, "tool_calls": [call]}] for call in calls[1:])
        for place, result in enumerate(results):
            named = places.get(str(result.get("tool_call_id"))) if len(places) == len(calls) else None
            turns[min(place, len(calls) - 1) if named is None else named].append(result)
        spread += itertools.chain.from_iterable(turns)
    return spread


def _text_before_calls(messages: Messages) -> Messages:
    changed: Messages = []
    for message in messages:
        if (calls := _calls(message)) and text_of(message["content"]):
            changed += [_without_calls(message), {"role": message["role"], "content": None, "tool_calls": calls}]
        else:
            changed.append(message)
    return changed


def _earlier_text_before_calls(messages: Messages) -> Messages:
    """gpt-oss's template takes a call's text for thinking, which it shows only until the next answer."""
    count = _answered_length(messages)
    return _text_before_calls(messages[:count]) + messages[count:]


def _thoughts_in_text(messages: Messages) -> Messages:
    """Beside a call, gpt-oss's template has one place for both. Thoughts before the last answer are not shown."""

    def joined(message: Message) -> Message:
        text, thought = text_of(message["content"]), message.get(THOUGHT_KEYS[0])
        if not (text and thought and _calls(message)):
            return message
        rest = {key: value for key, value in message.items() if key not in THOUGHT_KEYS}
        return rest | {"content": f"{thought}\n\n{text}"}

    count = _answered_length(messages)
    return messages[:count] + list(map(joined, messages[count:]))


def _late_system_from_user(messages: Messages) -> Messages:
    """It stays where it is, so what comes before it stays in the prefix cache."""
    count = _opening_length(messages)
    return messages[:count] + _from_user(messages[count:], "system", "System message: ")


def _alternating(messages: Messages) -> Messages:
    runs = [list(run) for _, run in itertools.groupby(messages, key=lambda message: message["role"])]
    return [each for run in runs for each in (run if run[0]["role"] == "tool" else [_merged(run)])]


def _opened_by_user(messages: Messages) -> Messages:
    count = _opening_length(messages)
    is_opened = count < len(messages) and messages[count]["role"] != "assistant"
    return messages if is_opened else [*messages[:count], {"role": "user", "content": ""}, *messages[count:]]


def _replied_to_results(messages: Messages) -> Messages:
    """Mistral's templates let no user speak straight after a tool."""
    changed: Messages = []
    for message in messages:
        if changed and (changed[-1]["role"], message["role"]) == ("tool", "user"):
            changed.append({"role": "assistant", "content": "OK."})
        changed.append(message)
    return changed


def _system_from_user(messages: Messages) -> Messages:
    return _from_user(messages, "system", "")


def _results_from_user(messages: Messages) -> Messages:
    return _from_user(messages, "tool", "The tool's result: ", gap="\n")


def _calls_as_text(messages: Messages, write: CallWriter) -> Messages:
    def as_text(message: Message) -> Message:
        texts = text_of(message["content"]), write([call["function"] for call in _calls(message)])
        return _without_calls(message) | {"content": "\n".join(filter(None, texts))}

    return [as_text(message) if _calls(message) else message for message in messages]


def _from_user(messages: Messages, role: str, label: str, gap: str = "\n\n") -> Messages:
    """They share a turn with each other and with what the user adds, since roles may have to alternate."""
    changed: Messages = []
    for _, group in itertools.groupby(messages, key=lambda message: message["role"] in (role, "user")):
        run = list(group)
        if any(message["role"] == role for message in run):
            texts = (label * (each["role"] == role) + text_of(each["content"]) for each in run)
            run = [{"role": "user", "content": gap.join(filter(None, texts))}]
        changed += run
    return changed


def _merged(run: Messages) -> Message:
    if len(run) == 1:
        return run[0]
    merged = {key: value for message in run for key, value in message.items()}
    calls = [call for message in run for call in _calls(message)]
    content = "\n\n".join(filter(None, (text_of(message["content"]) for message in run)))
    for key in merged.keys() & THOUGHT_KEYS:
        merged[key] = "\n\n".join(str(message[key]) for message in run if message.get(key))
    return merged | {"content": content or None} | ({"tool_calls": calls} if calls else {})


def _opening_length(messages: Messages) -> int:
    return next((place for place, message in enumerate(messages) if message["role"] != "system"), len(messages))


def _answered_length(messages: Messages) -> int:
    """Up to and with the assistant's last message that has no calls."""
    ends = (end for end, message in enumerate(messages, 1) if message["role"] == "assistant" and not _calls(message))
    return max(ends, default=0)


def _calls(message: Message) -> list[Message]:
    return list(message.get("tool_calls", ()))


def _without_calls(message: Message) -> Message:
    return {key: value for key, value in message.items() if key != "tool_calls"}
