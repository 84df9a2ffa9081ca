"""The program of a contender's process, which runs the adapter that its argument names."""

import importlib
import sys
import time
from functools import partial
from typing import Any

from ..common.workloads import Workload, make_bias
from ..peers.worker import Answer, serve
from .adapters import Adapter, Job, Setup


def run(engine: Adapter, workload: dict[str, Any], prompts: list[list[int]], seed: int) -> dict[str, Any]:
    work = Workload(**workload)
    job = Job(work, prompts, make_bias(work.bias_entries, seed))
    start = time.perf_counter()
    answer = engine.generate(job)
    seconds = answer.seconds or time.perf_counter() - start
    return vars(answer) | {"seconds": seconds, "about": {"version": engine.version, "settings": engine.settings}}


def load(workloads: list[dict[str, Any]], **setup: Any) -> Answer:
    adapter = importlib.import_module(f".adapters.{sys.argv[1]}", __package__)
    return partial(run, adapter.Engine(Setup(workloads=[Workload(**fields) for fields in workloads], **setup)))


if __name__ == "__main__":
    serve(load)
