"""The driver: runs a window's steps on a backend, and commits their logs."""

import time
from collections.abc import Callable, Sequence
from typing import NamedTuple, cast

import numpy as np

from logitry.backends.protocol import Backend, Changes, Guidance, PromptScores, StepLog
from logitry.constraints.masks import fill_masks
from logitry.contract.options import EngineOptions
from logitry.engine.group import Group, Job, Span, Step
from logitry.engine.metrics import Metrics
from logitry.engine.output import token_logprobs
from logitry.engine.sample import Sample
from logitry.engine.scheduler import Plan, Scheduler
from logitry.engine.speculation.speculator import Speculator
from logitry.engine.table import Proposals, Table, lay_out_sources
from logitry.engine.tree_scoring import TreeScoring


class _Flight(NamedTuple):
    """A step that has been started and not yet committed."""

    wait: Callable[[], StepLog]
    spans: list[Span]
    changes: Changes | None
    proposals: Proposals
    grammar_errors: dict[int, str]  # by row
    started_at: float


class Driver:
    def __init__(
        self,
        backend: Backend,
        speculator: Speculator | None,
        options: EngineOptions,
        metrics: Metrics,
        report: Callable[[dict[Job, None]], None],
    ) -> None:
        """`report` is told the jobs that a step has advanced, once what has finished has been freed."""
        self.scheduler = Scheduler(backend.num_slots, backend.num_states, options, metrics)
        self._backend, self._speculator, self._metrics, self._report = backend, speculator, metrics, report
        self._options = options
        self._table = Table()
        self._active: dict[Group, None] = {}  # those that select, as of the step in flight
        self._guided: dict[Group, None] = {}  # those of them that have a grammar
        self._guidance = Guidance.of(0, 0)
        self._rows = 0  # of the table, as the backend has it
        self._flight: _Flight | None = None
        self._committed_at = 0.0

    def run_window(self, goes_on: Callable[[], bool]) -> None:
        """`goes_on` is called between steps, and may add jobs to the scheduler."""
        plan = self.scheduler.plan()
        self._forget_released()
        while self._active or plan.groups:
            self._step(plan)
            if plan.steps == 1 or not goes_on():
                break
            plan = self.scheduler.carry_on(plan.steps - 1)
        self._commit()
        for group in self._active:
            group.settle(self.scheduler.store)

    def cancel(self, jobs: list[Job]) -> None:
        """Between windows."""
        self.scheduler.cancel(jobs)
        self._forget_released()

    def _step(self, plan: Plan) -> None:
        backend = self._backend
        proposals = {} if self._flight or plan.spans else self._propose(plan)
        started_at = time.perf_counter()
        if plan.sources:
            backend.encode(lay_out_sources(plan))
        if changes := self._table.changes(plan, proposals):
            backend.update(changes)
            self._rows = changes.extent.rows
        backend.forward()
        # While the decoder runs: the last step's text and stop strings, and this step's masks.
        self._commit()
        for group in plan.groups:
            if group.is_ready:
                self._active[group] = None
                if group.request.controls.has_grammar:
                    self._guided[group] = None
        guidance, errors = self._guide(proposals)
        self._flight = _Flight(backend.select(guidance), plan.spans, changes, proposals, errors, started_at)
        is_last = self._active and all(group.steps_left == 1 for group in self._active)
        if is_last or proposals or not self._options.overlap or self._expects_proposals():
            self._commit()

    def _propose(self, plan: Plan) -> Proposals:
        if self._speculator is None:
            return {}
        scheduler = self.scheduler
        proposals = self._speculator.propose(self._active, scheduler.rows, scheduler.room_to_speculate)
        spares = iter(scheduler.states.spares if scheduler.states else ())
        granted = [each for each in proposals if scheduler.extend(each.sample, plan.steps + len(each.tokens))]
        for proposal in granted:
            proposal.states = [state for _, state in zip(proposal.tokens, spares, strict=False)]
        return {proposal.sample: proposal for proposal in granted}

    def _expects_proposals(self) -> bool:
        """If so, the next step must wait for this one's tokens."""
        speculator, scheduler = self._speculator, self.scheduler
        return speculator is not None and speculator.expects(self._active, scheduler.rows, scheduler.room_to_speculate)

    def _guide(self, proposals: Proposals) -> tuple[Guidance | None, dict[int, str]]:
        if not self._guided:
            return None, {}
        if len(self._guidance.masks) < self._rows:
            self._guidance = Guidance.of(2 * self._rows, -(-next(iter(self._guided)).request.vocabulary.size // 32))
        guidance = Guidance(*(part[: self._rows] for part in self._guidance))
        plain = [group for group in self._guided if group not in proposals]
        matchers = {row: each for group in plain for row, each in enumerate(group.matchers(), group.first_row)}
        errors = fill_masks(matchers, guidance)
        for group in self._guided.keys() & proposals.keys():
            errors |= proposals[group].guide(guidance)
        return guidance, errors

    def _commit(self) -> None:
        if (flight := self._flight) is None:
            return
        self._flight, step = None, Step(flight.wait(), flight.grammar_errors)
        self._note(flight)
        groups = dict(self._active)
        if scored := [span for span in flight.spans if span.scored]:
            _commit_scores(scored, step.log.prompt, cast(Changes, flight.changes).first_target)
            groups.update(dict.fromkeys(span.group for span in scored))
        for group, proposal in flight.proposals.items():
            accepted = proposal.commit(step)
            self._metrics.tokens_proposed_total += len(proposal.tokens)
            self._metrics.tokens_accepted_total += accepted
            self._metrics.generation_tokens_total += accepted
            if accepted and self.scheduler.states:
                self.scheduler.states.go_on_in(proposal.states[accepted - 1], group)
        for group in [group for group in self._active if group not in flight.proposals and not group.commit(step)]:
            if not group.done:  # the backend has gone on with other beams
                self._forget(group)
                self.scheduler.place_again(group)
        if done := [group for group in groups if group.done]:
            self.scheduler.sweep(done)
            self._forget_released()
            if self._speculator:
                self._speculator.finish(done)
        self._report(dict.fromkeys(group.job for group in groups))

    def _note(self, flight: _Flight) -> None:
        now = time.perf_counter()
        self._metrics.steps_total += bool(self._active or flight.spans)
        self._metrics.generation_tokens_total += len(self._active)
        if self._speculator and self._active and not flight.spans:
            proposed = sum(len(proposal.tokens) for proposal in flight.proposals.values())
            seconds = now - max(flight.started_at, self._committed_at)
            self._speculator.throttle.note_step(self.scheduler.rows, proposed, seconds)
        self._committed_at = now

    def _forget_released(self) -> None:
        while self.scheduler.released:
            self._forget(self.scheduler.released.pop())

    def _forget(self, group: Group) -> None:
        self._active.pop(group, None)
        self._guided.pop(group, None)
        self._table.remove(group)


def _commit_scores(spans: Sequence[Span], scores: PromptScores, first_target: np.ndarray) -> None:
    place = 0
    for span in spans:
        first, place = place, place + span.stop - span.start
        logprobs = scores.logprobs[first_target[first] : first_target[place]]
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
