"""The threads' loop. Phases run in order, and the tasks of one phase in parallel.

Each thread has a home range of tasks, so that it keeps reading on where it was, and takes from the far end of another's
when its own is empty. A phase ends when its tasks have, so a thread that has lost its core holds up nothing but the
task in its hands. Whoever finishes a phase opens the next.
"""

from logitry.backends.native.constants import COUNT_TASKS, LINE_WORDS, RING_PHASES
from logitry.backends.native.kernels.language import (
    as_longs,
    atomic_add,
    atomic_load,
    atomic_store,
    call_kernel,
    compare_and_swap,
    kernel,
    nanoseconds,
    pause,
    yield_core,
)
from logitry.backends.native.memory import Longs
from logitry.backends.native.records.queue import Queue

_IDLE_NANOSECONDS = 2_000_000  # longer than the engine takes between windows
# Offering the core between tasks, where losing it stalls nobody, makes it unlikely to be taken during one.
_TURN_NANOSECONDS = 500_000
_NONE = -1


@kernel
def submit(queue: Queue, phases: int, count: int) -> int:
    source, first = as_longs(phases), queue.submitted[0]
    for word in range(2 * count):
        queue.phases[(2 * first + word) % (2 * RING_PHASES)] = source[word]
    atomic_store(queue.submitted, first + count)
    return first + count


@kernel
def _claim(tasks: Longs, from_front: bool) -> int:
    while True:
        state = atomic_load(tasks)
        first, end = state >> 32, state & 0xFFFFFFFF
        if first >= end:
            return _NONE
        if compare_and_swap(tasks, state, state + (1 << 32) if from_front else state - 1):
            return first if from_front else end - 1


@kernel
def _open_next(queue: Queue, until: int, thread: int) -> None:
    """For the one thread that has set `is_open`, or finished the open phase."""
    index = queue.finished[0]
    while index < min(until, atomic_load(queue.submitted)):
        phase = queue.phases + 2 * (index % RING_PHASES)
        count = call_kernel(phase[0], phase[1], COUNT_TASKS, thread)
        if count > 1:
            queue.current[0], queue.current[1], queue.current[2] = phase[0], phase[1], count
            for home in range(queue.threads):
                first, end = home * count // queue.threads, (home + 1) * count // queue.threads
                atomic_store(queue.ranges + home * LINE_WORDS, first << 32 | end)
            return
        if count == 1:
            call_kernel(phase[0], phase[1], 0, thread)
        index += 1
        atomic_store(queue.finished, index)
    atomic_store(queue.is_open, 0)


@kernel
def work(queue: Queue, until: int, thread: int) -> int:
    """Take part until `until` phases have finished, or there has been nothing to do for a while."""
    worked_at = yielded_at = nanoseconds()
    while atomic_load(queue.finished) < until:
        done = 0
        for distance in range(queue.threads):
            tasks = queue.ranges + (thread + distance) % queue.threads * LINE_WORDS
            task = _claim(tasks, distance == 0)
            while task != _NONE:
                # The phase cannot end before this task is counted, so `current` is the one that it belongs to.
                call_kernel(queue.current[0], queue.current[1], task, thread)
                done, task = done + 1, _claim(tasks, distance == 0)
        if done and atomic_add(queue.current + 2, -done) == 0:
            atomic_add(queue.finished, 1)
            _open_next(queue, until, thread)
        elif not atomic_load(queue.is_open) and atomic_load(queue.finished) < atomic_load(queue.submitted):
            if compare_and_swap(queue.is_open, 0, 1):
                _open_next(queue, until, thread)
        else:
            pause()
        now = nanoseconds()
        if done or atomic_load(queue.finished) < atomic_load(queue.submitted):
            worked_at = now
        elif abs(now - worked_at) > _IDLE_NANOSECONDS:
            break
        if abs(now - yielded_at) > _TURN_NANOSECONDS:
            yield_core()
            yielded_at = nanoseconds()
    return 0
