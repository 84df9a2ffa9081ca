"""The threads' queue of phases."""

from logitry.backends.native.memory import Longs, Record


class Queue(Record):
    threads: int
    phases: Longs  # [RING_PHASES, kernel and argument]
    # Each of these is on its own cache line.
    submitted: Longs
    finished: Longs
    is_open: Longs  # 1 while a phase is running, or a thread is opening the next
    current: Longs  # the open phase's kernel, argument and unfinished tasks
    ranges: Longs  # [threads, LINE_WORDS]: a thread's unclaimed tasks, as next << 32 | end
