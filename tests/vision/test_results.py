"""Prompts with images against transformers."""

import numpy as np
import pytest

from logitry import SamplingParams
from tests.checkpoints import EOS, load_oracle
from tests.engines import load
from tests.vision.cases import PLACEHOLDER, crop, oracle_inputs, oracle_logprobs, prompt, text

BANNED = {"logit_bias": {PLACEHOLDER: -100}}  # transformers would look for another image
SCORED = SamplingParams(temperature=0, max_tokens=4, ignore_eos=True, logprobs=5, prompt_logprobs=5, **BANNED)


def two_images(name):
    return prompt(text(5), crop(name, 1), text(21, 1), crop(name, 2), text(3, 2))


def errors(name, oracle, llm):
    given = two_images(name)
    [result] = llm.generate(given, SCORED)
    exact = oracle_logprobs(name, oracle, given, result.outputs[0].token_ids[:-1])
    reported = zip(result.prompt_logprobs[1:] + result.outputs[0].logprobs, exact, strict=True)
    return np.abs([entry.logprob - row[token] for entries, row in reported for token, entry in entries.items()])


@pytest.mark.parametrize("backend", ["native", "torch"])
@pytest.mark.parametrize("chunk", [11, 512])
def test_float32_equals_transformers(name, model, oracle, backend, chunk):
    with load(model, backend=backend, max_num_batched_tokens=chunk) as llm:
        assert errors(name, oracle, llm).max() < 3e-4


def test_fewer_bits_stay_near_the_error_of_transformers_in_bfloat16(name, model, oracle):
    exact, theirs = (oracle_logprobs(name, it, two_images(name)) for it in (oracle, load_oracle(model, "bfloat16")))
    settings = [({"backend": "native"}, 2), ({"backend": "torch"}, 2), ({"quantization": "int8"}, 6)]
    for options, most_times in settings:
        with load(model, dtype="bfloat16", **options) as llm:
            assert errors(name, oracle, llm).mean() < most_times * np.abs(exact - theirs).mean(), options


def test_beams_equal_transformers(name, oracle, alone):
    given, search = two_images(name), {"num_beams": 3, "num_return_sequences": 3, "do_sample": False}
    found = oracle.generate(**oracle_inputs(name, given), max_new_tokens=6, min_new_tokens=6, **search)
    [result] = alone.generate(given, SamplingParams(beam_width=3, n=3, max_tokens=6, min_tokens=6))
    assert [output.token_ids for output in result.outputs] == found[:, len(given.tokens) :].tolist()


def test_guidance_sets_one_image_against_another(name, oracle, alone):
    given, negative = (prompt(text(4), crop(name, seed), text(3)) for seed in (1, 2))
    params = SamplingParams(temperature=0, max_tokens=1, guidance_scale=30, negative_prompt=negative)
    ours, theirs = (oracle_logprobs(name, oracle, it)[-1] for it in (given, negative))
    assert alone.generate(given, params)[0].outputs[0].token_ids == [np.argmax(theirs + 30 * (ours - theirs))]


def test_candidates_are_ranked_as_transformers_scores_them(name, oracle, alone):
    given, candidates = two_images(name), [" the end", " and", " the sea"]
    for ranked in alone.rank([given], candidates)[0]:
        tokens = alone.tokenize(ranked.text)
        exact = oracle_logprobs(name, oracle, given, tokens)[len(given.tokens) - 1 :]
        end = exact[-1, [EOS, *alone.tokenize("\n")]].max()
        assert ranked.logprob == pytest.approx(exact[range(len(tokens)), tokens].sum() + end, abs=1e-3)
