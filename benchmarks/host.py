"""The engine's own time under load, which would decide the speed on a GPU. The model is one small layer."""

import json
import random
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from logitry import LLM, SamplingParams
from logitry.backends.native.backend import NativeBackend
from logitry.backends.protocol import Guidance
from logitry.backends.torch.backend import TorchBackend
from logitry.backends.torch.memory import Memory
from logitry.constraints.masks import fill_masks
from logitry.engine.scheduler import Scheduler

from . import report
from .timing import Estimate, greedy, interleave, seconds
from .workloads import MODEL, SCHEMA

REQUESTS, ROWS, SHARED_TOKENS, VOCABULARY = 1024, 256, 1984, 1000
BACKENDS = {"native": NativeBackend, "torch": TorchBackend}


class Watch:
    """What happens between the scheduler's being asked and the start of the next step."""

    def __init__(self, stack: ExitStack, backend: type) -> None:
        self.notes: dict[str, list[tuple[float, int]]] = {"plan": [], "carry_on": []}  # seconds, and bytes uploaded
        self._asked, self._since, self._bytes = "", 0.0, 0
        for name in self.notes:
            if hasattr(Scheduler, name):
                self._before(stack, Scheduler, name, lambda *_, name=name: self._begin(name))
        self._before(stack, Memory, "_staged", self._count)
        self._before(stack, backend, "forward", self._end)

    @staticmethod
    def _before(stack: ExitStack, owner: type, name: str, action: Any) -> None:
        method = getattr(owner, name)
        stack.enter_context(mock.patch.object(owner, name, lambda *given: (action(*given), method(*given))[1]))

    def _begin(self, name: str) -> None:
        self._asked, self._since, self._bytes = name, time.perf_counter(), 0

    def _count(self, _: Memory, array: np.ndarray) -> None:
        self._bytes += array.nbytes

    def _end(self, *_: object) -> None:
        if self._asked:
            self.notes[self._asked].append((time.perf_counter() - self._since, self._bytes))
        self._asked = ""


def under_load(backend: str) -> dict[str, Any]:
    """A long shared start from the prefix cache, a few tokens of each request's own, and outputs of mixed lengths."""
    shape = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
    shape |= {"num_key_value_heads": 1, "sliding_window": 16, "max_position_embeddings": 4096}
    config = {"model_type": "mistral", "vocab_size": VOCABULARY, **shape}
    rng = random.Random(0)
    shared = rng.choices(range(VOCABULARY), k=SHARED_TOKENS)
    prompts = [shared + rng.choices(range(VOCABULARY), k=16) for _ in range(REQUESTS)]
    params = [greedy(rng.randint(16, 256)) for _ in prompts]
    options = {"backend": backend, "device": "cpu", "max_num_seqs": ROWS, "kv_cache_tokens": 500_000}
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        Path(folder, "config.json").write_text(json.dumps(config))
        llm = stack.enter_context(LLM(folder, load_format="dummy", speculation="off", **options))
        watch, start = Watch(stack, BACKENDS[backend]), time.perf_counter()
        llm.generate(prompts, params, progress=False)
        elapsed, stats = time.perf_counter() - start, llm.stats()
    return {
        "steps": stats["steps_total"],
        "windows": stats["scheduler_passes_total"],
        "seconds": elapsed,
        **watch.notes,
    }


def masks(rounds: int) -> str:
    """Each row is at a place of its own in an answer, and nothing comes from the cache of masks."""
    with LLM(MODEL, load_format="dummy", kv_cache_tokens=4096) as llm:
        params = SamplingParams(guided_json=SCHEMA, max_tokens=100, temperature=1, seed=0, n=16)
        [request], outputs = llm._runtime.prepare([[1]], params), llm.generate([1], params)[0].outputs
    guidance, rng = Guidance.of(ROWS, -(-request.vocabulary.size // 32)), random.Random(0)
    texts = [rng.choice(outputs).token_ids for _ in range(ROWS)]
    beginnings = [tokens[: rng.randrange(len(tokens))] for tokens in texts]

    def fill(fewest: int, is_cached: bool) -> float:
        matchers = {row: request.start_matcher() for row in range(ROWS)}
        for matcher, tokens in zip(matchers.values(), beginnings, strict=True):
            if not is_cached:
                matcher._place = None
            for token in tokens:
                matcher.advance(token)
        with mock.patch("logitry.constraints.masks._FEWEST_IN_PARALLEL", fewest):
            return seconds(lambda: fill_masks(matchers, guidance, print))

    ways = {"In series": (ROWS + 1, False), "In parallel": (1, False), "With the cache, as they run": (1, True)}
    times = interleave({name: partial(fill, *way) for name, way in ways.items()}, rounds)
    rows = [
        [name, f"{np.median(each) * 1e3:.2f} ms", f"{Estimate.of(times['In series'] / each):.2f}"]
        for name, each in times.items()
    ]
    return report.table([f"JSON masks for {ROWS} rows", "Time", "Times faster"], rows)


def main() -> None:
    arguments = report.arguments(__doc__, [*BACKENDS, "masks"], rounds=30)
    results = {name: under_load(name) for name in arguments.rows if name in BACKENDS}

    def cost(notes: list[tuple[float, int]]) -> str:
        elapsed, size = np.median(notes, axis=0)
        return f"{elapsed * 1e3:.2f} ms" + f", {size / 1e3:.0f} kB" * bool(size)

    header = ["Backend", "Steps in a window", "At a window's boundary", "Between other steps", "The whole job"]
    rows = [
        [
            name,
            f"{r['steps'] / r['windows']:.1f}",
            cost(r["plan"]),
            cost(r["carry_on"] or [(0, 0)]),
            f"{r['seconds']:.1f} s",
        ]
        for name, r in results.items()
    ]
    report.save(
        "host",
        report.table(header, rows) + ("\n" + masks(arguments.rounds) if "masks" in arguments.rows else ""),
        results,
    )


if __name__ == "__main__":
    main()
