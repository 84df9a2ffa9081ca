"""Logitry as the benchmarks load it and ask it: with its steps timed, or with no weights."""

import contextlib
import json
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from logitry import LLM, SamplingParams
from logitry.api import runtime

from .workloads import MODEL, VOCABULARY, Workload, make_prompts

QWEN_CONFIG = {  # Qwen2.5-1.5B's shape
    "model_type": "qwen2",
    "num_hidden_layers": 28,
    "hidden_size": 1536,
    "num_attention_heads": 12,
    "num_key_value_heads": 2,
    "intermediate_size": 8960,
    "vocab_size": 151_936,
    "max_position_embeddings": 32_768,
    "tie_word_embeddings": True,
    "eos_token_id": 2,
}
TINY_CONFIG = {"model_type": "llama", "vocab_size": VOCABULARY, "max_position_embeddings": 2048, "eos_token_id": 2}
TINY_CONFIG |= {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 1}
TINY_CONFIG |= {"rms_norm_eps": 1e-5}


class TimedLLM(LLM):
    """Notes the time at which each step's log reaches the engine. Speculation is off unless it is asked for."""

    def __init__(self, model: str = MODEL, **options: Any) -> None:
        self._step_ends: list[float] = []
        load_backend = runtime.load_backend

        def load_timed(*arguments: Any) -> Any:
            backend = load_backend(*arguments)
            select = backend.select
            backend.select = lambda *given: self._noting(select(*given))
            return backend

        with mock.patch.object(runtime, "load_backend", load_timed):
            super().__init__(model, device="cpu", **{"speculation": "off"} | options)

    def _noting(self, pending: Callable[[], Any]) -> Callable[[], Any]:
        def wait() -> Any:
            log = pending()
            self._step_ends.append(time.perf_counter())
            return log

        return wait

    def step_seconds(self, prompts: list[list[int]], given: SamplingParams | list[SamplingParams]) -> float:
        """The mean time of a step after the first, with all that the engine does between steps.

        The prompts must start together, as they do from their second use on, when they come from the prefix cache.
        The steps in which `phrase_bias` takes tokens back are shared out among the others.
        """
        params = given[0] if isinstance(given, list) else given
        for _ in range(3):
            self._step_ends.clear()
            results = self.generate(prompts, given, progress=False)
            if any(len(output.token_ids) != params.max_tokens for result in results for output in result.outputs):
                raise RuntimeError("an output ended early, so some steps had fewer rows")
            if len(self._step_ends) <= params.max_tokens or params.phrase_bias:
                return (self._step_ends[-1] - self._step_ends[0]) / (params.max_tokens - 1)
        raise RuntimeError("the prompts did not start in one step")


@contextlib.contextmanager
def without_weights(config: Mapping[str, Any]) -> Iterator[str]:
    """A model's folder, for `load_format="dummy"`."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(config))
        yield folder


def tiny_llm(config: Mapping[str, Any] = {}, **options: Any) -> TimedLLM:
    """The real vocabulary on a model so small that the selection and the engine's own work are most of a step."""
    with without_weights({**TINY_CONFIG, **config}) as folder:
        return TimedLLM(folder, load_format="dummy", **options)


def prompts_for(llm: LLM, count: int, length: int = 64, seed: int = 0) -> list[list[int]]:
    return make_prompts(Workload("plain", count, length, 1), seed, llm.tokenize)


def make_catalog(items: int) -> np.ndarray:
    """Items of three ids, each drawn evenly from 8,192 ordinary tokens."""
    return np.random.default_rng(0).integers(1000, 1000 + 8192, (items, 3), dtype=np.int32)


def greedy(new_tokens: int, **fields: Any) -> SamplingParams:
    """Outputs of a fixed length, and greedy unless `fields` say otherwise."""
    return SamplingParams(**{"max_tokens": new_tokens, "temperature": 0, "ignore_eos": True} | fields)
