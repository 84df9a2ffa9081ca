"""Runs a suite with the engines taking turns, and checks that each did the work."""

import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cache
from itertools import product
from statistics import median
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from ..common.timing import Estimate
from ..common.workloads import Workload, make_prompts
from ..peers.models import SMALL, prepare
from .contenders import FASTEST, Suite
from .process import Worker
from .schema_check import follows_schema

FAR_BEHIND = 1.75  # a peer this many times slower than the rival that we are compared with is not run again
MOST_ROUNDS = 25
MOST_CACHED_TOKENS = 10  # chats share the opening of their template, and numbers a digit or two


@dataclass
class Series:
    """One engine's runs of one workload."""

    engine: str  # a contender's name
    refusal: str | None = None
    seconds: list[float] = field(default_factory=list)
    tokens: list[int] = field(default_factory=list)  # those generated; of a prefill, those read

    @property
    def rates(self) -> list[float]:
        return [tokens / seconds for tokens, seconds in zip(self.tokens, self.seconds, strict=True)]

    @property
    def rate(self) -> float:
        return median(self.rates)


@dataclass
class Row:
    workload: Workload
    series: dict[str, Series]  # by label, Logitry first
    busy: bool = False

    @property
    def ours(self) -> Series:
        return next(iter(self.series.values()))

    def set_ups(self, rival: str) -> list[Series]:
        others = [series for series in self.series.values() if series.seconds and series is not self.ours]
        return [one for one in others if rival in (one.engine, FASTEST)]

    def contenders_for(self, rival: str) -> list[Series]:
        """Those that may yet turn out to be the rival's best."""
        set_ups = self.set_ups(rival)
        return [one for one in set_ups if all(one.rate * FAR_BEHIND > other.rate for other in set_ups)]

    def ratio(self, rival: str = FASTEST) -> Estimate | None:
        """Round by round, so that the machine's drift cancels."""
        if best := max(self.set_ups(rival), key=lambda series: series.rate, default=None):
            return Estimate.of(np.divide(self.ours.rates[: len(best.rates)], best.rates))
        return None


@cache
def tokenizer() -> Tokenizer:
    return Tokenizer.from_file(str(prepare(SMALL) / "tokenizer.json"))


def prompts_of(work: Workload, seed: int = 0) -> list[list[int]]:
    return make_prompts(work, seed, lambda text: tokenizer().encode(text).ids)


def fault(work: Workload, reply: dict[str, Any]) -> str | None:
    """Why a run does not count."""
    outputs = reply["outputs"]
    lengths = {len(output) for output in outputs}
    if len(outputs) != work.prompts * work.n:
        return f"it gave {len(outputs)} outputs"
    if max(lengths) > work.new_tokens or (not work.json and min(lengths) < work.new_tokens):
        return f"its outputs have {sorted(lengths)} tokens"
    for output in outputs if work.json else ():
        if not follows_schema(text := tokenizer().decode(output), is_finished=len(output) < work.new_tokens):
            return f"an output does not follow the schema: {text!r}"
    if reply["cached_tokens"] > MOST_CACHED_TOKENS:
        return f"a prompt took {reply['cached_tokens']} tokens from a cache"
    return None


@contextmanager
def busy_process() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


class Match:
    """A suite's engines, loaded side by side."""

    def __init__(self, suite: Suite, stack: ExitStack) -> None:
        self.seed = 0
        self.contenders, self.rivals = suite.contenders, suite.rivals
        duties = defaultdict(list)
        for contender, work in product(suite.contenders, suite.workloads):
            if not contender.cannot(work):
                duties[contender.set_up_for(work)].append(work)
        self.workers = {
            set_up: Worker(stack, set_up, prepare(suite.model, set_up.form), workloads)
            for set_up, workloads in duties.items()
        }

    def _new_prompts(self, work: Workload) -> list[list[int]]:
        self.seed += 1
        return prompts_of(work, self.seed)

    def _turn(self, worker: Worker, work: Workload, prompts: list[list[int]], series: Series) -> None:
        reply, label = worker.run(work, prompts, self.seed), worker.contender.label
        if reason := fault(work, reply):
            raise SystemExit(f"{label} did not do `{work.name}`: {reason}")
        series.seconds.append(reply["seconds"])
        series.tokens.append(sum(map(len, prompts if work.new_tokens == 1 else reply["outputs"])))
        print(f"{work.name}, {label}: {reply['seconds']:.2f} s", file=sys.stderr)

    def measure(self, work: Workload, repeats: int, seconds: float, busy: bool = False) -> Row:
        """At least `repeats` rounds, and more until `seconds` have passed."""
        row = Row(work, {each.label: Series(each.name, each.cannot(work)) for each in self.contenders}, busy)
        able = [contender for contender in self.contenders if not contender.cannot(work)]
        playing = [(self.workers[contender.set_up_for(work)], row.series[contender.label]) for contender in able]
        prompts = self._new_prompts(work.shortened())
        for worker, _ in playing:
            worker.run(work.shortened(), prompts, self.seed)
        with busy_process() if busy else nullcontext():
            end = time.monotonic() + seconds
            while (rounds := len(row.ours.seconds)) < repeats or (rounds < MOST_ROUNDS and time.monotonic() < end):
                prompts = self._new_prompts(work)
                for worker, series in playing:
                    self._turn(worker, work, prompts, series)
                close = [series for rival in self.rivals for series in row.contenders_for(rival)]
                playing[1:] = [turn for turn in playing[1:] if turn[1] in close]
        return row
