"""Compiling is bounded, and its processes end with their engine."""

import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from logitry.constraints.grammars.workers import WORKERS
from logitry.contract import limits
from tests.refusals import refused

# llguidance's own limits do not stop it.
MULTIPLES = [{"type": "integer", "multipleOf": prime} for prime in (4294967291, 4294967279, 65537)]
ENDLESS = f"start: %json {json.dumps({'allOf': MULTIPLES})}"

# With no __main__ guard. It reports its worker, and then does as its second argument says.
SCRIPT = f"""
import os, sys, threading
from logitry import SamplingParams
from logitry.constraints.compiler import ConstraintCompiler
from logitry.constraints.grammars.workers import WORKERS
from logitry.models import open_checkpoint
from logitry.text.tokenizers.tokenizer import Tokenizer

compiler = ConstraintCompiler(Tokenizer(open_checkpoint(sys.argv[1])))
compiler.compile(SamplingParams(guided_regex="a+"), 1)
worker = WORKERS.run(os.getpid, param="")
if sys.argv[2] == "close":
    compiler.close()
elif sys.argv[2] == "compile":
    threading.Thread(target=compiler.compile, args=(SamplingParams(guided_grammar={ENDLESS!r}), 1)).start()
print(worker, flush=True)
input()
"""


def is_running(pid):
    return subprocess.run(["ps", "-o", "stat=", str(pid)], capture_output=True).stdout.strip()[:1] not in (b"", b"Z")


def worker():
    return WORKERS.run(os.getpid, param="")


def test_a_refused_grammar_stops_compiling(compiled, monkeypatch):
    workers = {worker(), worker()}
    with monkeypatch.context() as patch, refused("guided_grammar", "limit of 0.3 s"):
        patch.setattr(limits, "MAX_COMPILE_SECONDS", 0.3)
        compiled(guided_grammar=ENDLESS)
    assert not all(map(is_running, workers))
    assert compiled(guided_regex="after").match([], b"after") is not None


def test_memory_is_bounded(compiled):
    with refused("guided_json", "limit of 2048 MiB"):
        WORKERS.run(bytearray, limits.MAX_COMPILE_BYTES, param="guided_json")


def test_a_slow_job_does_not_hold_up_the_others(compiled, tmp_path):
    os.mkfifo(gate := tmp_path / "gate")
    with ThreadPoolExecutor(8) as threads:
        slow = threads.submit(WORKERS.run, Path.read_text, gate, param="")
        with gate.open("w") as opened:
            constraints = list(threads.map(lambda count: compiled(guided_regex=f"b{{{count}}}"), range(1, 17)))
            opened.write("done")
    assert slow.result() == "done"
    assert [each.match([], b"bbb") is not None for each in constraints] == [count == 3 for count in range(1, 17)]


def test_a_worker_that_was_killed_is_replaced(compiled):
    os.kill(killed := worker(), signal.SIGKILL)
    while is_running(killed):
        time.sleep(0.01)
    assert killed not in (worker(), worker())


@pytest.mark.parametrize("action", ["close", "wait", "compile"])
def test_no_worker_outlives_close_or_a_crash(micro_model, tmp_path, action):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    command = [sys.executable, script, micro_model, action]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        pid = int(parent.stdout.readline())
        assert is_running(pid) == (action != "close")
        parent.kill()
    deadline = time.monotonic() + limits.MAX_COMPILE_SECONDS / 2
    while is_running(pid):
        assert time.monotonic() < deadline
        time.sleep(0.01)
