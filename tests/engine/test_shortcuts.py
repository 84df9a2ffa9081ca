"""Forced tokens are proposed, and the head skips illegal tokens unless log-probabilities are asked for."""

from unittest.mock import patch

import pytest

from logitry import LLM, SamplingParams
from tests.engine.speculation.liar import OpenThrottle

PHRASE = " the quick brown fox jumps over the lazy dog"
SCHEMA = {"type": "object", "properties": {PHRASE: {"type": "boolean"}}, "required": [PHRASE]}
CONSTRAINTS = [
    {"guided_regex": f"[a-z]{{2}}{PHRASE}[0-9]{PHRASE}"},
    {"guided_json": SCHEMA | {"additionalProperties": False}},
    {"guided_choice": [f"a{PHRASE}", f"b{PHRASE}", f"b{PHRASE} and{PHRASE}"]},
]
ENDINGS = [{}, {"max_tokens": 9}, {"stop": ["lazy", "dog"]}, {"min_tokens": 30, "logit_bias": {260: -100}}]


def answers(llm, params, **more):
    before = llm.stats()["steps_total"]
    results = llm.generate(["x"] * len(params), [SamplingParams(**fields, **more) for fields in params])
    found = [(o.token_ids, o.text, o.finish_reason, o.stop_reason, o.item_index) for r in results for o in r.outputs]
    return found, llm.stats()["steps_total"] - before


@pytest.mark.parametrize("constraint", CONSTRAINTS, ids=["regex", "json", "choice"])
@pytest.mark.parametrize("options", [{}, {"kv_cache_tokens": 100, "max_num_batched_tokens": 5}], ids=["roomy", "tight"])
def test_the_same_tokens_in_fewer_steps(micro_model, constraint, options):
    params = [{"n": 2, "seed": 3, "max_tokens": 90} | constraint | ending for ending in ENDINGS]
    options = {"backend": "native", "threads": 1, **options}
    with (
        patch("logitry.api.speculation.Throttle", OpenThrottle),  # so that no timing decides
        LLM(micro_model, **options) as llm,
        LLM(micro_model, speculation="off", **options) as plain_llm,
    ):
        (quick, quick_steps), (plain, plain_steps) = answers(llm, params), answers(plain_llm, params, logprobs=0)
    assert quick == plain
    assert quick_steps < plain_steps - 10


def test_a_forced_token_that_is_an_end_token_or_banned_changes_nothing(micro_llm):
    [the] = micro_llm.tokenize(" the")
    for fields in ({"stop_token_ids": [the]}, {"bad_words": ["the"]}, {"no_repeat_ngram_size": 1}):
        params = [{"seed": 0, "max_tokens": 90} | constraint | fields for constraint in CONSTRAINTS]
        assert answers(micro_llm, params)[0] == answers(micro_llm, params, logprobs=0)[0]
