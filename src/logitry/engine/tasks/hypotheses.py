"""The finished hypotheses of a beam search, and when the search may stop."""

from collections.abc import Hashable, Iterable
from typing import NamedTuple

from logitry.contract.outputs import TokenLogprobs
from logitry.engine.request import Request

Trail = tuple["Trail", TokenLogprobs] | None  # a beam's log-probabilities, last first, shared with its ancestors


class Hypothesis(NamedTuple):
    standing: float  # what it is ranked by: its score, or the priority of a sampled beam
    score: float
    tokens: list[int]
    ends_with_end_token: bool
    total_logprob: float
    trail: Trail
    node: int
    identity: Hashable  # of equal ones, only the best stays


def best_first(hypotheses: Iterable[Hypothesis]) -> list[Hypothesis]:
    distinct: dict[Hashable, Hypothesis] = {}
    for hypothesis in sorted(hypotheses, key=lambda hypothesis: -hypothesis.standing):
        distinct.setdefault(hypothesis.identity, hypothesis)
    return list(distinct.values())


class Pool:
    """One beam group's."""

    def __init__(self, request: Request, size: int) -> None:
        self._request = request
        self._size = size
        self.hypotheses: list[Hypothesis] = []  # best first

    @property
    def is_full(self) -> bool:
        return len(self.hypotheses) == self._size

    def add(self, finished: list[Hypothesis]) -> None:
        self.hypotheses = best_first(self.hypotheses + finished)[: self._size]

    def is_final(self, best_sum: float, best_priority: float, generated: int) -> bool:
        """For a full pool, given the best of the beam group's candidates."""
        request, params, worst = self._request, self._request.params, self.hypotheses[-1].standing
        if request.controls.temperature:  # no priority ever rises, so this is exact
            return best_priority <= worst
        if params.early_stopping == "never" and params.length_penalty > 0:
            generated = request.controls.max_tokens
        return params.early_stopping is True or request.score(best_sum, generated) <= worst
