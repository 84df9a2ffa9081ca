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
from logitry.backends.capacity import Capacity
from logitry.backends.torch.backend import TorchBackend
from logitry.backends.torch.check.__main__ import main as check
from logitry.backends.torch.check.verdict import Mode
from logitry.backends.torch.memory import Memory
from logitry.backends.torch.model import fused, portable
from logitry.backends.torch.model.operands import (
    DeviceMatrix,
    DeviceNorm,
    HeadLayout,
    HeadNorms,
    KvStore,
    Rotation,
    Scoring,
)
from logitry.backends.torch.model.queries import Queries
from logitry.backends.torch.selection.portable.selector import PortableSelector
from logitry.backends.torch.table import DeviceTable
from logitry.contract.controls import Bias, Sequences
from logitry.contract.options import EngineOptions
from logitry.models.spec import DECODER, Activation
from tests.backends.cases import beams, ints, random_request, samples, steered_request, trie_of
from tests.backends.driver import Driver
from tests.backends.plain import Row
from tests.backends.subjects import STATES, table_subject, tied, tied_table, transformers_subject
from tests.backends.test_conformance import assert_drawn_from
from tests.backends.torch_backend.test_kernels import launched_kernels
from tests.checkpoints import load_oracle, oracle_beams
from tests.engines import load
from tests.models.tiny import save_case
from tests.vision import cases as vision
from tests.vision.test_results import errors as errors_with_images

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
    return patch("logitry.backends.torch.backend.checked_mode", return_value=Mode.GRAPHS if on else Mode.PORTABLE)


@functools.cache
def backend_for(size, with_kernels):
    with kernels(with_kernels):
        return TorchBackend(tied(size).setup, EngineOptions(dtype="float32", kv_cache_tokens=4000, threads=1), DEVICE)


def noise(dtype, *size):
    return torch.randn(size, generator=torch.Generator().manual_seed(sum(size))).to(DEVICE, dtype)


@each_precision
@pytest.mark.parametrize("centred", [False, True])
def test_norms(centred, dtype, tolerance):
    stream, factors = noise(dtype, 3, 72) + 1, noise(torch.float32, 72)
    norm = DeviceNorm(factors, factors / 2 if centred else None, 1e-5, centred)
    for update in None, stream.flip(0):
        results = [each.add_and_norm(stream, update, norm) for each in (fused, portable)]
        assert_close(*results, rtol=tolerance, atol=tolerance)


@each_precision
@pytest.mark.parametrize("gated", [False, True])
@pytest.mark.parametrize("activation", [Activation("silu"), Activation("gelu"), Activation("silu", 1.7, 0.8, 1)])
def test_activations(activation, gated, dtype, tolerance):
    results = [each.activate(noise(dtype, 3, 2200), activation, gated) for each in (fused, portable)]
    assert_close(*results, rtol=tolerance, atol=tolerance)


@each_precision
@pytest.mark.parametrize(
    ("normed", "pairs", "grows", "kv_heads"), [(0, 0, False, 2), (0, 10, False, 2), (6, 3, True, 2), (8, 10, True, 0)]
)
def test_rotation_and_storing(normed, pairs, grows, kv_heads, dtype, tolerance):
    applies = torch.arange(8, device=DEVICE)[:, None] < normed
    norms = HeadNorms(applies, noise(torch.float32, 8, 20).where(applies, 1), 1e-5) if normed else None
    rotation = Rotation(*noise(torch.float32, 2, 3, pairs), noise(torch.float32, 3) if grows else None)
    slots, results = torch.tensor([2, 5, 1], device=DEVICE), []
    for each in fused, portable:
        cache = noise(dtype, 2, 6, 2, 20)
        arguments = norms, rotation if pairs else None, KvStore(*cache) if kv_heads else None, slots
        results.append((each.rotate_and_store(noise(dtype, 3, 8, 20), *arguments), cache))
    assert_close(*results, rtol=tolerance, atol=tolerance)


@each_precision
@pytest.mark.parametrize(
    ("computed", "sliding_window", "value_width", "softcap", "has_sinks"),
    [(299, 0, 24, 0, False), (299, 90, 40, 0, True), (270, 0, 24, 1.5, True), (270, 3, 8, 0, False)],
)
def test_attention(computed, sliding_window, value_width, softcap, has_sinks, dtype, tolerance):
    """A search of 12 beams, which is more than one tile, beside a sample that decodes or has a span."""
    layout, memory = HeadLayout(12, 2, 24, value_width, sliding_window), Memory(torch.device(DEVICE))
    (search,), (sample,) = beams([0] * 150, 12), samples([0] * 300)
    search.generated, search.rows = 70, [Row([0] * 70, list(range(beam, 900, 13))[:69]) for beam in range(12)]
    search.prompt.computed, sample.prompt.computed = 150, computed
    window = Driver(Mock(capacity=Capacity(1000)), None).window([search, sample], steps=1)[0]
    batch = DeviceTable(memory, np.ones(37, bool)).apply(window, 0)
    queries = Queries(batch, memory, window)
    positions = queries.inputs(batch, spare_slot=0).positions
    store = KvStore(noise(dtype, 1000, 2, 24), noise(dtype, 1000, 2, value_width).flip(0))
    scoring = Scoring(0.3, softcap, noise(torch.float32, 12) + 4 if has_sinks else None)
    arguments = noise(dtype, len(positions), 12, 24), store, scoring
    slot_map = torch.arange(1000, device=DEVICE).flip(0) if sliding_window else None
    plans = [each.Attention(batch, queries, memory, layout) for each in (fused, portable)]
    results = [plan.at(positions, slot_map)(*arguments) for plan in plans]
    assert_close(*results, rtol=tolerance, atol=tolerance)


