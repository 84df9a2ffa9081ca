"""An engine in a sandboxed process of its own. worker.py is the other end."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from ..common.report import THREADS
from .environments import CACHE, CHECKOUT, Environment
from .sandbox import HOME, sandbox_variables, sandboxed

_LOG_LINES = 30  # shown when it fails


class Process:
    """It is stopped between its turns, so that threads which spin while idle cannot slow the next engine."""

    def __init__(
        self,
        stack: ExitStack,
        module: str,
        engine: str,
        setup: Mapping[str, Any],
        environment: Environment | None = None,
        variables: Mapping[str, str] = {},
        home: Path = HOME,
    ) -> None:
        """Runs `python -m module engine`, in this interpreter if there is no `environment`, until `stack` closes."""
        python = environment.python() if environment else sys.executable
        usual = sandbox_variables(home) | {"OMP_NUM_THREADS": str(THREADS)}
        if not environment and home == HOME:
            usual["XDG_CACHE_HOME"] = str(CACHE.parent)  # where Logitry's kernels are compiled already
        self._engine = engine
        self._log = stack.enter_context(tempfile.TemporaryFile("a+", errors="replace"))  # noqa: SIM115
        self._process = stack.enter_context(
            subprocess.Popen(
                sandboxed([python, "-m", module, engine]),
                cwd=CHECKOUT,
                env=usual | dict(variables),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                text=True,
                process_group=0,
            )
        )
        self.pid = self._process.pid
        stack.callback(os.killpg, self.pid, signal.SIGKILL)
        self.ask(**setup)

    def ask(self, **job: Any) -> dict[str, Any]:
        os.killpg(self.pid, signal.SIGCONT)
        print(json.dumps(job), file=self._process.stdin, flush=True)
        if not (reply := self._process.stdout.readline()):
            self._log.seek(0)
            raise SystemExit(f"{''.join(self._log.readlines()[-_LOG_LINES:])}{self._engine} failed")
        os.killpg(self.pid, signal.SIGSTOP)
        return json.loads(reply)
