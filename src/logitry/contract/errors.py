"""The errors that users see."""

import difflib
from collections.abc import Iterable


class LogitryError(Exception):
    """Something that Logitry could not do, with a message that names the cause."""


class InvalidRequest(LogitryError, ValueError):
    """Bad input. `param` names the field or option at fault."""

    def __init__(self, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.param = param


def unknown_name(kind: str, name: str, known: Iterable[str]) -> InvalidRequest:
    nearest = difflib.get_close_matches(name[:100], list(known), n=1, cutoff=0.5)
    hint = f"; did you mean {nearest[0]!r}?" if nearest else ""
    return InvalidRequest(f"unknown {kind} {name[:100]!r}{hint}", name[:100])
