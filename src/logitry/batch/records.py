"""A job's input lines and output records. The output is stored data, whose format docs/batch.md promises."""

import codecs
import hashlib
import re
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

from logitry.contract.errors import InvalidRequest
from logitry.server import wire
from logitry.server.errors import described
from logitry.server.limits import MAX_BODY_BYTES

RECORD_START = b'{"id":"batch_req_'
_RECORD_ID = re.compile(rb'\{\s*"id"\s*:\s*"(batch_req_\d+_[0-9a-f]{16})"')


class Line(NamedTuple):
    """A request of the input, in values that can cross between processes."""

    number: int  # counts empty rows, as an editor does
    record_id: str  # from the content and the place among the requests, so it outlasts a change of line endings
    content: bytes


def input_lines(file: BinaryIO) -> Iterator[Line]:
    """A line over the limit is cut a little past it, for the parser to refuse."""
    place = 0
    for number, raw in enumerate(iter(lambda: file.readline(MAX_BODY_BYTES + 8), b""), 1):
        is_cut = len(raw) == MAX_BODY_BYTES + 8
        rest = raw
        while rest and not rest.endswith(b"\n"):
            rest = file.readline(MAX_BODY_BYTES)
        if content := raw if is_cut else trimmed(raw):
            place += 1
            yield Line(number, f"batch_req_{place}_{hashlib.sha256(content).hexdigest()[:16]}", content)


def trimmed(raw: bytes) -> bytes:
    return raw.removeprefix(codecs.BOM_UTF8).strip()


def record_id(record: bytes) -> str | None:
    match = _RECORD_ID.match(record)
    return match[1].decode() if match and record.endswith(b"}") else None


def has_failed(record: bytes) -> bool:
    return not record.endswith(b'"error":null}')


def answer_record(line: Line, custom_id: str, body: dict[str, Any]) -> bytes:
    return _record(line, custom_id, 200, body, None)


def error_record(line: Line, custom_id: str | None, error: InvalidRequest) -> bytes:
    status, body = described(error)
    code = body["error"]["code"] or "invalid_request"
    details = {"code": code, "message": f"line {line.number}: {error}", "param": error.param, "line": line.number}
    return _record(line, custom_id, status, body, details)


def _record(line: Line, custom_id: str | None, status: int, body: Any, error: Any) -> bytes:
    response = {"status_code": status, "request_id": line.record_id.removeprefix("batch_"), "body": body}
    return wire.encoded({"id": line.record_id, "custom_id": custom_id, "response": response, "error": error})
