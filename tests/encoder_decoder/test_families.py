"""Each encoder-decoder family against transformers."""

import numpy as np
import pytest
import torch
from transformers.models.t5.modeling_t5 import T5Attention

from logitry import LLM, SamplingParams
from logitry.models import families
from logitry.models.config import Config
from tests.encoder_decoder.tiny import ENCODER_DECODERS, oracle, oracle_logprobs, random_source, saved, tiny_model
from tests.tiers import slow

SOURCES = [random_source(length) for length in (1, 7, 131, 30, 280)]
OPENING = random_source(21, seed=1)[:-1]
WORDS = range(3, 300)  # after a padding token, M2M100's positions in transformers depend on whether its cache is on
SAMPLED = SamplingParams(seed=1, max_tokens=8, logprobs=20, decoder_prompt=OPENING, allowed_token_ids=WORDS)


@pytest.fixture(scope="module", params=ENCODER_DECODERS)
def folder(request, tmp_path_factory):
    return saved(tiny_model(request.param), tmp_path_factory.mktemp("family"))


def load(folder, **options):
    return LLM(folder, **{"device": "cpu", "kv_cache_tokens": 1024, "threads": 1} | options)


def errors(folder, *models, **options):
    """Of the likeliest tokens' log-probabilities, against the first model's: ours, and then the others'."""
    with load(folder, **options) as llm:
        outputs = [result.outputs[0] for result in llm.generate(SOURCES, SAMPLED)]
    rows = []
    for source, output in zip(SOURCES, outputs, strict=True):
        theirs = [oracle_logprobs(model, source, OPENING + output.token_ids)[len(OPENING) :] for model in models]
        for place, entries in enumerate(output.logprobs):
            rows += [[entry.logprob, *(each[place, token] for each in theirs)] for token, entry in entries.items()]
    ours, exact, *others = np.array(rows).T
    return np.abs(np.array([ours, *others]) - exact)


@pytest.mark.parametrize("backend", ["native", "torch"])
def test_float32_equals_transformers(folder, backend):
    assert errors(folder, oracle(folder), backend=backend, dtype="float32", max_num_batched_tokens=200).max() < 2e-4


@pytest.mark.slow
def test_fewer_bits_stay_near_the_error_of_transformers_in_bfloat16(folder):
    models = oracle(folder), oracle(folder, "bfloat16")
    for options, most_times in ({"backend": "native"}, 2), ({"backend": "torch"}, 2), ({"quantization": "int8"}, 6):
        ours, theirs = errors(folder, *models, dtype="bfloat16", **options).mean(axis=1)
        assert ours <= most_times * theirs, options


@pytest.mark.parametrize("options", [{"backend": "native"}, {"backend": "torch"}, {"quantization": "int8"}])
def test_t5_may_have_activations_beyond_float16(tmp_path, options):
    model, peaks = tiny_model("t5"), []
    for name, module in model.named_modules():
        if name.endswith(".wi"):
            module.weight.data *= 1e5
            module.register_forward_hook(lambda _, inputs, output: peaks.append(output.max().item()))
    [ours] = errors(saved(model, tmp_path), model, dtype="bfloat16", **options)
    assert max(peaks) > float(np.finfo(np.float16).max)
    assert ours.mean() < 0.01


@pytest.mark.parametrize("quantization", [None, slow("int8")])
def test_same_bits_in_any_company_and_after_preemption(folder, quantization):
    searches = [{"beam_width": 3, "n": 3}, {"seed": 1, "n": 2}, {"temperature": 0, "decoder_prompt": OPENING}]
    params = [SamplingParams(max_tokens=20, ignore_eos=True, logprobs=1, **each) for each in searches * 5]
    sources = SOURCES * 3
    with load(folder, quantization=quantization, enable_prefix_caching=False, num_scheduler_steps=1) as llm:
        alone = [llm.generate(source, each)[0].outputs for source, each in zip(sources, params, strict=True)]
    with load(folder, quantization=quantization, kv_cache_tokens=350, max_num_batched_tokens=9, threads=3) as llm:
        assert [result.outputs for result in llm.generate(sources, params)] == alone
        assert llm.stats()["preemptions_total"] and not llm.stats()["kv_tokens_used"]


@pytest.mark.parametrize(("count", "reach"), [(32, 128), (8, 20), (64, 256), (32, 64), (16, 1024), (30, 81), (6, 9)])
def test_t5_has_transformers_buckets(count, reach):
    family, settings = ENCODER_DECODERS["t5"]
    changes = {"model_type": family, "relative_attention_num_buckets": count, "relative_attention_max_distance": reach}
    model, distances = families.describe(Config(settings | changes)), torch.arange(-2 * reach, 2 * reach)
    for stack in model.stacks:
        expected = T5Attention._relative_position_bucket(distances, stack is not model.decoder, count, reach)
        buckets = np.array(stack.attentions[0].relative_bias.buckets)
        assert buckets[distances.clamp(-reach, reach) + reach].tolist() == expected.tolist()
