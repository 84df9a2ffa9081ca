"""A proposer that knows the answers and lies at random, behind a throttle that lets everything through."""

import random
from unittest.mock import patch

from logitry import LLM
from logitry.engine.speculation.proposal import Proposer
from logitry.engine.speculation.proposers import ForcedTokens
from logitry.engine.speculation.speculator import Speculator
from logitry.engine.speculation.throttle import Bargain, Evidence, Throttle


class OpenThrottle(Throttle):
    def chance(self, evidence):
        return 1.0

    def bargain(self, rows, room):
        return Bargain(rows, 0.0, 1.0, room)


class Liar(Proposer):
    def __init__(self, truth):
        self._truth, self._rng, self._answers = truth or self._recall, random.Random(0), {}

    def extend(self, proposals):
        rng = self._rng
        for proposal in proposals:
            for _ in range(rng.choice([0, 0, 1, 3, 9])):
                token = self._truth(proposal.sample, proposal.tokens) if rng.random() < 0.8 else None
                token = rng.randrange(proposal.sample.request.vocabulary.size) if token is None else token
                if not proposal.add(token, Evidence("lie", 1.0)):
                    break

    def finish(self, sample):
        self._answers[_key(sample)] = sample.tokens

    def _recall(self, sample, proposed):
        return next(iter(self._answers.get(_key(sample), [])[sample.generated + len(proposed) :]), None)


def _key(sample):
    return sample.request.given_prompt.tobytes(), sample.request.params, sample.index


def lying(truth=None):
    """`truth(sample, proposed)` is the token that really follows. Without it, the liar knows only what it has seen."""
    return Speculator([Liar(truth), ForcedTokens()], OpenThrottle())


def lying_llm(model, **options):
    with patch("logitry.api.runtime.make_speculator", lambda *_: lying()):
        return LLM(model, **options)
