"""Two one-thread replicas on Ray beside plain processes: a batch job, HTTP, and routing by prefix.

Ray calls outside addresses when it starts, so this moves itself into a network namespace that has only loopback.
"""

import contextlib
import itertools
import json
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from huggingface_hub.constants import HF_HOME

from logitry.models import open_checkpoint
from logitry.models.files.hub import model_folder
from logitry.text.tokenizers.tokenizer import Tokenizer

from ..common import report
from ..common.workloads import MODEL, Workload, make_prompts
from . import client
from .client import Server, answer_all

JOB = Workload("job", 192, 32, 32)
EMPTY_JOB = Workload("empty", 32, 1, 1)  # enough lines to reach both replicas
HTTP = Workload("http", 64, 16, 32)
DOCUMENTS = Workload("documents", 12, 256, 1)
QUESTIONS = 4  # about each document
CLIENTS = 4
INSIDE = "LOGITRY_BENCHMARK_IS_ISOLATED"
REPLICAS = ("--replicas", "2")
ISOLATED = ["unshare", "-rnpf", "--kill-child", "--mount-proc", "sh", "-c", 'ip link set lo up && "$@"; exit $?', "-"]


def logitry(command: str, *flags: object) -> list[str]:
    return list(
        map(str, [client.PROGRAM, command, MODEL, "--device", "cpu", "--speculation", "off", "--threads", 1, *flags])
    )


def bodies(workload: Workload, seed: int) -> list[dict[str, Any]]:
    tokenizer = Tokenizer(open_checkpoint(MODEL))
    prompts = make_prompts(workload, seed, lambda text: tokenizer.encode(text, False))
    return [
        {"prompt": each, "temperature": 0, "max_tokens": workload.new_tokens, "ignore_eos": True} for each in prompts
    ]


class CpuMeter:
    """The CPU seconds of a command, of its engines and of Ray's own processes. It keeps those that have ended."""

    def __init__(self, pid: int) -> None:
        self._command = psutil.Process(pid)
        self._seconds: dict[int, tuple[int, float]] = {}

    def read(self) -> np.ndarray:
        with contextlib.suppress(psutil.Error):
            for process in [self._command, *self._command.children(recursive=True)]:
                with contextlib.suppress(psutil.Error):
                    is_engine = re.match("ray::(MapWorker|ServeReplica)", "".join(process.cmdline()))
                    kind = 0 if process == self._command else 1 if is_engine else 2
                    if process.status() != psutil.STATUS_ZOMBIE:
                        self._seconds[process.pid] = kind, sum(process.cpu_times()[:2])
        kinds, seconds = zip(*self._seconds.values(), strict=True)
        return np.bincount(kinds, seconds, 3)


def shares(cpu: np.ndarray) -> str:
    return "the command {:.1f} s, engines {:.1f} s, Ray's own processes {:.1f} s".format(*cpu)


def timed_job(workload: Workload, flags: Iterable[str]) -> np.ndarray:
    """The seconds until the last record, and then what CpuMeter reads."""
    lines = [
        {"custom_id": str(i), "url": "/v1/completions", "body": each} for i, each in enumerate(bodies(workload, 0))
    ]
    with tempfile.TemporaryDirectory() as folder:
        source, sink = Path(folder, "in.jsonl"), Path(folder, "out.jsonl")
        source.write_text("".join(json.dumps(line) + "\n" for line in lines))
        sink.touch()
        start = time.perf_counter()
        with subprocess.Popen(logitry("batch", "-i", source, "-o", sink, *flags)) as process:
            meter = CpuMeter(process.pid)
            for tick in itertools.count():
                has_ended = process.poll() is not None
                if sink.read_bytes().count(b'"error":null}') == len(lines):
                    return np.array([time.perf_counter() - start, *meter.read()])
                if has_ended:
                    raise RuntimeError("the job did not answer every line")
                if tick % 10 == 0:
                    meter.read()
                time.sleep(0.05)


def batch(_: int) -> dict[str, str]:
    """A job's time, less that of a job with next to no work."""
    rows, works = {}, []
    for name, flags in (("One process", ()), ("Two replicas", REPLICAS)):
        start_up = timed_job(EMPTY_JOB, flags)
        works.append(timed_job(JOB, flags) - start_up)
        speed = JOB.prompts * JOB.new_tokens / works[-1][0]
        rows[name] = f"{speed:.0f} tokens/s for {works[-1][0]:.1f} s, after {start_up[0]:.1f} s to start"
    one, two = works
    return rows | {"Ratio": f"{one[0] / two[0]:.2f}", "CPU time with two replicas": shares(two[1:])}


