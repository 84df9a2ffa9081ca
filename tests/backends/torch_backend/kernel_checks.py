"""The Triton kernels against the portable operations and the plain rules.

These run on a GPU, or on a CPU under TRITON_INTERPRET=1, which must be set before Triton is imported. That is why
test_kernels.py runs this file in a process of its own.
"""

import functools
import os
from dataclasses import replace
from unittest.mock import Mock, patch

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from triton.runtime import interpreter

from logitry import LLM, SamplingParams
from logitry.backends.controls import BadWords, Bias
from logitry.backends.torch import fused, portable
from logitry.backends.torch.arena import Arena
from logitry.backends.torch.backend import TorchBackend
from logitry.backends.torch.batch import Batch
from logitry.backends.torch.memory import Memory
from logitry.backends.torch.queries import Inputs, Queries
from logitry.contract.options import EngineOptions
from tests.backends.cases import beams, ints, random_request, samples, trie_of
from tests.backends.driver import Driver
from tests.backends.plain import Row
from tests.backends.subjects import STATES, table_subject, tied, tied_table, transformers_subject
from tests.backends.test_conformance import assert_drawn_from
from tests.checkpoints import load_oracle, oracle_beams

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
DEVICE = "cpu" if INTERPRETED else "cuda"
# The interpreter has no bfloat16 arithmetic.
PRECISIONS = [(torch.float32, 1e-4), (torch.float16, 1e-2) if INTERPRETED else (torch.bfloat16, 6e-2)]
each_precision = pytest.mark.parametrize(("dtype", "tolerance"), PRECISIONS)

if INTERPRETED:
    # Most of its time would go on patching the language again for each call within a kernel, and on preparing
    # overflow checks that only a debug build makes.
    interpreter.interpreter_builder.options = replace(interpreter.interpreter_builder.options, sanitize_overflow=False)
    _patch_once, _no_undoing = functools.cache(interpreter._patch_lang), Mock()
    interpreter._patch_lang = lambda function: _patch_once(function) and _no_undoing


@pytest.fixture(autouse=INTERPRETED)
def few_splits(monkeypatch):
    monkeypatch.setattr(fused.attention, "_MOST_SPLITS", 2)  # programs run one after another


def kernels(on):
    return patch("logitry.backends.torch.backend.runs_triton", return_value=on)


@functools.cache
def backend_for(size, with_kernels):
    with kernels(with_kernels):
        return TorchBackend(tied(size).setup, EngineOptions(dtype="float32", kv_cache_tokens=4000, threads=1), DEVICE)


def architecture(**fields):
    return replace(tied(37).setup.checkpoint.architecture, norm_epsilon=1e-5, **fields)


def noise(dtype, *size):
    return torch.randn(size, generator=torch.Generator().manual_seed(sum(size))).to(DEVICE, dtype)


@each_precision
@pytest.mark.parametrize(("norm", "mlp"), [("rms", "gated_silu"), ("layer", "gelu")])
def test_norms_and_activations(norm, mlp, dtype, tolerance):
    shape = architecture(width=72, inner_width=1100, norm=norm, mlp=mlp)
    stream, weight, bias = noise(dtype, 3, 72) + 1, noise(dtype, 72), noise(dtype, 72) / 2 if norm == "layer" else None
    for update in None, stream.flip(0):
        results = [each.add_and_norm(stream.clone(), update, weight, bias, shape) for each in (fused, portable)]
        assert_close(*results, rtol=tolerance, atol=tolerance)
    wide = noise(dtype, 3, 1100 if mlp == "gelu" else 2200)
    assert_close(fused.activate(wide, shape), portable.activate(wide, shape), rtol=tolerance, atol=tolerance)


@each_precision
@pytest.mark.parametrize(("normed", "rotated"), [(False, False), (False, True), (True, True)])
def test_rotation_and_storing(normed, rotated, dtype, tolerance):
    shape = architecture(heads=4, kv_heads=2, head_width=20)
    inputs = Inputs(*torch.tensor([[0, 0, 0], [4, 0, 8], [2, 5, 1]], device=DEVICE))
    qk_norm, rotations = noise(dtype, 6, 20) if normed else None, noise(torch.float32, 9, 2, 10) if rotated else None
    results = []
    for each in fused, portable:
        cache = noise(dtype, 2, 6, 2, 20)
        results.append((each.rotate_and_store(noise(dtype, 3, 160), qk_norm, rotations, inputs, cache, shape), cache))
    assert_close(*results, rtol=tolerance, atol=tolerance)


