"""The processes that compile grammars. Some take any time and memory, and only a process can be stopped.

They start on first use, serve all the engines of this process, and end with the last of those.
"""

import bisect
import contextlib
import os
import pickle
import queue
import select
import signal
import subprocess
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from logitry.contract import limits
from logitry.contract.deadlines import check_wanted
from logitry.contract.errors import InvalidRequest, LogitryError
from logitry.contract.tenants import current_tenant

Result = TypeVar("Result")

_MOST_WORKERS = 8
_SPARE_WORKERS, _SMALL_BYTES = 2, 4096  # more, for small jobs alone
_MOST_IDLE = 2
_CHECK_SECONDS = 0.1
_SECONDS_PER_BYTE = 0.001  # for which a job lets later, smaller ones go first
_MOST_COURTESY_SECONDS = 30
_PATIENCE_SECONDS = 0.5  # another worker starts when none has come free for this long
_BLOATING_SECONDS = 1  # after a longer job, a worker is ended to get its memory back

# Not multiprocessing, which would run the caller's script again. The package's own __init__ is skipped, as it is slow.
_PROGRAM = """
import sys
sys.path[:] = sys.argv[1:]
from importlib.util import find_spec, module_from_spec
sys.modules["logitry"] = module_from_spec(find_spec("logitry"))
from logitry.constraints.grammars.worker_main import serve
serve()
"""


class _Worker:
    def __init__(self) -> None:
        self.process = subprocess.Popen(
            [sys.executable, "-c", _PROGRAM, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
            start_new_session=True,  # Ctrl-C is for the caller to handle
        )

    def ask(self, job: bytes) -> Any:
        """None if the process ends first."""
        assert self.process.stdin and self.process.stdout
        try:
            self.process.stdin.write(job)
            self.process.stdin.flush()
            replies = select.poll()
            replies.register(self.process.stdout)
            while not replies.poll(1000 * _CHECK_SECONDS):
                check_wanted()
            return pickle.load(self.process.stdout)
        except (BrokenPipeError, EOFError, pickle.UnpicklingError):
            return None

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def end(self) -> None:
        with contextlib.suppress(BrokenPipeError), self.process:
            self.process.kill()
        self.process.wait()


class _Line:
    """The jobs that wait for a worker, each with the time at which it counts as having come."""

    def __init__(self) -> None:
        self._places: list[tuple[float, int, threading.Event]] = []
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def joined(self, size: int) -> Iterator[Callable[[], bool]]:
        """Gives a function that tells whether the job is first, and waits a little if it is not."""
        moved = threading.Event()
        place = time.monotonic() + min(size * _SECONDS_PER_BYTE, _MOST_COURTESY_SECONDS), id(moved), moved

        def is_first() -> bool:
            moved.clear()
            return self._places[0] is place or moved.wait(5 * _CHECK_SECONDS)

        with self._lock:
            bisect.insort(self._places, place)
        try:
            yield is_first
        finally:
            with self._lock:
                self._places.remove(place)
                for *_, next_moved in self._places[:1]:
                    next_moved.set()


class CompilerPool:
    def __init__(self) -> None:
        self._users: set[object] = set()
        self._forget_processes()
        os.register_at_fork(after_in_child=self._forget_processes)

    def _forget_processes(self) -> None:
        self._all: set[_Worker] = set()
        self._idle: queue.SimpleQueue[_Worker] = queue.SimpleQueue()
        self._lines: defaultdict[str, _Line] = defaultdict(_Line)  # by tenant, so none waits behind another's jobs

    def hold(self) -> Callable[[], None]:
        """Keep the workers until the returned function is called."""
        self._users.add(user := object())

        def release() -> None:
            self._users.discard(user)
            if not self._users:
                for worker in list(self._all):
                    worker.kill()
                with contextlib.suppress(queue.Empty):
                    while True:
                        self._end(self._idle.get_nowait())

        return release

    def run(self, function: Callable[..., Result], *arguments: object, param: str) -> Result:
        """Call a module's function in a worker, within the limits of time and memory."""
        seconds = limits.MAX_COMPILE_SECONDS
        job = pickle.dumps((seconds, limits.MAX_COMPILE_BYTES, current_tenant(), pickle.dumps((function, arguments))))
        worker, reply = self._take(len(job)), None
        started = time.monotonic()
        try:
            reply = worker.ask(job)
        finally:
            is_worth_keeping = reply and time.monotonic() - started < _BLOATING_SECONDS
            if is_worth_keeping and self._users and self._idle.qsize() < _MOST_IDLE:
                self._idle.put(worker)
            else:
                self._end(worker)
        if reply is None:
            raise _cause(worker.process.returncode, param)
        result, error = reply
        if error:
            raise error
        return result

    def _take(self, size: int) -> _Worker:
        most = _MOST_WORKERS + _SPARE_WORKERS * (size < _SMALL_BYTES)
        waited = 0.0
        with self._lines[current_tenant()].joined(size) as is_first:
            while True:
                check_wanted()
                if not is_first():
                    continue
                try:
                    worker = self._idle.get(timeout=_CHECK_SECONDS if self._all else 0)
                except queue.Empty:
                    waited += _CHECK_SECONDS
                    if not self._all or (waited >= _PATIENCE_SECONDS and len(self._all) < most):
                        return self._started()
                    continue
                if worker.process.poll() is None:
                    return worker
                self._end(worker)

    def _started(self) -> _Worker:
        self._all.add(worker := _Worker())
        try:
            if not worker.ask(b""):
                raise LogitryError("the process that compiles grammars did not start; see the standard error stream")
        except BaseException:
            self._end(worker)
            raise
        return worker

    def _end(self, worker: _Worker) -> None:
        worker.end()
        self._all.discard(worker)


def _cause(status: int, param: str) -> LogitryError:
    if status == -signal.SIGKILL:
        return LogitryError(f"the process that was compiling {param} was ended, by close() or by the system")
    limit = f"{limits.MAX_COMPILE_SECONDS} s" if status == -signal.SIGPROF else f"{limits.MAX_COMPILE_BYTES >> 20} MiB"
    return InvalidRequest(f"{param} is too complex: compiling it takes over the limit of {limit}", param)


WORKERS = CompilerPool()
