"""The grammars' masks of a step."""

from collections.abc import Callable, Mapping
from typing import Any

from logitry.backends.protocol import Guidance
from logitry.constraints.protocol import Matcher

_FEWEST_IN_PARALLEL = 8


def fill_masks(
    matchers: Mapping[int, Matcher], guidance: Guidance, blame: Callable[[int, Exception], None]
) -> dict[int, str]:
    """All by row. Returns the messages of the grammars that have hit a limit."""
    errors = {}

    def fill(row: int, method: Callable[[Guidance, int], str | None]) -> None:
        try:
            if message := method(guidance, row):
                errors[row] = message
        except Exception as error:
            blame(row, error)

    missing: dict[int, Any] = {}  # llguidance's own matchers, whose module is slow to import
    for row, matcher in matchers.items():
        if not hasattr(matcher, "recall") or len(matchers) < _FEWEST_IN_PARALLEL:
            fill(row, matcher.fill)
        elif not matcher.recall(guidance, row):
            missing[row] = matcher
    if missing:
        next(iter(missing.values())).compute_together(missing, guidance)
    for row, matcher in missing.items():
        fill(row, matcher.complete)
    return errors
