"""The pool of threads. Its queue works like a GPU's stream: submit phases now, and wait for them later."""

import contextlib
import ctypes
import os
import threading
from collections.abc import Iterable
from typing import ClassVar

import numpy as np

from logitry.backends.native.constants import LINE_WORDS, RING_PHASES
from logitry.backends.native.library import Library
from logitry.backends.native.memory import Record, allocate
from logitry.backends.native.records.queue import Queue
from logitry.resources.machine import usable_cores

Phase = tuple[str, Record]  # a kernel's name, and its argument
_FOREVER = 2**63 - 1
# Numba's convention: the places for the result and for an exception, then the arguments.
_SIGNATURE = (ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)


class Program:
    """Phases to run in order."""

    def __init__(self, library: Library, phases: Iterable[Phase]) -> None:
        self.phases = list(phases)
        self._words = np.array([(library.kernel(name), record.address) for name, record in self.phases], np.int64)
        self.address: int = self._words.ctypes.data


class Workers:
    """A model's threads. Where the cores have no room for its own, it shares another model's, and their steps take
    turns in one queue. Two pools would spin against each other.
    """

    def __init__(self, library: Library, threads: int) -> None:
        self._submitted = 0
        with _Pool.changing:
            pools = list(dict.fromkeys(_Pool.of_user.values()))
            is_crowded = threads > 1 and threads + sum(pool.threads for pool in pools) > usable_cores()
            alike = [pool for pool in pools if is_crowded and (pool.library, pool.threads) == (library, threads)]
            users = list(_Pool.of_user.values())
            self._pool = _Pool.of_user[self] = min(alike, key=users.count, default=None) or _Pool(library, threads)

    def submit(self, program: Program) -> int:
        """Returns the mark to wait for."""
        self._submitted = self._pool.submit(program)
        return self._submitted

    def wait(self, mark: int) -> None:
        self._pool.wait(mark)

    def close(self) -> None:
        self.wait(self._submitted)
        with _Pool.changing:
            is_last = _Pool.of_user.pop(self, None) and self._pool not in _Pool.of_user.values()
        if is_last:
            self._pool.close()


class _Pool:
    """One of the threads that wait is worker 0."""

    of_user: ClassVar[dict[Workers, "_Pool"]] = {}
    changing = threading.Lock()

    @classmethod
    def forget_all(cls) -> None:
        cls.of_user, cls.changing = {}, threading.Lock()

    def __init__(self, library: Library, threads: int) -> None:
        self.library, self.threads = library, threads
        self._submitting, self._working = threading.Lock(), threading.Lock()
        self._submit = ctypes.PYFUNCTYPE(*_SIGNATURE)(library.kernel("submit"))  # too quick to let go of the GIL for
        self._work = ctypes.CFUNCTYPE(*_SIGNATURE)(library.kernel("work"))
        self._result = ctypes.byref(ctypes.c_int64())
        lines = allocate((4 + threads, LINE_WORDS), np.int64)
        self._submitted, self._finished = 0, lines[1]
        counters = dict(zip(("submitted", "finished", "is_open", "current"), lines, strict=False))
        self._queue = Queue(threads=threads, phases=allocate(2 * RING_PHASES, np.int64), ranges=lines[4:], **counters)
        self._closed = False
        self._alarms = [threading.Event() for _ in range(threads - 1)]
        self._threads = [
            threading.Thread(target=self._serve, args=(alarm, number), name=f"logitry-worker-{number}", daemon=True)
            for number, alarm in enumerate(self._alarms, 1)
        ]
        for thread in self._threads:
            thread.start()

    def submit(self, program: Program) -> int:
        with self._submitting:
            mark = self._submitted + len(program.phases)
            self.wait(mark - RING_PHASES)
            self._submit(self._result, None, self._queue.address, program.address, len(program.phases))
            self._submitted = mark
        for alarm in self._alarms:
            if not alarm.is_set():
                alarm.set()
        return mark

    def wait(self, mark: int) -> None:
        if mark > 0:
            # For a mark that has passed the kernel takes no task, and only makes the results visible to this thread.
            with self._working if self._finished[0] < mark else contextlib.nullcontext():
                self._work(self._result, None, self._queue.address, mark, 0)

    def close(self) -> None:
        self._closed = True
        for alarm, thread in zip(self._alarms, self._threads, strict=True):
            alarm.set()
            thread.join()

    def _serve(self, alarm: threading.Event, number: int) -> None:
        while alarm.wait() and not self._closed:
            self._work(self._result, None, self._queue.address, _FOREVER, number)
            alarm.clear()
            if self._closed or self._finished[0] < self._submitted:
                alarm.set()


os.register_at_fork(after_in_child=_Pool.forget_all)  # their threads are not there
