"""Recurrent state, of which a row has one for all its tokens: which states are free, and which are snapshots.

A job's state follows its prompt up to the last token, which each row runs itself, into a state of its own. A snapshot
is the state at the end of a segment of the prefix cache, and a prompt can resume only where there is one.

A step's spans run in their order and before its rows. So a snapshot may be found as soon as its span is planned, and
handed out again as soon as the span that reads it is.
"""

from collections import OrderedDict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import pairwise

import numpy as np

from logitry.backends.protocol import StateIds
from logitry.engine.group import Group, Job, Span
from logitry.engine.slots import SEGMENT_TOKENS, Prefix, SlotStore

# How far before a prompt's end it leaves snapshots. A conversation's next turn rewrites at least the few tokens that
# open the model's thinking. If it rewrites more, it recomputes at most four times that.
_DISTANCES = (8, *(128 * 4**power for power in range(8)))
_SNAPSHOT_SHARE = 0.25  # of the states
_MOST_SPARES = 8


class StateStore:
    def __init__(self, size: int, slots: SlotStore, cache_prefixes: bool) -> None:
        self._size, self._slots = size, slots
        self._most_snapshots = int(_SNAPSHOT_SHARE * size) if cache_prefixes else 0
        self._free = list(reversed(range(size)))  # a stack, so those that cost no memory yet go last
        self._snapshots: OrderedDict[Hashable, int] = OrderedDict()  # by segment, in order of eviction

    @property
    def cached(self) -> int:
        return len(self._snapshots)

    @property
    def available(self) -> int:
        return len(self._free) + self.cached

    @property
    def used(self) -> int:
        return self._size - self.available

    @property
    def spares(self) -> list[int]:
        """Free states, in which a step may leave the state after each proposed token."""
        return self._free[: -_MOST_SPARES - 1 : -1]

    def go_on_in(self, spare: int, sample: Group) -> None:
        """Exchange a sample's state for the spare that holds the one after its last accepted token."""
        self._free[self._free.index(spare, -min(_MOST_SPARES, len(self._free)))] = _own(sample)[0]
        if sample.states:
            sample.states = [spare]
        else:
            sample.job.state = spare

    def find(self, job: Job, reusable: np.ndarray) -> Prefix:
        """The longest cached prefix that ends in a snapshot. Also chooses where the prompt will leave its own."""
        tokens, length, slots = reusable[:-1], len(job.request.prompt), self._slots
        prefix = slots.find(tokens, job.key)
        fork = prefix.computed  # where it leaves an earlier prompt, as later ones probably will
        slots.find_remainder(prefix, tokens)
        ends = [count for count, segment in enumerate(prefix.segments, 1) if segment in self._snapshots]
        slots.shorten(prefix, max(ends, default=0))
        before_end = [(length - distance) // SEGMENT_TOKENS * SEGMENT_TOKENS for distance in _DISTANCES]
        marks = {prefix.computed, fork, *before_end} if self._most_snapshots else ()
        job.marks = sorted(mark for mark in marks if mark > 0 and not mark % SEGMENT_TOKENS)
        return prefix

    def has_room(self, group: Group) -> bool:
        return (group.job.prompt is None) + group.state_count <= self.available

    def start(self, job: Job, prompt: Prefix) -> None:
        """A prompt goes on in the snapshot that it found. Its first span puts that back, if another state is free."""
        job.state = self._snapshots.pop(prompt.segments[-1]) if prompt.segments else self._take()
        self._slots.adopt_remainder(prompt)

    def reserve(self, group: Group) -> None:
        group.states = [self._take() for _ in range(group.state_count)]
        if group.generated:
            group.lose_states()

    def route(self, spans: Sequence[Span]) -> Iterator[Span]:
        """The spans with the states that they read and write, cut where a prompt leaves snapshots."""
        for span in spans:
            job, last = span.group.job, len(span.group.request.prompt) - 1
            if span.start >= last:
                own = _own(span.group)[span.beam]
                yield span._replace(read=job.state if span.start == last else own, write=own)
                continue
            cuts = [mark for mark in job.marks if span.start < mark < span.stop]
            for start, stop in pairwise([span.start, *cuts, span.stop]):
                read = job.state
                if start in job.marks and self.available:
                    assert job.prompt is not None
                    job.state = self._take()
                    self._keep(job.prompt.segments[start // SEGMENT_TOKENS - 1], read)
                yield span._replace(start=start, stop=stop, read=read, write=job.state)

    def release(self, group: Group) -> None:
        self._free += group.states
        group.states = []

    def finish(self, job: Job, prompt: Prefix) -> None:
        """The state after an answer becomes a snapshot, for the conversation's next turn."""
        if job.answered is None or not self._most_snapshots:
            self._free.append(job.state)
            return
        self._slots.publish_remainder(prompt, job.answered)
        self._keep(prompt.segments[-1], job.state)

    def _take(self) -> int:
        return self._free.pop() if self._free else self._snapshots.popitem(last=False)[1]

    def _keep(self, segment: Hashable, state: int) -> None:
        if segment in self._snapshots:
            self._free.append(self._snapshots.pop(segment))
        self._snapshots[segment] = state
        if self.cached > self._most_snapshots:
            self._free.append(self._snapshots.popitem(last=False)[1])


def state_ids(groups: Sequence[Group], spans: Sequence[Span], spares: Mapping[Group, list[int]]) -> StateIds:
    """Each proposed token goes on from the state before it, into one of its sample's `spares`."""
    reads: list[int] = []
    writes: list[int] = []
    for group in groups:
        own = _own(group)
        inherited = [own[parent] for parent in group.parents] if group.generated else [group.job.state]
        written = own + spares.get(group, [])
        reads += inherited + own[len(inherited) :] + written[: len(written) - len(own)]
        writes += written
    pairs = np.array([(span.read, span.write) for span in spans], np.int32).reshape(-1, 2)
    return StateIds(pairs, np.array(reads, np.int32), np.array(writes, np.int32))


def _own(group: Group) -> list[int]:
    """Each row's state. A group with none of its own goes on in the prompt's, and one with a single one shares it."""
    states = group.states or [group.job.state]
    return states * group.width if len(states) == 1 else states
