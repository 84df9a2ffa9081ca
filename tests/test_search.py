"""Beam search, n and best_of."""

import random

import pytest
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st

from logitry import LLM, SamplingParams
from tests.checkpoints import EOS, oracle_beams, oracle_total
from tests.engines import assert_same_beams
from tests.strategies import PROMPTS, SHAPING


def random_search(draw):
    """A prompt, and the same request in our words and in those of transformers."""
    prompt = draw.choices(range(17, 500), k=draw.randint(1, 20))
    width, max_tokens = draw.choice([2, 3, 4, 5, 8, 16]), draw.randint(1, 12)
    min_tokens, stop_ids = (
        draw.choice([0, draw.randint(0, max_tokens)]),
        draw.sample(range(17, 500), draw.randint(0, 3)),
    )
    bias = {token: draw.uniform(-5, 5) for token in draw.sample(range(17, 500), draw.choice([0, 30]))}
    bias |= {token: draw.uniform(0, 6) for token in [EOS, *stop_ids]}
    same = {
        "length_penalty": draw.choice([-1.0, 0.0, 0.6, 1.0, 2.0]),
        "early_stopping": draw.choice([False, True, "never"]),
        "repetition_penalty": draw.choice([1.0, 1.3]),
        "no_repeat_ngram_size": draw.choice([0, 0, 2]),
    }
    ours = {"max_tokens": max_tokens, "min_tokens": min_tokens, "stop_token_ids": stop_ids, "logit_bias": bias}
    theirs = {"max_new_tokens": max_tokens, "min_new_tokens": min_tokens, "eos_token_id": [EOS, *stop_ids]}
    theirs["sequence_bias"] = [[[token], value] for token, value in bias.items()]
    return prompt, SamplingParams(beam_width=width, n=width, **ours, **same), theirs | same


def test_beams_equal_transformers(micro_llm, micro_oracle):
    searches = [random_search(random.Random(seed)) for seed in range(240)]
    results = micro_llm.generate([prompt for prompt, _, _ in searches], [params for _, params, _ in searches])
    for (prompt, params, theirs), result in zip(searches, results, strict=True):
        assert_same_beams(result.outputs, oracle_beams(micro_oracle, prompt, params.beam_width, **theirs), params)
    assert {output.finish_reason for result in results for output in result.outputs} == {"stop", "length"}


def test_the_widest_search_equals_transformers(micro_llm, micro_oracle):
    [result] = micro_llm.generate([20, 30], SamplingParams(beam_width=1024, n=1024, max_tokens=3))
    expected = oracle_beams(micro_oracle, [20, 30], 1024, max_new_tokens=3)
    assert [output.score for output in result.outputs] == pytest.approx([score for _, score in expected], abs=1e-4)
    assert_same_beams(result.outputs[:20], expected[:20])  # further down, some scores are equal within rounding


@pytest.mark.parametrize("seed", range(4))
def test_stop_strings_bad_words_and_allowed_ids_equal_transformers(micro_llm, micro_oracle, micro_model, seed):
    prompt, allowed, stops, words = [50 + seed, 20], range(260, 290), ["he", "nt", "r a"], ["in", "er the"]
    ours = {"stop": stops, "bad_words": words, "allowed_token_ids": allowed, "length_penalty": 0.8}
    [result] = micro_llm.generate(prompt, SamplingParams(beam_width=5, n=5, max_tokens=8, **ours))
    theirs = {
        "tokenizer": transformers.AutoTokenizer.from_pretrained(micro_model),
        "stop_strings": stops,
        "bad_words_ids": [micro_llm.tokenize(space + word) for word in words for space in ("", " ")],
        "suppress_tokens": [token for token in range(500) if token not in allowed],
    }
    expected = oracle_beams(micro_oracle, prompt, 5, max_new_tokens=8, length_penalty=0.8, **theirs)
    assert_same_beams(result.outputs, expected)


def test_a_score_is_shaped_and_log_probabilities_are_raw(micro_llm, micro_oracle):
    shaping = {"logit_bias": {300: 6}, "frequency_penalty": 0.5, "presence_penalty": 0.25}
    [result] = micro_llm.generate([20], SamplingParams(beam_width=4, n=4, max_tokens=6, logprobs=2, **shaping))
    for output in result.outputs:
        tokens, total = output.token_ids, pytest.approx(output.cumulative_logprob, abs=1e-4)
        assert oracle_total(micro_oracle, [20], tokens) == total
        assert sum(entries[token].logprob for token, entries in zip(tokens, output.logprobs, strict=True)) == total
        repeats = [tokens[:place].count(token) for place, token in enumerate(tokens)]
        shaped = 6 * tokens.count(300) - 0.5 * sum(repeats) - 0.25 * sum(map(bool, repeats))
        assert output.score * len(tokens) - shaped == total


def test_beams_stream_what_they_agree_on_before_the_end(micro_llm):
    params = SamplingParams(beam_width=3, max_tokens=60, ignore_eos=True)
    assert sum(bool(delta.token_ids) for delta in micro_llm.stream("Hello", params)) > 2


@settings(max_examples=40)
@given(prompt=PROMPTS, shaping=SHAPING, penalty=st.sampled_from([0, 1, 2]), seed=st.integers(0, 9))
def test_best_of_returns_the_best_of_the_same_samples(micro_llm, prompt, shaping, penalty, seed):
    def run(**rows):
        fields = {"max_tokens": 10, "seed": seed, "stop": "e", "logprobs": 0, "length_penalty": penalty}
        return micro_llm.generate(prompt, SamplingParams(**fields, **shaping, **rows))[0].outputs

    samples = run(n=6)
    assert run() == samples[:1] and run(n=3, best_of=3) == samples[:3]
    scored = [(sample.cumulative_logprob / len(sample.token_ids) ** penalty, sample.token_ids) for sample in samples]
    best = sorted(scored, key=lambda pair: -pair[0])[:2]
    assert [(output.score, output.token_ids) for output in run(n=2, best_of=6)] == best


def test_greedy_samples_are_copies_and_drawn_ones_are_not(micro_llm):
    params = [SamplingParams(n=4, max_tokens=10, temperature=temperature, seed=0) for temperature in (0, 1)]
    results = micro_llm.generate(["Hello"] * 2, params)
    assert [len({tuple(output.token_ids) for output in result.outputs}) for result in results] == [1, 4]
    assert results[0].outputs[0].cumulative_logprob is None


@pytest.mark.parametrize("rows", [{"n": 8}, {"best_of": 8}, {"beam_width": 8}], ids=str)
def test_the_prompt_is_computed_and_stored_once(micro_model, rows):
    with LLM(micro_model, device="cpu", threads=1, enable_prefix_caching=False, kv_cache_tokens=4096) as llm:
        llm.generate([20] * 300, SamplingParams(max_tokens=10, ignore_eos=True, **rows))
        stats = llm.stats()
    assert stats["prompt_tokens_computed_total"] == 300 and stats["kv_tokens_peak"] <= 300 + 8 * 10


def test_dead_beams_give_their_slots_back(micro_model):
    with LLM(micro_model, device="cpu", threads=1, num_scheduler_steps=4, kv_cache_tokens=4096) as llm:
        llm.generate([20], SamplingParams(beam_width=8, max_tokens=300, ignore_eos=True))
        assert llm.stats()["kv_tokens_peak"] < 8 * 300 / 2
