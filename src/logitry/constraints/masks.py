"""The grammars' masks of a step."""

from collections.abc import Callable, Mapping

from logitry.backends.protocol import Guidance
from logitry.constraints.protocol import Matcher


def fill_masks(
    matchers: Mapping[int, Matcher], guidance: Guidance, blame: Callable[[int, Exception], None]
) -> dict[int, str]:
    """All by row. Returns the messages of the grammars that have hit a limit."""
    errors = {}
    for row, matcher in matchers.items():
        try:
            if message := matcher.fill(guidance, row):
                errors[row] = message
        except Exception as error:
            blame(row, error)
    return errors