@each_precision
@pytest.mark.parametrize("plain", [False, True])
def test_grouped_products_read_only_the_chosen_experts(plain, dtype, tolerance):
    """The groups have less than a tile of rows, none, and more than a tile. The last two rows choose no expert."""
    experts = torch.tensor([0] * 3 + [2] * 40 + [5] + [6] * 2, device=DEVICE)
    weights, x = noise(dtype, 6, 70, 100) / 10, noise(dtype, len(experts), 100)
    weights[[1, 3, 4]] = torch.nan
    matrices = DeviceMatrix(
        weights, *([None] * 2 if plain else [noise(dtype, 6, 70), noise(torch.float32, 6, 70).flip(0)])
    )
    expected = [matrices.of_expert(expert)(row) for expert, row in zip(experts[:-2].tolist(), x, strict=False)]
    expected = torch.cat([torch.stack(expected), x.new_zeros(2, 70)])
    for each in fused, portable:
        assert_close(each.Groups(experts, 6).matmul(x, matrices), expected, rtol=tolerance, atol=tolerance)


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
    return outputs[0]


@pytest.mark.parametrize("seed", range(6 if INTERPRETED else 200))
def test_random_combinations_of_controls(seed):
    def requests(rng):
        return [group for _ in range(3) for group in random_request(rng, tied(331), chance=0.45)]

    run_both(331, requests, steps=2, windows=2, seed=seed)


@pytest.mark.parametrize("seed", range(2 if INTERPRETED else 100))
def test_controls_with_no_kernel_beside_those_with_one(seed):
    def requests(rng):
        makers = steered_request, random_request, steered_request, random_request
        return [group for make in makers for group in make(rng, tied(37))]

    run_both(37, requests, steps=2, windows=2, seed=seed)


def test_a_cut_without_a_kernel_leaves_the_other_rows_their_kernels_and_their_graph():
    def requests(rng):
        suppressed = Sequences.of([[0], [2]], [-np.inf] * 2)
        groups = [*samples([1], sequence_bias=suppressed), *beams([2], 2, top_n_sigma=1.0), *beams([3], 2)]
        return [*groups, replace(*samples([4]), is_processed=True)]

    with kernels(True):
        backend = TorchBackend(tied(37).setup, EngineOptions(dtype="float32", kv_cache_tokens=99, threads=1), DEVICE)
    runner, replays = type(backend._runner), Mock()
    capture = runner._capture

    def counted(self, work):
        replay = capture(self, work)
        return lambda: (replays(), replay())

    with (
        patch.object(runner, "_capture", counted),
        patch.object(PortableSelector, "select", autospec=True, side_effect=PortableSelector.select) as portable_select,
    ):
        Driver(backend, tied(37)).run(requests(None), steps=3)
    assert [len(call.args[2]) for call in portable_select.call_args_list] == [3, 3, 3]  # of six rows of logits
    assert replays.call_count == 4  # the decoder and the selection, in each step after the first


def test_a_sequence_bias_of_minus_infinity_is_a_ban():
    def requests(rng):
        listed = [[token] for token in range(37) if token != 5] + [[5, 5], [9, 4, 5]]
        bias = Sequences.of(listed, [-np.inf] * 37 + [2])
        return [*samples([9, 4], sequence_bias=bias, repetition_penalty=1.3), *beams([9, 4], 2, sequence_bias=bias)]

    assert run_both(37, requests, steps=2) == [[5, -1], [5, -1]]


def test_controls_longer_than_one_turn_of_their_loops():
    def requests(rng):
        size, prompt = 4500, rng.integers(30, size=300).tolist()
        words = Sequences.of(rng.permutation(size)[:2000, None].tolist())
        bias = Bias(ints(range(size)), rng.normal(0, 2, size).astype(np.float32))
        groups = [
            *samples(prompt, repetition_penalty=0.3, no_repeat_ngram_size=2),
            *samples([1], bad_words=words, bias=bias),
            *samples([1], sequence_bias=replace(words, values=bias.values[:2000])),
            *samples([2], 2, temperature=3.0),
            *samples([2], 2, temperature=3.0, top_k=2000),
            *beams([3], 2, trie=trie_of([token, 5] for token in range(0, size, 9))),
            *beams([3], 5, end_ids=ints(range(60))),
        ]
        groups[0].prompt.computed = 299  # this model reads no keys, and the interpreter is slow
        return groups

    for with_kernels in True, False:
        for part in backend_for(4500, with_kernels)._caches[DECODER].stores[0]:
            part.zero_()
    run_both(4500, requests, steps=2)


