"""The throttle on made-up machines, whose steps take known times."""

import random

import pytest

from logitry.engine.speculation.throttle import Evidence, Throttle

GUESS = Evidence("guess", 0.5)


def speed(throttle, chance, seconds, steps=600):
    """Of one row, against plain steps, over the second half of the steps."""
    rng, tokens, elapsed = random.Random(0), 0, 0
    for step in range(steps):
        bargain, proposed, likelihood = throttle.bargain(1, 31), 0, 1
        while bargain.is_worth(likelihood := likelihood * throttle.chance(GUESS)):
            bargain.add(likelihood)
            proposed += 1
        proposed, right = proposed * bargain.pays, 0
        while right <= proposed and rng.random() < chance:  # the first guess that was not proposed is reviewed too
            throttle.note_guess(GUESS, True)
            right += 1
        if right <= proposed:
            throttle.note_guess(GUESS, False)
        throttle.note_step(1, proposed, seconds(proposed) * (50 if step % 37 == 36 else 1))  # some are held up
        if step >= steps / 2:
            tokens, elapsed = tokens + 1 + min(right, proposed), elapsed + seconds(proposed)
    return tokens / elapsed * seconds(0)


@pytest.mark.parametrize("chance", [0.05, 0.4, 0.7, 0.97])
@pytest.mark.parametrize("slope", [0.01, 0.15, 0.6, 1.2])
def test_it_comes_near_the_best_fixed_length(chance, slope):
    best = max(sum(chance**i for i in range(length + 1)) / (1 + slope * length) for length in range(32))
    assert speed(Throttle(), chance, lambda proposed: 0.004 * (1 + slope * proposed)) > max(0.85 * best, 0.98)


def test_it_tries_again_after_a_time_in_which_nothing_paid():
    throttle = Throttle()
    assert speed(throttle, 0.9, lambda proposed: 1 + 1.3 * proposed) == pytest.approx(1, abs=0.02)
    assert speed(throttle, 0.9, lambda proposed: 1 + 0.05 * proposed, steps=4000) > 3
