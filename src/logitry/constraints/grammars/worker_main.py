"""The program of a process that compiles grammars. It takes jobs on its standard input, and ends when that does."""

import gc
import os
import pickle
import queue
import re
import resource
import signal
import sys
import threading
import traceback
from typing import BinaryIO

from logitry.constraints.grammars import translation  # noqa: F401 - now, so that no job's time goes on imports
from logitry.contract.errors import LogitryError
from logitry.contract.tenants import acting_for

_STACK_BYTES = 128 << 20
_RECURSION_LIMIT = 50_000
_NICENESS = 10  # the engine's steps come first, and so the limit of time counts the processor's

Job = tuple[float, int, str, bytes]  # the limits in seconds and bytes, the tenant, and a pickled call


def serve() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    for stream in (1, 2):  # Rust reports there that it is out of memory, and the caller has a better message
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGPROF, signal.SIG_DFL)  # the kernel ends the process, whatever code is running
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGPROF])
    os.nice(_NICENESS)
    gc.set_threshold(100_000)  # a large grammar is many small objects, and none of them garbage
    sys.setrecursionlimit(_RECURSION_LIMIT)
    threading.stack_size(_STACK_BYTES)
    jobs: queue.SimpleQueue[Job] = queue.SimpleQueue()
    try:
        threading.Thread(target=_work, args=(jobs, replies)).start()
        while True:  # also during a job, so as to notice at once that the caller has gone
            jobs.put(pickle.load(sys.stdin.buffer))
    finally:
        os._exit(0)


def _work(jobs: queue.SimpleQueue[Job], replies: BinaryIO) -> None:
    reply = pickle.dumps("ready")
    try:
        while True:
            replies.write(reply)
            replies.flush()
            reply = _outcome(*jobs.get())
    finally:
        os._exit(1)


def _outcome(seconds: float, most_bytes: int, tenant: str, call: bytes) -> bytes:
    """The result and the error, pickled."""
    _, hard = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(
        resource.RLIMIT_DATA, (most_bytes if hard == resource.RLIM_INFINITY else min(most_bytes, hard), hard)
    )
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        function, arguments = pickle.loads(call)
        with acting_for(tenant):
            return pickle.dumps((function(*arguments), None))
    except LogitryError as error:
        return pickle.dumps((None, error))
    except (MemoryError, RecursionError):
        raise
    except Exception:
        return pickle.dumps((None, RuntimeError(traceback.format_exc())))
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        if tenant:  # whose patterns the next one must not find compiled
            re.purge()
