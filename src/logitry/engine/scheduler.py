"""The scheduler: which groups run in the next window, for how many steps, and in which slots.

First come, first served. Every running group is older than every waiting one, and the youngest is the one preempted.
"""

from collections import deque
from dataclasses import dataclass, field

from logitry.contract.options import EngineOptions
from logitry.engine.group import Group, Job, Span
from logitry.engine.metrics import Metrics
from logitry.engine.slots import SlotStore
from logitry.engine.states import StateStore


@dataclass
class Plan:
    budget: int  # how many more tokens the spans may hold
    is_recurrent: bool
    steps: int = 1
    groups: list[Group] = field(default_factory=list)
    live: dict[Group, None] = field(default_factory=dict)  # those that select tokens; the rest only have spans
    spans: list[Span] = field(default_factory=list)
    sources: list[Job] = field(default_factory=list)  # those whose source the encoder takes before the first step


class Scheduler:
    """Only `add` may be called while a window is in flight."""

    def __init__(self, num_slots: int, num_states: int, options: EngineOptions, metrics: Metrics) -> None:
        self.store = SlotStore(num_slots, options.enable_prefix_caching)
        self.states = StateStore(num_states, self.store, options.enable_prefix_caching) if num_states else None
        self.waiting: deque[Group] = deque()
        self.running: list[Group] = []
        self._options = options
        self._metrics = metrics

    def add(self, job: Job) -> None:
        self.waiting.extend(group for group in job.groups if not group.done)

    def plan(self) -> Plan:
        plan = Plan(self._options.max_num_batched_tokens, self.states is not None)
        has_room = self._reserve_one_step()
        for group in self.running:
            self._place(group, plan)
        rows = sum(group.width for group in self.running)
        while has_room and self.waiting and (plan.budget > 0 or self.waiting[0].job.prompt is not None):
            rows += self.waiting[0].width
            if has_room := rows <= self._options.max_num_seqs and self._admit(self.waiting[0], rows):
                self._place(self.running[-1], plan)
        if len(plan.live) == len(self.running) and not (has_room and self.waiting):  # no prompt waits for budget
            self._lengthen(plan)
        self._note_memory()
        return plan

    def sweep(self, cancelled: list[Job] | None = None) -> None:
        """Let go of the groups that are done, and of every group of the cancelled jobs."""
        if cancelled:
            for job in cancelled:
                job.unfinished = 0
                for group in job.groups:
                    group.done = True
            self.waiting = deque(group for group in self.waiting if not group.done)
        done = [group for group in self.running if group.done]
        self.running = [group for group in self.running if not group.done]
        for group in done:
            self._release(group)
        for job in [group.job for group in done] + (cancelled or []):
            if not job.unfinished:
                self._unpin(job)
                job.groups = []  # they refer to the job, and the cycle would keep both until a collection
        self._note_memory()

    def _note_memory(self) -> None:
        self._metrics.note_kv(self.store.used)
        if self.states:
            self._metrics.note_states(self.states.used, self.states.cached)

    def _reserve_one_step(self) -> bool:
        """False if that took a preemption."""
        had_room = True
        for index, group in enumerate(self.running):
            while index < len(self.running) and group.slots_needed(1) > self.store.available:
                had_room = False
                self._preempt()
            if index < len(self.running):
                group.reserve(1, self.store)
        return had_room

    def _preempt(self) -> None:
        # Only the first waiting job can hold a prompt that no running group reads.
        if self.waiting and (job := self.waiting[0].job).prompt is not None and not job.running:
            self._unpin(job)
            return
        self.waiting.appendleft(youngest := self.running.pop())
        self._release(youngest)
        if self.states and not youngest.state_count:  # it has used up the prompt's state
            self._unpin(youngest.job)
        self._metrics.preemptions_total += 1

    def _release(self, group: Group) -> None:
        group.release(self.store)
        if self.states:
            self.states.release(group)
        group.job.running -= 1

    def _unpin(self, job: Job) -> None:
        if job.prompt is not None:
            if self.states:
                self.states.finish(job, job.prompt)
            self.store.release(job.prompt)
            job.prompt = None

    def _admit(self, group: Group, rows: int) -> bool:
        job, request, store = group.job, group.request, self.store
        if self.states and not self.states.has_room(group):
            return False
        reusable = request.prompt[:0] if request.needs_prompt_scores else request.prompt
        prompt = job.prompt or (
            self.states.find(job, reusable) if self.states else store.find(reusable, request.source)
        )
        lacking, unencoded = len(request.prompt) - len(prompt.slots), len(request.source) - len(prompt.source_slots)
        # Some room to grow into, or the newcomer would be preempted at once.
        headroom = min(rows * self._options.num_scheduler_steps, store.size // 16) if self.running else 0
        if lacking + unencoded + group.slots_needed(1) + headroom > store.available:
            if job.prompt is None:
                store.release(prompt)
            return False
        if job.prompt is None:
            job.prompt = prompt
            if self.states:
                self.states.start(job, prompt)
            if unencoded:
                store.add_source(prompt, request.source)
                job.is_encoded = False
            prompt.slots += store.take(lacking)
            prompt.computed = min(prompt.computed, len(request.prompt) - 1)  # the last token's logits are needed
            request.restart_prompt_scores()
        if not job.started:
            job.started = True
            request.num_cached_tokens = len(request.source) - unencoded if prompt.source else prompt.computed
            self._metrics.prompt_tokens_cached_total += request.num_cached_tokens
        group.reserve(1, store)
        if self.states:
            self.states.reserve(group)
        job.running += 1
        self.running.append(self.waiting.popleft())
        return True

    def _place(self, group: Group, plan: Plan) -> None:
        """Give the group what the budget allows of the KV that it lacks, and make it live if that is all of it."""
        request, prompt, spans_before = group.request, group.job.prompt, len(plan.spans)
        assert prompt is not None
        length = len(request.prompt)
        if (start := prompt.computed) < length:
            # A live row runs its last token itself, and every row with a recurrent state runs the prompt's last.
            needed = length if group.generated and not self.states else length - 1
            prompt.computed = _add_span(plan, Span(group, 0, start, needed, request.needs_prompt_scores))
            if prompt.computed == needed and group.steps_left:
                plan.budget -= 0 if group.generated else 1
                prompt.computed = length
            self._metrics.prompt_tokens_computed_total += prompt.computed - start
            self.store.publish(prompt, request.prompt)
        if not group.job.is_encoded:  # every token of a source sees every other, so it goes whole, whatever the budget
            group.job.is_encoded = True
            plan.sources.append(group.job)
            plan.budget -= len(request.source)
            self._metrics.prompt_tokens_computed_total += len(request.source)
        while group.missing and plan.budget > 0:
            beam, start, stop = group.missing.popleft()
            span = Span(group, beam, length + start, length + stop, group.scores_own_tokens)
            reached = _add_span(plan, span) - length
            if reached < stop:
                group.missing.appendleft((beam, reached, stop))
        if self.states:
            plan.spans[spans_before:] = self.states.route(plan.spans[spans_before:])
        if prompt.computed == length and not group.missing:
            plan.live[group] = None
        if group in plan.live or len(plan.spans) > spans_before:
            plan.groups.append(group)

    def _lengthen(self, plan: Plan) -> None:
        steps = min(self._options.num_scheduler_steps, max(group.steps_left for group in plan.live))
        while steps > 1 and sum(group.slots_needed(steps) for group in plan.live) > self.store.available:
            steps //= 2
        plan.steps = steps
        for group in plan.live:
            group.reserve(steps, self.store)


def _add_span(plan: Plan, span: Span) -> int:
    """Add as much of the span as the budget allows, and return where that ends."""
    count = min(span.stop - span.start, max(plan.budget, 0))
    if count:
        plan.spans.append(span._replace(stop=span.start + count))
        plan.budget -= count
    return span.start + count
