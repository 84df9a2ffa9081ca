"""What a model's turn is made of, as it arrives. Each dialect writes these in its own shape."""

import secrets
import string
from collections.abc import Iterable
from typing import Literal, NamedTuple

Kind = Literal["thought", "text", "call"]


class Event(NamedTuple):
    """More of the thinking, of the answer, or of a call's arguments as JSON. A name begins a new call."""

    kind: Kind
    text: str
    name: str = ""
    id: str = ""


def new_call(name: str, arguments: str = "") -> Event:
    # Mistral's templates refuse any id but nine letters and digits.
    call_id = "".join(secrets.choice(string.ascii_letters + string.digits) for _ in range(9))
    return Event("call", arguments, name, call_id)


def merged(events: Iterable[Event]) -> list[Event]:
    """With each run that continues one part as one event, and with no empty ones."""
    runs: list[tuple[Event, list[str]]] = []
    for event in events:
        if runs and runs[-1][0].kind == event.kind and not event.name:
            runs[-1][1].append(event.text)
        elif event.text or event.name:
            runs.append((event, [event.text]))
    return [first._replace(text="".join(texts)) for first, texts in runs]
