"""Taking turns, which shows a few percent on a machine whose speed drifts by more."""

import random
import time
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple, TypeVar

import numpy as np

Key = TypeVar("Key")


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def interleave(runs: Mapping[Key, Callable[[], float]], rounds: int, warm_ups: int = 1) -> dict[Key, np.ndarray]:
    """Each run's figure in each round. The order is new in every round, and `warm_ups` first rounds are thrown away."""
    figures: dict[Key, list[float]] = {name: [] for name in runs}
    order = random.Random(0)
    for _ in range(warm_ups + rounds):
        for name in order.sample(list(runs), len(runs)):
            figures[name].append(runs[name]())
    return {name: np.array(values[warm_ups:]) for name, values in figures.items()}


def first_settings(choices: Mapping[str, Sequence[Any]]) -> dict[str, Any]:
    return {name: values[0] for name, values in choices.items()}


def fastest_settings(trial: Callable[..., float], choices: Mapping[str, Sequence[Any]]) -> dict[str, Any]:
    """Found by changing one at a time, from the first of each. `trial(**settings)` gives seconds."""
    tried, best = cache(trial), first_settings(choices)
    for name, values in choices.items():
        best = min((best | {name: value} for value in values), key=lambda settings: tried(**settings))
    return best


class Estimate(NamedTuple):
    """A median, with its 95% confidence interval by the bootstrap."""

    value: float
    low: float
    high: float

    @classmethod
    def of(cls, values: np.ndarray) -> "Estimate":
        medians = np.median(np.random.default_rng(0).choice(values, (2000, len(values))), axis=1)
        return cls(float(np.median(values)), *map(float, np.percentile(medians, [2.5, 97.5])))

    def __format__(self, spec: str) -> str:
        return f"{self.value:{spec}} ({self.low:{spec}} to {self.high:{spec}})"
