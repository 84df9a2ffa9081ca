"""Models in one process that would not fit on the cores side by side."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from logitry import LLM, SamplingParams
from logitry.backends.native import workers

PROMPTS = [[5 + row] * (3 + 20 * row) for row in range(6)]
CONTROLS = [
    SamplingParams(seed=1, temperature=1, n=2, max_tokens=40, ignore_eos=True, logprobs=2),
    SamplingParams(beam_width=3, n=3, max_tokens=20, ignore_eos=True),
]
THREADS = 3  # which no model that another test has left open uses


def helpers():
    return sum(thread.name.startswith("logitry-worker") for thread in threading.enumerate())


def loaded(model, **options):
    return LLM(model, device="cpu", threads=THREADS, kv_cache_tokens=4096, **options)


def answers(llm):
    return [result.outputs for params in CONTROLS for result in llm.generate(PROMPTS, params, progress=False)]


@pytest.mark.parametrize(("cores", "pools"), [(2 * THREADS - 1, 1), (1024, 2)])
def test_threads_are_shared_only_where_the_cores_are_too_few(micro_model, monkeypatch, cores, pools):
    monkeypatch.setattr(workers, "usable_cores", lambda: cores)
    before = helpers()
    with loaded(micro_model), loaded(micro_model):
        assert helpers() - before == pools * (THREADS - 1)
    assert helpers() == before


def test_busy_models_that_share_threads_give_their_own_bits(micro_model, monkeypatch):
    monkeypatch.setattr(workers, "usable_cores", lambda: THREADS)
    with loaded(micro_model, dtype="float32") as second:
        with loaded(micro_model, quantization="int8") as first, ThreadPoolExecutor(2) as callers:
            alone = [answers(first), answers(second)]
            assert alone[0] != alone[1]
            assert list(callers.map(answers, [first, second] * 2)) == alone * 2
        assert answers(second) == alone[1]
