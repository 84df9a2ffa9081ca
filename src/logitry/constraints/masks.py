"""The grammars' masks of a step."""

import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from logitry.constraints.protocol import Matcher
from logitry.contract.masks import Masks

# Most masks take a few microseconds, which is less than handing one to another thread.
_SLOW_SECONDS = 100e-6
_FEWEST_SLOW = 4  # since a thread that lost its core looks slow too


def fill_masks(
    matchers: Mapping[int, Matcher], masks: Masks, blame: Callable[[int, Exception], None]
) -> dict[int, str]:
    """All by row, in series until most have proved slow. Returns the messages of the grammars that have hit a limit."""
    errors = {}

    def fill(row: int, method: Callable[[Masks, int], str | None]) -> None:
        try:
            if message := method(masks, row):
                errors[row] = message
        except Exception as error:
            blame(row, error)

    left: dict[int, Any] = {}  # llguidance's own matchers, whose module is slow to import
    filled = slow = 0
    for row, matcher in matchers.items():
        if slow < _FEWEST_SLOW or 2 * slow < filled or not hasattr(matcher, "recall"):
            start = time.perf_counter()
            fill(row, matcher.fill)
            filled, slow = filled + 1, slow + (time.perf_counter() - start > _SLOW_SECONDS)
        elif not matcher.recall(masks, row):
            left[row] = matcher
    if left:
        wide = next(iter(left.values())).compute_together(left, masks)
        for row, matcher in left.items():
            fill(row, partial(matcher.complete, wide[row]))
    return errors
