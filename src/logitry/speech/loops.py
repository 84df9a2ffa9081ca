"""Whether an output says the same again and again, and where it began to."""

from collections.abc import Sequence

import numpy as np

from logitry.speech.times import Stretch, is_inside_character

_RUN = 8  # tokens. Where a character takes three, shorter runs recur in any text
_COST_OF_NEW = 2  # of a run, against 1 gained for one that came before: a loop may vary a little
_MOST_REPEATED = 0.25  # of the runs


def is_repetitive(tokens: list[int]) -> bool:
    is_new = _new_runs(tokens)
    return is_new.count(False) > _MOST_REPEATED * len(is_new)


def without_loop(stretches: list[Stretch], pieces: Sequence[bytes]) -> list[Stretch]:
    """What loops stays once. A stretch that is cut loses its end, which is the loop's."""
    tokens = [token for stretch in stretches for token in stretch.tokens]
    count, kept = _loop_start(tokens), []
    while 0 < count < len(tokens) and is_inside_character(pieces[tokens[count]]):
        count -= 1
    for stretch in stretches:
        if count <= 0:
            break
        kept.append(stretch if len(stretch.tokens) <= count else Stretch(stretch.start, None, stretch.tokens[:count]))
        count -= len(stretch.tokens)
    return kept


def _loop_start(tokens: list[int]) -> int:
    """The place from which nearly every run of tokens has come before, or else their number."""
    gains = np.where(_new_runs(tokens), -_COST_OF_NEW, 1)[::-1].cumsum()[::-1]  # from each place to the end
    return int(gains.argmax()) if gains.max(initial=0) >= _RUN else len(tokens)


def _new_runs(tokens: list[int]) -> list[bool]:
    """For each place, whether the run that starts there is the first of its kind."""
    firsts: dict[tuple[int, ...], int] = {}
    places = range(len(tokens) - _RUN + 1)
    return [firsts.setdefault(tuple(tokens[place : place + _RUN]), place) == place for place in places]
