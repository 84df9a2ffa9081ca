"""What the driver asks before a step: which samples should run some positions ahead."""

import logging
from collections.abc import Collection, Sequence

from logitry.engine.group import Group
from logitry.engine.speculation.proposal import Proposal, Proposer
from logitry.engine.speculation.throttle import Throttle
from logitry.engine.tasks.sample import Sample

MOST_PER_SAMPLE, MOST_PER_STEP = 31, 128
_PATIENCE = 8  # steps for which proposals are expected again, after one that paid
_LOOKUPS_PER_STEP = 4  # on average, while none is expected


class Speculator:
    def __init__(self, proposers: Sequence[Proposer], throttle: Throttle) -> None:
        """The earlier proposers are asked first."""
        self.throttle = throttle
        self._proposers = proposers
        self._unreviewed: dict[Sample, Proposal] = {}
        self._patience = self._allowance = 0

    def expects(self, groups: Collection[Group], rows: int, room: int) -> bool:
        """Whether proposals are likely to pay after the step in flight. What would have paid before it is a sign."""
        return self._patience > 0 or bool(self.propose(groups, rows, room))

    def propose(self, groups: Collection[Group], rows: int, room: int) -> list[Proposal]:
        """`groups` are all that select, in `rows` rows. The proposals have at most `room` tokens between them."""
        self._patience -= 1
        self._allowance += _LOOKUPS_PER_STEP
        if self._patience < 0 and self._allowance < len(groups):
            return []
        self._allowance = 0
        for proposal in self._unreviewed.values():
            proposal.review()
        bargain = self.throttle.bargain(rows, min(room, MOST_PER_STEP))
        # A sample's first token comes with its prompt, and nothing follows its last.
        samples = [group for group in groups if isinstance(group, Sample) and group.generated and group.steps_left > 1]
        samples = [sample for sample in samples if not sample.request.params.logits_processors]  # they may keep state
        growing = proposals = [
            Proposal(sample, min(sample.steps_left - 1, MOST_PER_SAMPLE), self.throttle, bargain) for sample in samples
        ]
        self._unreviewed = {proposal.sample: proposal for proposal in proposals}
        while growing:  # a guess may lead to forced tokens, and those to another guess
            lengths = [len(proposal.tokens) for proposal in growing]
            try:
                for proposer in self._proposers:
                    proposer.extend(growing)
            except Exception:  # guesses are never needed. If a request is at fault, its own step will show that
                logging.getLogger("logitry").exception("a proposer failed")
                self._unreviewed = {}
                return []
            growing = [
                proposal
                for proposal, length in zip(growing, lengths, strict=True)
                if len(proposal.tokens) > length and proposal.sample.request.constraint is not None
            ]
        if not bargain.pays:
            return []
        self._patience = _PATIENCE
        return [proposal for proposal in proposals if proposal.tokens]

    def finish(self, groups: Collection[Group]) -> None:
        for sample in groups:
            if isinstance(sample, Sample):
                if proposal := self._unreviewed.pop(sample, None):
                    proposal.review()
                for proposer in self._proposers:
                    proposer.finish(sample)

    def close(self) -> None:
        for proposer in self._proposers:
            proposer.close()
