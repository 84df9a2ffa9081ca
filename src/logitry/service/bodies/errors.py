"""Errors in OpenAI's shape."""

from collections.abc import Collection
from typing import Any

from logitry.contract.errors import InvalidRequest, LogitryError, OutOfTime


class Refusal(InvalidRequest):
    """Bad input whose status is not 400."""

    def __init__(self, status: int, code: str | None, message: str, param: str | None = None) -> None:
        super().__init__(message, param)
        self.status = status
        self.code = code


def check_model(asked: str, served: Collection[str]) -> None:
    if asked not in served:
        others = f"{', '.join(map(repr, served))} {'are' if len(served) > 1 else 'is'}"
        raise Refusal(404, "model_not_found", f"the model {asked[:200]!r} is not served here, but {others}", "model")


def described(error: LogitryError) -> tuple[int, dict[str, Any]]:
    """The status and the body."""
    if isinstance(error, OutOfTime):
        error = Refusal(408, "timeout", str(error), "timeout")
    status = getattr(error, "status", 400 if isinstance(error, InvalidRequest) else 503)
    kind = {401: "authentication_error", 429: "rate_limit_error", 503: "server_error"}.get(status)
    return status, {
        "error": {
            "message": str(error),
            "type": kind or "invalid_request_error",
            "param": getattr(error, "param", None),
            "code": getattr(error, "code", None),
        }
    }
