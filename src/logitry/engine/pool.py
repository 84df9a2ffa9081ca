"""The finished hypotheses of a beam search, and when the search may stop."""

from collections.abc import Hashable
from typing import NamedTuple

from logitry.contract.outputs import TokenLogprobs
from logitry.engine.request import Request

Trail = tuple["Trail", TokenLogprobs] | None  # a beam's log-probabilities, last first, shared with its ancestors


class Hypothesis(NamedTuple):
    score: float
    tokens: list[int]
    ends_with_end_token: bool
    total_logprob: float
    trail: Trail
    node: int
    identity: Hashable  # of equal ones, only the best stays; None is like no other


class Pool:
    def __init__(self, request: Request, size: int) -> None:
        self._request = request
        self._size = size
        self.best_first: list[Hypothesis] = []

    def add(self, hypotheses: list[Hypothesis]) -> None:
        distinct: dict[Hashable, Hypothesis] = {}
        for hypothesis in sorted(self.best_first + hypotheses, key=lambda hypothesis: -hypothesis.score):
            distinct.setdefault(object() if hypothesis.identity is None else hypothesis.identity, hypothesis)
        self.best_first = list(distinct.values())[: self._size]

    def is_final(self, best_live_sum: float, generated: int) -> bool:
        if len(self.best_first) < self._size:
            return False
        params = self._request.params
        if params.early_stopping == "never" and params.length_penalty > 0:
            generated = self._request.controls.max_tokens
        return (
            params.early_stopping is True or self._request.score(best_live_sum, generated) <= self.best_first[-1].score
        )