def test_a_wide_search_reorders_its_rows():
    run_both(37, lambda rng: beams([3], 18, repetition_penalty=1.5, no_repeat_ngram_size=2), steps=5)


def test_top_k_holds_for_bands_that_have_none_of_the_best():
    bias = Bias(ints([5, 200]), np.array([100, 90], np.float32))  # so the best is far ahead within its own band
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


def test_the_check_at_load_passes_and_launches_every_kernel(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    kind, launched = type(fused.layers._activate), set()
    run = kind.run
    monkeypatch.setattr(kind, "run", lambda self, *a, **k: (launched.add(self.fn.__name__), run(self, *a, **k))[1])
    assert check([DEVICE, "float32" if INTERPRETED else "bfloat16"]) == 0
    assert launched == launched_kernels()


@pytest.mark.parametrize("model_impl", ["logitry", "transformers"])
def test_a_model_generates_what_transformers_does(model_impl, tmp_path):
    transformers_subject("qwen2", tmp_path)
    prompt, options = [5, 60, 17, 23, 41], {"dtype": "float32", "num_scheduler_steps": 3, "kv_cache_tokens": 100}
    with (
        kernels(True),
        LLM(tmp_path, backend="torch", device=DEVICE, model_impl=model_impl, threads=1, **options) as llm,
    ):
        params = [SamplingParams(max_tokens=5, temperature=0), SamplingParams(max_tokens=5, n=3, beam_width=3)]
        greedy, search = llm.generate([prompt, prompt], params)
    oracle = load_oracle(tmp_path)
    expected = oracle.generate(torch.tensor([prompt]), do_sample=False, max_new_tokens=5)[0, len(prompt) :]
    assert list(greedy.outputs[0].token_ids) == expected.tolist()
    found = [(list(output.token_ids), pytest.approx(output.score, abs=1e-4)) for output in search.outputs]
    assert found == oracle_beams(oracle, prompt, 3, max_new_tokens=5)


@pytest.mark.parametrize("family", ["gemma4_text", "gpt_oss", "olmo3"])
def test_logits_through_the_kernels_are_those_of_transformers(family, tmp_path):
    subject = transformers_subject(family, tmp_path)
    with kernels(True):
        backend = TorchBackend(subject.setup, EngineOptions(dtype="float32", kv_cache_tokens=100, threads=1), DEVICE)
    groups = samples(list(range(5, 13)), normalise=True, prompt_logprobs=1)
    groups[0].prompt.scored = True
    Driver(backend, subject).run(groups, steps=3)
    assert groups[0].generated == 3


@pytest.mark.parametrize("name", ["qwen3_5", "lfm2, biases", "nemotron_h", "glm4_moe_lite"])
def test_a_hybrid_or_a_latent_model_searches_as_transformers_does(name, tmp_path):
    """The prompt is cut by a snapshot, so one span reads what another has written in the same step."""
    model, prompt = save_case(name, tmp_path), list(range(5, 31))
    options = {"dtype": "float32", "kv_cache_tokens": 100, "recurrent_states": 8, "threads": 1}
    with kernels(True), LLM(model, backend="torch", device=DEVICE, **options) as llm:
        plain = SamplingParams(max_tokens=4, n=3, beam_width=3)
        # This DRY never applies, but takes its search to the portable selector.
        searches = llm.generate([prompt] * 2, [plain, replace(plain, dry_multiplier=1.0, dry_allowed_length=20)])
    expected = oracle_beams(load_oracle(model), prompt, 3, max_new_tokens=4, use_cache=False)
    for search in searches:
        assert [(list(each.token_ids), pytest.approx(each.score, abs=1e-4)) for each in search.outputs] == expected


@pytest.mark.skipif(INTERPRETED, reason="too slow there, where the check at load runs Qwen4")
def test_qwen4_searches_as_transformers_does_while_its_context_outgrows_a_graph(tmp_path):
    """From the 15th position on, its indexer drops blocks."""
    model, prompt = save_case("qwen4_exp", tmp_path), list(range(5, 17))
    options = {"dtype": "float32", "kv_cache_tokens": 100, "recurrent_states": 8, "num_scheduler_steps": 2}
    with kernels(True), LLM(model, backend="torch", device=DEVICE, threads=1, **options) as llm:
        [search] = llm.generate(prompt, SamplingParams(max_tokens=9, min_tokens=9, n=2, beam_width=2))
    expected = oracle_beams(load_oracle(model), prompt, 2, max_new_tokens=9, min_new_tokens=9, use_cache=False)
    assert [(list(each.token_ids), pytest.approx(each.score, abs=1e-4)) for each in search.outputs] == expected


def test_an_images_tokens_see_each_other(tmp_path):
    model = vision.save_case("gemma3", tmp_path)
    with kernels(True), load(model, backend="torch", device=DEVICE, max_num_seqs=1) as llm:
        assert errors_with_images("gemma3", load_oracle(model), llm).max() < 3e-4