@contextlib.contextmanager
def serving(*flags: str) -> Iterator[Server]:
    with client.serving("--speculation", "off", "--threads", "1", *flags) as server:
        yield server
        server.process.terminate()  # if it were killed, some of Ray's processes would last into the next part
        server.process.wait()


def timed_http(servers: list[Server], stream: bool, rounds: int) -> list[float]:
    """Tokens per second in each round. The servers take the requests in turn."""
    batches = [[each | {"stream": stream} for each in bodies(HTTP, 2 * seed + stream)] for seed in range(rounds)]
    seconds = [answer_all(zip(itertools.cycle(servers), each), HTTP.prompts) for each in batches]
    return [HTTP.prompts * HTTP.new_tokens / each for each in seconds]


def warm_up(servers: list[Server]) -> None:
    answer_all(zip(itertools.cycle(servers), bodies(HTTP.shortened(), -1)), HTTP.prompts)


def http(rounds: int) -> dict[str, str]:
    """In turn, since an idle Ray would take CPU time from the plain servers."""
    with serving() as one, serving() as other:
        warm_up([one, other])
        plain = [timed_http([one, other], stream, rounds) for stream in (False, True)]
    rows = {}
    with serving(*REPLICAS) as replicated:
        warm_up([replicated])
        meter = CpuMeter(replicated.process.pid)
        for stream, name in enumerate(("Unstreamed", "Streamed")):
            before = meter.read()
            speeds = timed_http([replicated], bool(stream), rounds)
            ratio = np.median(speeds) / np.median(plain[stream])
            rows[name] = f"{spread(speeds)} against {spread(plain[stream])}: {ratio:.0%}"
            rows[f"{name}, CPU time a round"] = shares((meter.read() - before) / rounds)
    return rows


def spread(speeds: list[float]) -> str:
    return f"{np.median(speeds):.0f} tokens/s ({min(speeds):.0f} to {max(speeds):.0f})"


def hit_rate(servers: list[Server]) -> str:
    """Each request is a document and a question of one token, and goes to any of the servers."""
    rng = random.Random(0)
    asked = itertools.product(bodies(DOCUMENTS, 0), range(100, 100 + QUESTIONS))
    requests = [(rng.choice(servers), body | {"prompt": [*body["prompt"], question]}) for body, question in asked]
    random.Random(1).shuffle(requests)
    seconds = answer_all(requests, CLIENTS)
    cached, computed = (
        sum(each.metric(f"prompt_tokens_{kind}_total") for each in servers) for kind in ("cached", "computed")
    )
    return f"{cached / (cached + computed):.0%} of prompt tokens cached, {seconds:.1f} s"


def prefixes(_: int) -> dict[str, str]:
    with serving() as one, serving() as other:
        rows = {"At random": hit_rate([one, other])}
    with serving(*REPLICAS) as replicated:
        return rows | {"By prefix": hit_rate([replicated])}


def run_isolated() -> int:
    model_folder(MODEL, None, with_weights=True)
    with tempfile.TemporaryDirectory() as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")  # or Ray asks the clouds' metadata addresses
        caches = {"XDG_CACHE_HOME": str(Path.home() / ".cache"), "HF_HOME": HF_HOME}
        environment = caches | os.environ | {"HOME": home, "RAY_TMPDIR": home, INSIDE: "1"}
        return subprocess.call([*ISOLATED, sys.executable, "-m", __spec__.name, *sys.argv[1:]], env=environment)


def main() -> None:
    parts = {"batch": batch, "http": http, "prefixes": prefixes}
    arguments = report.command_line(parts, rounds=3).parse_args()
    if INSIDE not in os.environ:
        sys.exit(run_isolated())
    subprocess.run(logitry("generate", "Compile the kernels.", "--max-tokens", 1), check=True, capture_output=True)
    for name in arguments.rows:
        rows = parts[name](arguments.rounds)
        report.save(f"cluster-{name}", report.table(["Measure", "Result"], rows.items()), rows)


if __name__ == "__main__":
    main()
