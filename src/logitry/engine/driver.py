"""The driver: runs one window's steps on a backend, and commits their logs."""

from collections.abc import Callable
from typing import cast

import numpy as np

from logitry.backends.protocol import Backend, Guidance, PromptScores, StepLog
from logitry.engine.group import Job, Step
from logitry.engine.layout import lay_out, lay_out_sources
from logitry.engine.metrics import Metrics
from logitry.engine.output import token_logprobs
from logitry.engine.sample import Sample
from logitry.engine.scheduler import Plan
from logitry.engine.tree_scoring import TreeScoring

# With more groups than this, a step's weights are well shared, and ending a window to skip forced steps does not pay.
_MOST_GROUPS_TO_JUMP = 8


class WindowRun:
    def __init__(
        self, plan: Plan, backend: Backend, metrics: Metrics, report: Callable[[dict[Job, None]], None]
    ) -> None:
        """`report` is told the jobs that a step has advanced."""
        self._plan = plan
        self._backend = backend
        self._metrics = metrics
        self._report = report
        self._active = {group: index for index, group in enumerate(plan.groups) if group in plan.live}
        self._guided = [group for group in self._active if group.request.controls.has_grammar]
        self._retired: list[int] = []
        self._scored = [span for span in plan.spans if span.scored]
        self._out_of_step = False
        self.has_freed_rows = False

    def run(self, overlap: bool, should_end: Callable[[], bool]) -> None:
        backend, window = self._backend, lay_out(self._plan)
        self._first_target = window.first_target
        guidance = self._empty_guidance(len(window.sums))
        if self._plan.sources:
            backend.encode(lay_out_sources(self._plan))
        backend.begin(window)
        pending: Callable[[], StepLog] | None = None
        for _ in range(window.steps):
            retired, self._retired = self._retired, []
            backend.forward(retired)
            # While the decoder runs: the last step's text and stop strings, and this step's masks.
            if pending is not None:
                self._commit(pending())
            for group in self._guided:
                if group in self._active:
                    group.guide(cast(Guidance, guidance))
            pending = backend.select(guidance)
            if not overlap:
                self._commit(pending())
                pending = None
            if not self._active or self._out_of_step or should_end() or self._can_jump(ahead=pending is not None):
                break
        if pending is not None:
            self._commit(pending())

    def _empty_guidance(self, rows: int) -> Guidance | None:
        if not self._guided:
            return None
        words = -(-self._guided[0].request.vocabulary.size // 32)
        return Guidance(np.zeros((rows, words), np.int32), np.zeros(rows, bool), np.zeros(rows, bool))

    def _can_jump(self, ahead: bool) -> bool:
        """Whether constraints force a step's worth of tokens, beyond one that is being selected."""
        if len(self._active) > _MOST_GROUPS_TO_JUMP:
            return False
        return sum(max(len(group.forced_tokens()) - ahead, 0) for group in self._active) >= len(self._active)

    def _commit(self, log: StepLog) -> None:
        advanced = dict.fromkeys(group.job for group in self._active)
        if self._scored:
            advanced.update(dict.fromkeys(span.group.job for span in self._scored))
            self._commit_scores(log.prompt)
        step = Step(log)
        self._metrics.steps_total += bool(advanced or self._plan.spans)
        self._metrics.generation_tokens_total += len(self._active)
        for group in [group for group in self._active if not group.commit(step)]:
            self._retired.append(self._active.pop(group))
            self.has_freed_rows |= group.done
            self._out_of_step |= not group.done
        self._report(advanced)

    def _commit_scores(self, scores: PromptScores) -> None:
        place = 0
        for span in self._scored:
            first, place = place, place + span.stop - span.start
            logprobs = scores.logprobs[self._first_target[first] : self._first_target[place]]
            if isinstance(span.group, TreeScoring):
                span.group.take_logprobs(span.beam, span.start, span.stop, logprobs)
                continue
            request = span.group.request
            assert request.prompt_logprobs is not None
            for row, token in enumerate(request.prompt[span.start + 1 : span.stop + 1].tolist(), first):
                entry = logprobs[row - first], scores.ranks[row], scores.alternatives, row
                request.prompt_logprobs.append(token_logprobs(request, token, *entry, request.controls.prompt_logprobs))
            if not request.controls.max_tokens and not request.needs_prompt_scores:
                cast(Sample, span.group).skip()
        self._scored = []

    @property
    def is_idle(self) -> bool:
        return not self._active
