"""Messages as they are typed at a terminal, with line editing."""

import contextlib
from collections.abc import Iterator

from prompt_toolkit import PromptSession
from prompt_toolkit.filters import is_searching
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.output import create_output


def typed_messages() -> Iterator[str]:
    """Until Ctrl-D. Ctrl-C drops what is being typed, and pasted lines are one message."""
    keys = KeyBindings()
    keys.add("escape", "enter")(lambda event: event.current_buffer.insert_text("\n"))
    keys.add("enter", filter=~is_searching)(_send_or_continue)
    session: PromptSession[str] = PromptSession(
        "\n>>> ",
        multiline=True,
        prompt_continuation="... ",
        key_bindings=keys,
        output=create_output(always_prefer_tty=True),  # the answers may be going to a file
    )
    with contextlib.suppress(EOFError):
        while True:
            with contextlib.suppress(KeyboardInterrupt):
                yield session.prompt()


def _send_or_continue(event: KeyPressEvent) -> None:
    buffer = event.current_buffer
    if buffer.document.char_before_cursor == "\\":
        buffer.delete_before_cursor()
        buffer.insert_text("\n")
    else:
        buffer.validate_and_handle()
