"""What the engine counts."""

import bisect
import itertools
import math
from dataclasses import dataclass, field
from typing import Any


class Histogram:
    def __init__(self, *bounds: float) -> None:
        self._bounds = (*bounds, math.inf)
        self._counts = [0] * len(self._bounds)
        self._sum = 0.0

    def observe(self, value: float) -> None:
        self._counts[bisect.bisect_left(self._bounds, value)] += 1
        self._sum += value

    def snapshot(self) -> dict[str, Any]:
        cumulative = list(itertools.accumulate(self._counts))
        return {"buckets": dict(zip(self._bounds, cumulative, strict=True)), "sum": self._sum, "count": cumulative[-1]}


def _seconds() -> Histogram:
    return Histogram(0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)


@dataclass
class Metrics:
    state_bytes_per_row: int  # of a recurrent model
    requests_running: int = 0
    kv_tokens_used: int = 0
    kv_tokens_peak: int = 0
    state_bytes_used: int = 0
    state_bytes_peak: int = 0
    state_bytes_cached: int = 0
    steps_total: int = 0
    scheduler_passes_total: int = 0
    preemptions_total: int = 0
    prompt_tokens_computed_total: int = 0
    prompt_tokens_cached_total: int = 0
    generation_tokens_total: int = 0  # a step of a beam search counts as one token
    tokens_proposed_total: int = 0
    tokens_accepted_total: int = 0
    time_to_first_token_seconds: Histogram = field(default_factory=_seconds)
    time_per_token_seconds: Histogram = field(default_factory=_seconds)  # each request's mean

    def reset(self) -> None:
        vars(self).update(vars(Metrics(self.state_bytes_per_row)))

    def note_kv(self, used: int) -> None:
        self.kv_tokens_used = used
        self.kv_tokens_peak = max(self.kv_tokens_peak, used)

    def note_states(self, used: int, cached: int) -> None:
        self.state_bytes_used = used * self.state_bytes_per_row
        self.state_bytes_peak = max(self.state_bytes_peak, self.state_bytes_used)
        self.state_bytes_cached = cached * self.state_bytes_per_row

    def snapshot(self) -> dict[str, Any]:
        return {name: value.snapshot() if isinstance(value, Histogram) else value for name, value in vars(self).items()}
