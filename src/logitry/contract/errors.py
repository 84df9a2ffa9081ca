"""The errors that users see."""

from collections.abc import Collection

from logitry.contract.porting import hint


class LogitryError(Exception):
    """Something that Logitry could not do, with a message that names the cause."""


class InvalidRequest(LogitryError, ValueError):
    """Bad input. `param` names the field or option at fault."""

    def __init__(self, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.param = param


class ContextOverflow(InvalidRequest):
    """The prompt, or the prompt and the output that is asked for, cannot fit. Agents shorten theirs on this."""

    code = "context_length_exceeded"


class OutOfTime(LogitryError):
    """A request's `timeout` passed before it had anything to return."""


def unknown_name(kind: str, name: str, known: Collection[str], prefix: str = "") -> InvalidRequest:
    """`prefix` is the place of the object that holds the name."""
    name = name[:100]
    return InvalidRequest(f"unknown {kind} {prefix + name!r}{hint(name, known)}", prefix + name)
