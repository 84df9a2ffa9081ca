"""A matcher that leaves the thinking free, closes it at its budget, and holds only the answer to the constraint."""

import copy

from logitry.constraints.matchers import Anything, allow, forbid, matcher_of
from logitry.constraints.protocol import Constraint, Matcher
from logitry.contract.arrays import has_bits
from logitry.contract.masks import Masks
from logitry.text.chat.reasoning import Phase, Reasoning


class ThinkingMatcher:
    def __init__(self, reasoning: Reasoning, constraint: Constraint | None) -> None:
        self._markers, self._stage, self._budget = reasoning  # the budget counts down
        self._constraint = constraint
        # While tokens are held, they are followed as an answer too, unless only a marker allows them.
        self._answer: Matcher | None = matcher_of(self._constraint)
        self._only_as_marker: list[int] = []

    def copy(self) -> "ThinkingMatcher":
        twin = copy.copy(self)
        twin._answer = self._answer and self._answer.copy()
        return twin

    def allows(self, token: int) -> bool:
        if self._stage.phase is Phase.THINKING:
            return self._budget is None or self._budget > 0
        return self._stage.phase is Phase.ANSWER and self._answer is not None and self._answer.allows(token)

    def advance(self, token: int) -> None:
        if self._stage.phase is not Phase.ANSWER:
            was_thinking = self._stage.phase is Phase.THINKING
            split = self._markers.split(self._stage, token, self._markers.vocabulary.pieces)
            self._stage = split.stage
            if was_thinking and self._budget is not None:
                self._budget -= 1
            if not (split.stage.tokens or split.answer_tokens):  # the answer is still to begin
                self._answer = None if split.stage.phase is Phase.THINKING else matcher_of(self._constraint)
                return
            if token in self._only_as_marker:
                self._answer = None
        if self._answer is not None:
            self._answer.advance(token)

    def fill(self, masks: Masks, row: int) -> str | None:
        stage, words = self._stage, masks.bits[row]
        masks.thinking[row] = stage.phase is Phase.THINKING
        is_spent = self._budget is not None and self._budget <= 0
        if stage.phase is Phase.THINKING and not is_spent:
            Anything().fill(masks, row)
            if self._budget == 1 and not stage.held and self._markers.last_of_thought:
                words[:], masks.satisfied[row] = 0, False  # or the end would take the chance of all that is ruled out
                allow(words, self._markers.last_of_thought)
            if self._constraint is not None:
                masks.satisfied[row] = False
                forbid(words, [*self._markers.overshooting[stage.held], *self._markers.vocabulary.eos_ids])
            return None
        if stage.phase is Phase.THINKING or self._answer is None:
            words[:], masks.satisfied[row], masks.exhausted[row] = 0, False, False
        elif (failure := self._answer.fill(masks, row)) or stage.phase is Phase.ANSWER:
            return failure
        self._only_as_marker = [token for token in self._markers.next_tokens(stage) if not has_bits(words, token)]
        allow(words, self._only_as_marker)
        return None

    def forced_tokens(self) -> list[int]:
        return self._answer.forced_tokens() if self._answer and self._stage.phase is Phase.ANSWER else []

    @property
    def is_thinking(self) -> bool:
        return self._stage.phase is Phase.THINKING


def is_thinking(matcher: Matcher) -> bool:
    return getattr(matcher, "is_thinking", False)
