"""The grammars' masks of a step."""

from collections.abc import Mapping

from logitry.backends.protocol import Guidance
from logitry.constraints.protocol import Matcher


def fill_masks(matchers: Mapping[int, Matcher], guidance: Guidance) -> dict[int, str]:
    """Both by row. Returns the messages of the grammars that have hit a limit."""
    return {row: error for row, matcher in matchers.items() if (error := matcher.fill(guidance, row))}
