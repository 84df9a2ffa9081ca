"""The scheduler: which groups run, for how many steps, and in which slots.

First come, first served. Every running group is older than every waiting one, and the youngest is the one preempted.
A window begins by making sure that every running group has the slots for its steps. Groups leave and join at any step.
"""

from collections import deque
from dataclasses import dataclass, field

from logitry.contract.options import EngineOptions
from logitry.engine.group import Group, Job, Span
from logitry.engine.metrics import Metrics
from logitry.engine.slots import SlotStore
from logitry.engine.states import StateStore

_WINDOWS_AHEAD = 8  # that a sample takes slots for while they are plentiful, so that most windows leave it alone


@dataclass
class Plan:
    """What is new in the next step."""

    steps: int  # left in the window, with this one
    opens_window: bool
    budget: int  # how many more tokens the spans may hold
    is_recurrent: bool
    groups: list[Group] = field(default_factory=list)  # those that have spans, have become ready, or have more slots
    spans: list[Span] = field(default_factory=list)
    sources: list[Job] = field(default_factory=list)  # those whose source the encoder takes before the step


class Scheduler:
    """`plan` and `cancel` are for when no step is in flight."""

    def __init__(self, num_slots: int, num_states: int, options: EngineOptions, metrics: Metrics) -> None:
        self.store = SlotStore(num_slots, options.enable_prefix_caching)
        self.states = StateStore(num_states, self.store, options.enable_prefix_caching) if num_states else None
        self.waiting: deque[Group] = deque()
        self.running: dict[Group, None] = {}
        self.released: list[Group] = []  # for the driver to take, and retire from the backend
        self.rows = 0  # of the running groups
        self._unready: dict[Group, None] = {}  # the running groups that still lack some KV
        self._may_admit = False  # since the first waiting group was last refused
        self._options = options
        self._metrics = metrics

    @property
    def has_work(self) -> bool:
        return bool(self.running or self.waiting)

    @property
    def room_to_speculate(self) -> int:
        """How many tokens a step that has no spans may propose."""
        most = self._options.max_num_batched_tokens
        return min(most, len(self.states.spares)) if self.states else most

    def add(self, job: Job) -> None:
        self._may_admit |= not self.waiting
        self.waiting.extend(group for group in job.groups if not group.done)

    def plan(self) -> Plan:
        """The first step of a window."""
        self._metrics.scheduler_passes_total += 1
        steps = self._options.num_scheduler_steps
        short = [group for group in self.running if group.reach < group.generated + steps and group.may_reach_further]
        self._may_admit = self._reserve_one_step(short)
        plan = self._new_plan(steps, opens_window=True)
        plan.groups += [group for group in short if group.is_ready]
        self._fill(plan)
        return plan

    def carry_on(self, steps: int) -> Plan:
        """A later step, which concerns only the groups that are not ready yet."""
        plan = self._new_plan(steps, opens_window=False)
        if self._unready or (self._may_admit and self.waiting):
            self._fill(plan)
        return plan

    def extend(self, group: Group, steps: int) -> bool:
        """Give a group the slots for these steps, if they are free."""
        if has_room := group.slots_needed(steps) <= self.store.available:
            self._reserve(group, steps)
            self._note_memory()
        return has_room

    def place_again(self, group: Group) -> None:
        """For a group that the backend no longer has."""
        group.is_ready, self._unready[group] = False, None

    def sweep(self, done: list[Group]) -> None:
        for group in done:
            self._release(group)
        for group in done:
            if not group.job.unfinished:
                self._unpin(group.job)
        self._may_admit = True
        self._note_memory()

    def cancel(self, jobs: list[Job]) -> None:
        for job in jobs:
            for group in job.groups:
                group.done = True
                if group in self.running:
                    self._release(group)
            self._unpin(job)
            job.groups = []  # they refer to the job, and the cycle would keep both until a collection
        self.waiting = deque(group for group in self.waiting if not group.done)
        self._note_memory()

    def _new_plan(self, steps: int, opens_window: bool) -> Plan:
        return Plan(steps, opens_window, self._options.max_num_batched_tokens, self.states is not None)

    def _fill(self, plan: Plan) -> None:
        for group in list(self._unready):
            self._place(group, plan)
        while self._may_admit and self.waiting and (plan.budget > 0 or self.waiting[0].job.prompt is not None):
            group = self.waiting[0]
            self._may_admit = self.rows + group.width <= self._options.max_num_seqs and self._admit(group)
            if self._may_admit:
                self._place(group, plan)
        self._lengthen(plan)
        self._note_memory()

    def _note_memory(self) -> None:
        self._metrics.note_kv(self.store.used)
        if self.states:
            self._metrics.note_states(self.states.used, self.states.cached)

    def _reserve(self, group: Group, steps: int) -> None:
        group.reserve(steps, self.store)
        group.reach = max(group.reach, group.generated + min(steps, group.steps_left))

    def _reserve_one_step(self, groups: list[Group]) -> bool:
        """False if that took a preemption."""
        had_room = True
        for group in groups:
            while group in self.running and group.slots_needed(1) > self.store.available:
                had_room = False
                self._preempt()
            if group in self.running and group.reach == group.generated:
                self._reserve(group, 1)
        return had_room

    def _preempt(self) -> None:
        # Only the first waiting job can hold a prompt that no running group reads.
        if self.waiting and (job := self.waiting[0].job).prompt is not None and not job.running:
            self._unpin(job)
            return
        self.waiting.appendleft(youngest := next(reversed(self.running)))
        self._release(youngest)
        if self.states and not youngest.state_count:  # it has used up the prompt's state
            self._unpin(youngest.job)
        self._metrics.preemptions_total += 1

    def _release(self, group: Group) -> None:
        group.release(self.store)
        if self.states:
            self.states.release(group)
        del self.running[group]
        self._unready.pop(group, None)
        self.released.append(group)
        self.rows -= group.width
        group.is_ready, group.reach = False, 0
        group.job.running -= 1
        self._metrics.requests_running -= not group.job.running

    def _unpin(self, job: Job) -> None:
        if job.prompt is not None:
            if self.states:
                self.states.finish(job, job.prompt)
            self.store.release(job.prompt)
            job.prompt = None

    def _admit(self, group: Group) -> bool:
        job, request, store, rows = group.job, group.request, self.store, self.rows + group.width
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
        self._reserve(group, 1)
        if self.states:
            self.states.reserve(group)
        self._metrics.requests_running += not job.running
        job.running += 1
        self.rows = rows
        self.running[self.waiting.popleft()] = self._unready[group] = None
        return True

    def _place(self, group: Group, plan: Plan) -> None:
        """Give the group what the budget allows of the KV that it lacks, and make it ready if that is all of it."""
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
            group.is_ready = True
            del self._unready[group]
        if group.is_ready or len(plan.spans) > spans_before:
            plan.groups.append(group)

    def _lengthen(self, plan: Plan) -> None:
        """Give the plan's ready groups the slots for the rest of the window, or else shorten that."""
        groups, store = [group for group in plan.groups if group.is_ready], self.store
        while plan.steps > 1 and sum(group.slots_needed(plan.steps) for group in groups) > store.available:
            plan.steps //= 2
        ahead = _WINDOWS_AHEAD * self._options.num_scheduler_steps
        is_plentiful = store.available - ahead * sum(group.width for group in groups) > store.size // 2
        for group in groups:
            self._reserve(group, ahead if is_plentiful and not group.request.controls.beams else plan.steps)


def _add_span(plan: Plan, span: Span) -> int:
    """Add as much of the span as the budget allows, and return where that ends."""
    count = min(span.stop - span.start, max(plan.budget, 0))
    if count:
        plan.spans.append(span._replace(stop=span.start + count))
        plan.budget -= count
    return span.start + count
