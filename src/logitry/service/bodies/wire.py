"""JSON on its way in and out."""

import json
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from logitry.contract.errors import InvalidRequest
from logitry.service.bodies import limits
from logitry.service.bodies.errors import Refusal

JSON = "application/json"
KEEP_ALIVE = b": keep-alive\n\n"
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_MINUS_INFINITY = -9999.0
_ITEMS_AT_A_TIME = 256
# ASCII only, because some clients split a stream at every Unicode line break.
_ENCODER = json.JSONEncoder(separators=(",", ":"), allow_nan=False, check_circular=False, default=list)
# The parser holds the GIL except while it runs Python, so these let other streams go on during millions of numbers.
_DECODER = json.JSONDecoder(parse_int=lambda digits: int(digits), parse_float=lambda digits: float(digits))


def encoded(value: Any) -> bytes:
    return _ENCODER.encode(value).encode()


def in_parts(value: Any) -> Iterator[bytes]:
    """What `encoded` gives, without holding the GIL for long. An iterator is an array whose items come one by one."""
    if isinstance(value, dict) and any(map(_is_large, value.values())):
        for place, (key, item) in enumerate(value.items()):
            yield (b"," if place else b"{") + encoded(key) + b":"
            yield from in_parts(item)
        yield b"}"
    elif isinstance(value, Iterator):
        yield b"["
        for place, item in enumerate(value):
            yield b"," * bool(place)
            yield from in_parts(item)
        yield b"]"
    elif isinstance(value, list) and _is_large(value):
        for start in range(0, len(value), _ITEMS_AT_A_TIME):
            yield (b"," if start else b"[") + encoded(value[start : start + _ITEMS_AT_A_TIME])[1:-1]
        yield b"]"
    else:
        yield encoded(value)


def _is_large(value: Any) -> bool:
    if isinstance(value, dict):
        return any(map(_is_large, value.values()))
    return len(value) > _ITEMS_AT_A_TIME if isinstance(value, list) else isinstance(value, Iterator)


def event(value: Any) -> bytes:
    return b"data: %b\n\n" % encoded(value)


def finite(value: float) -> float:
    return value if math.isfinite(value) else _MINUS_INFINITY


def repeatable(name: str, value: Any) -> Any:
    """For a part of a request that the reply gives back."""
    try:
        encoded(value)
    except ValueError:
        raise InvalidRequest(f"{name} holds a number that is not finite", name) from None
    return value


def check_size(size: int) -> None:
    if size > limits.MAX_BODY_BYTES:
        raise Refusal(413, "request_too_large", f"the request is over the limit of {limits.MAX_BODY_BYTES} bytes")


def parsed(data: bytes) -> Any:
    """NaN and lone surrogates get through, for the field that holds them to refuse by name."""
    check_size(len(data))
    if len(data) > limits.MAX_NESTING:
        _check_structure(data)
    try:
        return _DECODER.decode(data.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise InvalidRequest(f"the request is not UTF-8 text (at byte {error.start})") from None
    except ValueError as error:
        raise InvalidRequest(f"the request is not valid JSON: {error}") from None


def _check_structure(data: bytes) -> None:
    unescaped = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = np.frombuffer(unescaped.translate(None, _NOT_STRUCTURE), np.uint8)
    quotes = marks == ord('"')
    brackets = marks[~(quotes | np.logical_xor.accumulate(quotes))]  # those outside strings
    if len(brackets) + np.count_nonzero(quotes) > 2 * limits.MAX_JSON_NODES:
        raise InvalidRequest(f"the request is over the limit of {limits.MAX_JSON_NODES} arrays, objects and strings")
    opens = (brackets == ord("[")) | (brackets == ord("{"))
    if np.where(opens, 1, -1).cumsum().max(initial=0) > limits.MAX_NESTING:
        raise InvalidRequest(f"the request is nested deeper than the limit of {limits.MAX_NESTING}")
