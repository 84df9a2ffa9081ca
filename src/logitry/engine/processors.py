"""Users' own logits processors, which run on the engine's thread while their rows wait."""

from collections.abc import Callable, Iterable

import numpy as np

from logitry.backends.protocol import Processing
from logitry.engine.group import Group, Job


def processing(groups: Iterable[Group], fail: Callable[[Job, str], None]) -> Processing | None:
    """`fail` is told of each exception, and that row then selects nothing."""
    rows = {row: (group, own) for group in groups for row, own in enumerate(group.outputs_so_far(), group.first_row)}

    def apply(row: int, scores: np.ndarray) -> None:
        group, own = rows[row]
        request, size = group.request, group.request.vocabulary.size
        try:
            logits = scores[:size].copy()  # which a processor may keep
            for processor in request.params.logits_processors:
                logits = np.asarray(
                    returned := processor(request.given_prompt.tolist(), own.copy(), logits), np.float32
                )
                if logits.shape != (size,):
                    raise TypeError(f"it must return {size} logits, not {getattr(returned, 'shape', type(returned))}")
            scores[:size] = logits
        except (Exception, SystemExit) as error:
            scores[:] = -np.inf
            fail(group.job, f"logits_processors raised {error!r}")

    return Processing(list(rows), apply) if rows else None
