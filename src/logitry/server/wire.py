"""JSON on its way in and out."""

import json
import math
from typing import Any

import numpy as np
import pydantic_core

from logitry.errors import InvalidRequest
from logitry.server import limits
from logitry.server.errors import Refusal

_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}:'))
_MINUS_INFINITY = -9999.0
# ASCII only, because some clients split a stream at every Unicode line break.
_ENCODER = json.JSONEncoder(separators=(",", ":"), allow_nan=False, check_circular=False)


def encoded(value: Any) -> bytes:
    return _ENCODER.encode(value).encode()


def event(value: Any) -> bytes:
    return b"data: %b\n\n" % encoded(value)


def finite(value: float) -> float:
    return value if math.isfinite(value) else _MINUS_INFINITY


def check_size(size: int) -> None:
    if size > limits.MAX_BODY_BYTES:
        raise Refusal(413, "request_too_large", f"the request is over the limit of {limits.MAX_BODY_BYTES} bytes")


def parsed(data: bytes) -> Any:
    """NaN gets through, for the field that holds it to refuse by name."""
    check_size(len(data))
    if len(data) > limits.MAX_NESTING:
        _check_structure(data)
    try:
        return pydantic_core.from_json(data.decode("utf-8-sig"), cache_strings=False)
    except UnicodeDecodeError as error:
        raise InvalidRequest(f"the request is not UTF-8 text (at byte {error.start})") from None
    except ValueError as error:
        cause = str(error).replace("unexpected end of hex escape", "lone surrogate")
        raise InvalidRequest(f"the request is not valid JSON: {cause}") from None


def _check_structure(data: bytes) -> None:
    unescaped = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = np.frombuffer(unescaped.translate(None, _NOT_STRUCTURE), np.uint8)
    marks = marks[~np.logical_xor.accumulate(marks == ord('"'))]  # those outside strings
    opens = (marks == ord("[")) | (marks == ord("{"))
    closes = (marks == ord("]")) | (marks == ord("}"))
    if max(np.count_nonzero(opens | (marks == ord(":"))), np.count_nonzero(closes)) > limits.MAX_JSON_NODES:
        raise InvalidRequest(f"the request is over the limit of {limits.MAX_JSON_NODES} arrays, objects and keys")
    if np.where(opens[opens | closes], 1, -1).cumsum().max(initial=0) > limits.MAX_NESTING:
        raise InvalidRequest(f"the request is nested deeper than the limit of {limits.MAX_NESTING}")