@each_precision
@pytest.mark.parametrize(("computed", "window"), [(299, 0), (299, 90), (270, 0), (270, 3)])
def test_attention(computed, window, dtype, tolerance):
    """A search of 12 beams, which is more than one tile, beside a sample that decodes or has a span."""
    shape, memory = architecture(heads=12, kv_heads=2, head_width=24), Memory(torch.device(DEVICE))
    (search,), (sample,) = beams([0] * 150, 12), samples([0] * 300)
    search.generated, search.rows = 70, [Row([0] * 70, list(range(beam, 900, 13))[:69]) for beam in range(12)]
    search.prompt.computed, sample.prompt.computed = 150, computed
    layout = Driver(Mock(num_slots=1000), None).window([search, sample], steps=1)[0]
    batch = Batch(layout, memory, Arena(memory, np.ones(37, bool)), mask_words=4)
    queries = Queries(batch, memory, layout)
    positions = queries.inputs(batch, spare_slot=0).positions
    arguments = noise(dtype, len(positions), 12, 24), noise(dtype, 2, 1000, 2, 24), window
    results = [each.Attention(batch, queries, memory, shape).at(positions)(*arguments) for each in (fused, portable)]
    assert_close(*results, rtol=tolerance, atol=tolerance)


def run_both(size, requests, steps, windows=1, seed=0):
    """Each is checked against the plain rules, and then against the other."""
    outputs = []
    for with_kernels in True, False:
        driver = Driver(backend_for(size, with_kernels), tied(size), seed)
        groups = requests(driver.rng)
        for _ in range(windows):
            driver.run(groups, steps)
        # The two cut by top_p in different ways, which use the random numbers differently.
        outputs.append([group.output for group in groups if group.controls.top_p == 1])
    assert outputs[0] == outputs[1]


@pytest.mark.parametrize("seed", range(6 if INTERPRETED else 200))
def test_random_combinations_of_controls(seed):
    def requests(rng):
        return [group for _ in range(3) for group in random_request(rng, tied(331), chance=0.45)]

    run_both(331, requests, steps=2, windows=2, seed=seed)


def test_controls_longer_than_one_turn_of_their_loops():
    def requests(rng):
        size, prompt = 4500, rng.integers(30, size=300).tolist()
        words = BadWords(ints(rng.permutation(size)[:2000]), ints(range(2001)))
        bias = Bias(ints(range(size)), rng.normal(0, 2, size).astype(np.float32))
        groups = [
            *samples(prompt, repetition_penalty=0.3, no_repeat_ngram_size=2),
            *samples([1], bad_words=words, bias=bias),
            *samples([2], 2, temperature=3.0),
            *samples([2], 2, temperature=3.0, top_k=2000),
            *beams([3], 2, trie=trie_of([token, 5] for token in range(0, size, 9))),
            *beams([3], 5, end_ids=ints(range(60))),
        ]
        groups[0].prompt.computed = 299  # this model reads no keys, and the interpreter is slow
        return groups

    backend_for(4500, True)._decoder.cache.zero_()
    backend_for(4500, False)._decoder.cache.zero_()
    run_both(4500, requests, steps=2)


def test_a_wide_search_reorders_its_rows():
    run_both(37, lambda rng: beams([3], 18, repetition_penalty=1.5, no_repeat_ngram_size=2), steps=5)


def test_top_k_holds_for_blocks_that_have_none_of_the_best():
    bias = Bias(ints([5, 200]), np.array([100, 90], np.float32))  # so the best is far ahead within its own block
    run_both(331, lambda rng: samples([4], 6, temperature=50.0, top_k=1, bias=bias), steps=1)


def test_top_p_by_rejection_follows_the_distribution():
    groups = samples([4], 96 if INTERPRETED else 1000, temperature=2.5, top_p=0.4, min_p=0.01, seed=2**63 + 1)
    Driver(backend_for(37, True), tied(37)).run(groups, steps=1)
    assert_drawn_from([group.output[0] for group in groups], tied(37), groups[0])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_broken_logits_give_no_token_outside_the_vocabulary(poison):
    table = tied_table(37)
    table[:, ::3] = poison
    subject, groups = table_subject(table), samples([4], temperature=1.0, top_k=30, top_p=0.5) + beams([4], 2)
    with kernels(True):
        backend = TorchBackend(subject.setup, EngineOptions(dtype="float32", kv_cache_tokens=STATES), DEVICE)
    Driver(backend, subject, check=False).run(groups, steps=2)
    assert all(-1 <= token < 37 for group in groups for token in group.output)


def test_a_model_generates_what_transformers_does(tmp_path):
    transformers_subject("qwen2", tmp_path)
    prompt, options = [5, 60, 17, 23, 41], {"dtype": "float32", "num_scheduler_steps": 3, "kv_cache_tokens": 100}
    with kernels(True), LLM(tmp_path, backend="torch", device=DEVICE, threads=1, **options) as llm:
        params = [SamplingParams(max_tokens=5, temperature=0), SamplingParams(max_tokens=5, n=3, beam_width=3)]
        greedy, search = llm.generate([prompt, prompt], params)
    oracle = load_oracle(tmp_path)
    expected = oracle.generate(torch.tensor([prompt]), do_sample=False, max_new_tokens=5)[0, len(prompt) :]
    assert list(greedy.outputs[0].token_ids) == expected.tolist()
    found = [(list(output.token_ids), pytest.approx(output.score, abs=1e-4)) for output in search.outputs]
    assert found == oracle_beams(oracle, prompt, 3, max_new_tokens=5)
