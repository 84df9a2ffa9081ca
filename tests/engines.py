"""Engines as most tests want them, and the readings that several take from one."""

import pytest

from logitry import LLM, SamplingParams
from logitry.api.feed import Feed

# In float32, to be compared with transformers, and light enough to be made afresh for each test.
SMALL = {"device": "cpu", "dtype": "float32", "threads": 1, "kv_cache_tokens": 4096}
# With none of the shortcuts that must leave an answer as it is.
PLAIN_LOOP = {
    "num_scheduler_steps": 1,
    "overlap": False,
    "enable_prefix_caching": False,
    "speculation": "off",
    "threads": 1,
}


def load(model, kind=LLM, **options):
    return kind(model, **SMALL | options)


def token_scores(llm, tokens):
    """The log-probability of each token after the first."""
    [result] = llm.generate(tokens, SamplingParams(max_tokens=0, prompt_logprobs=0))
    return [entry[token].logprob for token, entry in zip(tokens[1:], result.prompt_logprobs[1:], strict=True)]


def run(engine, requests):
    """The results of requests that have been admitted, in their order."""
    with Feed(engine, requests) as feed:
        results = {update.request: update.result for updates in feed for update in updates}
    return [results[request] for request in requests]


def assert_same_beams(outputs, expected, context=None):
    """`expected` is as `oracle_beams` gives it."""
    assert [output.token_ids for output in outputs] == [tokens for tokens, _ in expected], context
    assert [output.score for output in outputs] == pytest.approx([score for _, score in expected], abs=1e-4), context
