"""Each family against transformers."""

import os
from typing import NamedTuple

import numpy as np
import pytest
import torch

from logitry import LLM, SamplingParams
from logitry.models import open_checkpoint
from logitry.models.families import FAMILIES
from logitry.models.spec import Experts, Indexer, find_all
from tests.checkpoints import GPT2, SMOLLM, load_oracle, save_tiny_model, transpose_experts
from tests.encoder_decoder.tiny import ENCODER_DECODERS
from tests.models.tiny import TINY, save_case
from tests.models.tiny_encoders import ENCODERS
from tests.tiers import slow

SMALL_AND_REAL = [slow(name) for name in (SMOLLM, GPT2)]
GREEDY = SamplingParams(temperature=0, max_tokens=8, ignore_eos=True, logprobs=20, prompt_logprobs=20)
STORY = (
    "The lighthouse stood on a rock three miles from the shore. Every evening its keeper climbed the 112 steps, "
    "trimmed the wick and wrote the weather in a book that nobody read. One night in March, a boat"
)


class Case(NamedTuple):
    model: str
    prompt: list
    tokens: list  # the prompt and 8 greedy ones
    exact: np.ndarray  # the oracle's log-probabilities along them
    backends: tuple


@pytest.fixture(scope="module", params=os.environ.get("REAL_MODELS", "").split() or [*TINY, *SMALL_AND_REAL])
def case(request, tmp_path_factory):
    if request.param in TINY:
        model, backends = save_case(request.param, tmp_path_factory.mktemp("family")), ("native", "torch")
        prompt = np.random.default_rng(0).integers(0, 333, 70).tolist()
    else:
        model, prompt, backends = request.param, STORY, ("native",)
    with load(model, dtype="float32") as llm:
        [result] = llm.generate(prompt, GREEDY)
    tokens = result.prompt_token_ids + result.outputs[0].token_ids
    return Case(model, result.prompt_token_ids, tokens, oracle_logprobs(model, tokens, "float32"), backends)


def load(model, **options):
    return LLM(model, **{"device": "cpu", "kv_cache_tokens": 1024, "threads": 1} | options)


def oracle_logprobs(model, tokens, dtype):
    with torch.no_grad():
        return load_oracle(model, dtype)(torch.tensor([tokens])).logits[0, :-1].float().log_softmax(-1).numpy()


def errors(case, **options):
    """Of the 20 likeliest tokens at each position, and their places."""
    with load(case.model, **options) as llm:
        [result] = llm.generate(case.tokens, SamplingParams(max_tokens=0, prompt_logprobs=20))
    scored = [(place, *item) for place, entries in enumerate(result.prompt_logprobs[1:]) for item in entries.items()]
    places, tokens, entries = zip(*scored, strict=True)
    return np.abs([entry.logprob for entry in entries] - case.exact[places, tokens]), (places, tokens)


def test_every_family_has_a_case():
    cases = [*TINY.values(), *ENCODER_DECODERS.values()]
    assert {config.get("wrapper", family) for family, config in cases} | {*ENCODERS, "whisper"} == set(FAMILIES)


def test_float32_equals_transformers(case):
    assert case.tokens[-8:] == case.exact[-8:].argmax(axis=1).tolist()
    for backend in case.backends:
        with load(case.model, backend=backend, dtype="float32", max_num_batched_tokens=50) as llm:
            [result] = llm.generate(case.prompt, GREEDY)
        assert result.prompt_logprobs[0] is None
        reported = result.prompt_logprobs[1:] + result.outputs[0].logprobs
        for token, entries, row in zip(case.tokens[1:], reported, case.exact, strict=True):
            ours = [entry.logprob for entry in entries.values()]
            np.testing.assert_allclose(ours, row[list(entries)], atol=3e-4, err_msg=backend)
            np.testing.assert_allclose(sorted(ours)[-20:], np.sort(row)[-20:], atol=3e-4, err_msg=backend)
            assert (row > row[token] + 1e-3).sum() < entries[token].rank <= (row > row[token] - 1e-3).sum()


@pytest.mark.slow
def test_fewer_bits_stay_near_the_error_of_transformers_in_bfloat16(case):
    """A mixture's error is its median, since in any engine a rounding now and then picks another expert. The same
    goes for an indexer and its blocks.
    """
    theirs = np.abs(oracle_logprobs(case.model, case.tokens, "bfloat16") - case.exact)
    typical = np.median if any(find_all(Experts | Indexer, open_checkpoint(case.model).model)) else np.mean
    settings = [({"backend": backend, "dtype": "bfloat16"}, 2) for backend in case.backends]
    for options, most_times in [*settings, ({"quantization": "int8"}, 6)]:
        ours, places = errors(case, **options)
        assert typical(ours) <= most_times * typical(theirs[places]), options


@pytest.mark.parametrize("name", [name for name in TINY if name.startswith(("gemma", "olmo", "qwen3_moe", "gpt_oss"))])
@pytest.mark.parametrize("quantization", [None, "int8"])
def test_experts_caps_sinks_and_shared_kv_have_the_same_bits_in_any_batch(tmp_path, name, quantization):
    model, rng = save_case(name, tmp_path), np.random.default_rng(1)
    prompts = [rng.integers(0, 333, length).tolist() for length in (1, 30, 200, 400)]
    params = SamplingParams(max_tokens=6, ignore_eos=True, beam_width=3, n=3, logprobs=1)
    with load(model, quantization=quantization, max_num_batched_tokens=7, enable_prefix_caching=False) as llm:
        alone = [llm.generate(prompt, params)[0].outputs for prompt in prompts]
    with load(model, quantization=quantization, max_num_batched_tokens=700, threads=3) as llm:
        assert [result.outputs for result in llm.generate(prompts, params)] == alone


@pytest.mark.parametrize("backend", ["native", "torch"])
def test_experts_may_be_stacked_either_way_round(tmp_path, backend):
    def outputs():
        with load(tmp_path, backend=backend) as llm:
            return llm.generate([5, 6, 7, 8], GREEDY)[0].outputs

    save_case("qwen3_vl_moe", tmp_path)
    expected = outputs()
    transpose_experts(tmp_path)
    assert outputs() == expected


def test_ids_that_the_tokenizer_lacks_are_never_generated(tmp_path):
    with LLM(save_tiny_model(tmp_path, vocab_size=49200), device="cpu", kv_cache_tokens=1024) as llm:
        bias = dict.fromkeys(range(49152, 49200), 100)
        for fields in ({"temperature": 0}, {"seed": 0}, {"beam_width": 3}):
            [result] = llm.generate("Hi", SamplingParams(max_tokens=4, logit_bias=bias, **fields))
            assert max(result.outputs[0].token_ids) < 49152
