"""Each family against transformers."""

import numpy as np
import pytest
import torch

from logitry import LLM, SamplingParams
from tests.checkpoints import GPT2, SMOLLM, load_oracle, save_tiny_model

ODD = {"hidden_size": 66, "intermediate_size": 131, "num_attention_heads": 6, "head_dim": 10, "vocab_size": 333}
LLAMA3 = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}
TINY = {
    "llama, biases, untied head": ("llama", {"attention_bias": True, "mlp_bias": True, "tie_word_embeddings": False}),
    "llama, rope scaling, shards": ("llama", {"rope_parameters": LLAMA3, "head_dim": 16, "max_shard_size": "30KB"}),
    "llama, odd sizes, float16": ("llama", {**ODD, "dtype": "float16"}),
    "mistral, sliding window": ("mistral", {"sliding_window": 7, "num_key_value_heads": 1, "dtype": "bfloat16"}),
    "qwen2, one layer slides": ("qwen2", {"use_sliding_window": True, "sliding_window": 20, "max_window_layers": 1}),
    "qwen3, wide heads": ("qwen3", {"head_dim": 128, "num_key_value_heads": 4}),
    "gpt2, odd sizes": ("gpt2", {"hidden_size": 45, "num_attention_heads": 3, "n_inner": 77}),
}
STORY = (
    "The lighthouse stood on a rock three miles from the shore. Every evening its keeper climbed the 112 steps, "
    "trimmed the wick and wrote the weather in a book that nobody read. One night in March, a boat"
)


@pytest.fixture(scope="module", params=[*TINY, SMOLLM, GPT2])
def case(request, tmp_path_factory):
    """A model, a sequence that ends with 8 greedy tokens, and the oracle's log-probabilities along it."""
    if request.param in TINY:
        family, config = TINY[request.param]
        model = save_tiny_model(tmp_path_factory.mktemp(family), family, **{"vocab_size": 500, **config})
        prompt = np.random.default_rng(0).integers(0, 333, 70).tolist()
    else:
        model, prompt = request.param, STORY
    with LLM(model, device="cpu", dtype="float32", kv_cache_tokens=1024) as llm:
        params = SamplingParams(temperature=0, max_tokens=8, ignore_eos=True, logprobs=20, prompt_logprobs=20)
        [result] = llm.generate(prompt, params)
    tokens = result.prompt_token_ids + result.outputs[0].token_ids
    return model, tokens, result, oracle_logprobs(model, tokens, "float32")


def oracle_logprobs(model, tokens, dtype):
    with torch.no_grad():
        return load_oracle(model, dtype)(torch.tensor([tokens])).logits[0, :-1].float().log_softmax(-1).numpy()


def test_float32_equals_transformers(case):
    _, tokens, result, expected = case
    assert tokens[-8:] == expected[-8:].argmax(axis=1).tolist()
    assert result.prompt_logprobs[0] is None
    reported = result.prompt_logprobs[1:] + result.outputs[0].logprobs
    for token, entries, row in zip(tokens[1:], reported, expected, strict=True):
        ours = [entry.logprob for entry in entries.values()]
        np.testing.assert_allclose(ours, row[list(entries)], atol=3e-4)
        np.testing.assert_allclose(sorted(ours)[-20:], np.sort(row)[-20:], atol=3e-4)
        assert (row > row[token] + 1e-3).sum() < entries[token].rank <= (row > row[token] - 1e-3).sum()


def test_bfloat16_is_within_twice_the_error_of_transformers(case):
    model, tokens, _, exact = case
    theirs = oracle_logprobs(model, tokens, "bfloat16")
    with LLM(model, device="cpu", dtype="bfloat16", kv_cache_tokens=1024) as llm:
        [result] = llm.generate(tokens, SamplingParams(max_tokens=0, prompt_logprobs=20))
    scored = [(place, *item) for place, entries in enumerate(result.prompt_logprobs[1:]) for item in entries.items()]
    our_error = np.mean([abs(entry.logprob - exact[place, token]) for place, token, entry in scored])
    their_error = np.mean([abs(theirs[place, token] - exact[place, token]) for place, token, _ in scored])
    assert our_error <= 2 * their_error


def test_ids_that_the_tokenizer_lacks_are_never_generated(tmp_path):
    with LLM(save_tiny_model(tmp_path, vocab_size=49200), device="cpu", kv_cache_tokens=1024) as llm:
        bias = dict.fromkeys(range(49152, 49200), 100)
        for fields in ({"temperature": 0}, {"seed": 0}, {"beam_width": 3}):
            [result] = llm.generate("Hi", SamplingParams(max_tokens=4, logit_bias=bias, **fields))
            assert max(result.outputs[0].token_ids) < 49152
