"""A handle on one engine's worker process."""

import json
import os
import signal
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ..report import RESULTS, THREADS
from ..workloads import Workload
from .contenders import Contender
from .environments import CHECKOUT, HOME, sandbox_variables, sandboxed


class Worker:
    """It is stopped between its turns, so that threads which spin while idle cannot slow the next engine."""

    def __init__(self, contender: Contender, model: Path, workloads: list[Workload], home: Path = HOME) -> None:
        self.contender = contender
        python = contender.environment.python() if contender.environment else Path(sys.executable)
        variables = {
            name: value.replace("{env}", str(python.parents[1])) for name, value in contender.variables.items()
        }
        RESULTS.mkdir(exist_ok=True)
        self.log = RESULTS / f"{contender.label}.log"
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                sandboxed([python, "-m", "benchmarks.compare.worker", contender.name]),
                cwd=CHECKOUT,
                env=sandbox_variables(home) | {"OMP_NUM_THREADS": str(THREADS)} | variables,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                process_group=0,
            )
        setup = {"model": str(model), "dtype": contender.dtype, "threads": THREADS, "speculates": contender.speculates}
        self.about = self._ask(setup | {"workloads": [asdict(work) for work in workloads]})

    def run(self, work: Workload, prompts: list[list[int]], seed: int) -> dict[str, Any]:
        return self._ask({"workload": asdict(work), "prompts": prompts, "seed": seed})

    def _ask(self, message: dict[str, Any]) -> dict[str, Any]:
        os.killpg(self.process.pid, signal.SIGCONT)
        print(json.dumps(message), file=self.process.stdin, flush=True)
        reply = self.process.stdout.readline()
        if not reply:
            raise SystemExit(f"{self.contender.label} failed; see {self.log}")
        os.killpg(self.process.pid, signal.SIGSTOP)
        return json.loads(reply)

    def close(self) -> None:
        os.killpg(self.process.pid, signal.SIGKILL)
        self.process.communicate()
