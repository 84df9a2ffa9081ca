"""Keys and values that last as long as their sequence: a slot for each token of a prompt or a row."""

from collections.abc import Sequence

from logitry.engine.caches.cache import Cache
from logitry.engine.caches.slots import Prefix, SlotStore
from logitry.engine.group import Group, Job, Span
from logitry.engine.metrics import Metrics


class FullCache(Cache):
    def __init__(self, store: SlotStore) -> None:
        self._store = store

    def admits(self, group: Group, prompt: Prefix, headroom: int) -> bool:
        return group.slots_to_start(prompt) + min(headroom, self._store.size // 16) <= self._store.available

    def start(self, job: Job, prompt: Prefix) -> None:
        prompt.slots += self._store.take(len(job.request.prompt) - len(prompt.slots))
        prompt.computed = min(prompt.computed, len(prompt.slots) - 1)  # the last token's logits are needed

    def spare(self, groups: Sequence[Group], steps: int) -> float:
        return (self._store.available - sum([group.slots_needed(steps) for group in groups])) / self._store.size

    def reserve(self, group: Group, steps: int) -> None:
        group.reserve(steps, self._store)

    def route(self, group: Group, prompt_part: slice, spans: list[Span]) -> list[Span]:
        assert group.job.prompt is not None
        self._store.publish(group.job.prompt, group.request.prompt)
        return spans

    def release(self, group: Group) -> None:
        group.release(self._store)

    def finish(self, job: Job, prompt: Prefix) -> None:
        self._store.release(prompt)

    def note(self, metrics: Metrics) -> None:
        metrics.note_kv(self._store.used)
