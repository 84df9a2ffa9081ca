"""Whisper's model against transformers', from features to tokens."""

from functools import partial

import numpy as np
import pytest
import torch
from transformers import GenerationConfig, GenerationMixin

from logitry import SamplingParams
from logitry.api.runtime import Runtime
from logitry.contract.errors import InvalidRequest
from logitry.contract.features import FeaturePrompt, Features
from logitry.contract.options import EngineOptions
from logitry.engine.feature_request import Alignment
from tests.engines import run
from tests.models.tiny_whisper import EOS, START, random_features, save_whisper

ALIGNMENT_HEADS = [[0, 3], [1, 0], [1, 2]]
LAYOUTS = {
    "80 bands": {},
    "turbo": {"num_mel_bins": 128, "d_model": 128, "encoder_layers": 3, "tie_word_embeddings": False},
}


@pytest.fixture(scope="module", params=LAYOUTS)
def saved(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("whisper")
    return folder, save_whisper(folder, {"alignment_heads": ALIGNMENT_HEADS}, **LAYOUTS[request.param])


def load(folder, **options):
    return Runtime(folder, EngineOptions(**{"device": "cpu", "dtype": "float32", "threads": 1} | options))


@pytest.fixture(scope="module", params=["native", "torch"])
def pair(request, saved):
    runtime = load(saved[0], backend=request.param, max_num_batched_tokens=200)
    yield runtime, saved[1]
    runtime.close()


def prompts_for(model, count):
    features = (Features(random_features(model.config, seed)) for seed in range(count))
    return [FeaturePrompt(each, [START, *range(10, 10 + 9 * place)]) for place, each in enumerate(features)]


def oracle_inputs(prompt):
    features, tokens = torch.from_numpy(prompt.features.values.T[None]), torch.tensor([prompt.tokens])
    return {"input_features": features, "decoder_input_ids": tokens}


def scores(runtime, prompts):
    results = run(runtime.engine, runtime.admit(prompts, SamplingParams(max_tokens=0, prompt_logprobs=0)))
    return [[next(iter(entry.values())).logprob for entry in each.prompt_logprobs[1:]] for each in results]


@torch.no_grad()
def oracle_scores(model, prompt):
    logprobs = model(**oracle_inputs(prompt)).logits[0].log_softmax(-1).numpy()
    return logprobs[np.arange(len(prompt.tokens) - 1), prompt.tokens[1:]]


@pytest.mark.parametrize("width", [None, 3])
def test_tokens_equal_transformers(pair, width):
    runtime, model = pair
    prompts, params = prompts_for(model, 3), SamplingParams(temperature=0, max_tokens=8, beam_width=width)
    settings = GenerationConfig(max_new_tokens=8, num_beams=width or 1, eos_token_id=EOS, decoder_start_token_id=START)
    for prompt, result in zip(prompts, run(runtime.engine, runtime.admit(prompts, params)), strict=True):
        [expected] = GenerationMixin.generate(model, **oracle_inputs(prompt), generation_config=settings).tolist()
        assert result.prompt_token_ids + result.outputs[0].token_ids == expected


def test_scores_equal_transformers(pair):
    runtime, model = pair
    prompts = prompts_for(model, 6)[3:]
    for prompt, found in zip(prompts, scores(runtime, prompts), strict=True):
        assert found == pytest.approx(oracle_scores(model, prompt), abs=1e-4)


@pytest.mark.parametrize("options", [{"dtype": "bfloat16"}, {"dtype": "auto", "quantization": "int8"}])
def test_narrow_weights_are_close_and_have_the_same_bits_in_any_batch(saved, options):
    folder, model = saved
    runtime, prompts = load(folder, enable_prefix_caching=False, **options), prompts_for(model, 4)[1:]
    together = scores(runtime, prompts)
    assert together == [scores(runtime, [prompt])[0] for prompt in prompts]
    assert together[-1] == pytest.approx(oracle_scores(model, prompts[-1]), abs=0.1)
    runtime.close()


def test_alignment_equals_transformers_cross_attention(pair):
    runtime, model = pair
    prompts = prompts_for(model, 7)[4:]
    others = runtime.admit(prompts_for(model, 2), SamplingParams(max_tokens=20, beam_width=2, ignore_eos=True))
    requests = runtime.admit(prompts, SamplingParams(max_tokens=0, prompt_logprobs=0))
    for request in requests:
        request.alignment = Alignment()
    run(runtime.engine, others + requests)
    model.set_attn_implementation("eager")
    for prompt, request in zip(prompts, requests, strict=True):
        layers = model(**oracle_inputs(prompt), output_attentions=True).cross_attentions
        expected = np.stack([layers[layer][0, head, :-1, :100].detach() for layer, head in ALIGNMENT_HEADS])
        assert np.allclose(request.alignment.weights(100), expected / expected.sum(2, keepdims=True), atol=1e-5)


def test_equal_features_are_encoded_once(pair):
    runtime, model = pair

    def cached(seed, tokens):
        prompt = FeaturePrompt(Features(random_features(model.config, seed)), tokens)
        return run(runtime.engine, runtime.admit([prompt], SamplingParams(max_tokens=1)))[0].num_cached_tokens

    assert [cached(100, [START]), cached(100, [START, 9]), cached(101, [START])] == [0, 150, 0]


def test_other_inputs_are_refused(pair):
    runtime, model = pair
    values, admit = random_features(model.config), partial(runtime.admit, params=SamplingParams(max_tokens=1))
    with pytest.raises(InvalidRequest, match="transcribe"):
        admit([[START]])
    for wrong in (values.T, values * np.inf):
        with pytest.raises(InvalidRequest, match="finite numbers of the shape"):
            admit([FeaturePrompt(Features(wrong), [START])])
