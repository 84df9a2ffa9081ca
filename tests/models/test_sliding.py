"""Sliding layers that forget, on both backends, against the same model with layers that keep every token."""

import random
from unittest.mock import patch

import pytest

from logitry import LLM, InvalidRequest, SamplingParams
from logitry.backends.capacity import SlidingCapacity
from logitry.cli import main
from logitry.models.spec import Store
from tests.checkpoints import save_tiny_model
from tests.engine.speculation.liar import OpenThrottle, lying_llm
from tests.models.tiny import FULL, SLIDING
from tests.tiers import slow

WINDOW, CHUNK = 24, 100
OPTIONS = {"device": "cpu", "dtype": "float32", "threads": 1, "kv_cache_tokens": 1400, "max_num_batched_tokens": CHUNK}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    config = {"sliding_window": WINDOW, "layer_types": [SLIDING, SLIDING, FULL], "num_hidden_layers": 3}
    path = tmp_path_factory.mktemp("sliding")
    return save_tiny_model(path, "gemma3_text", vocab_size=500, max_position_embeddings=2048, **config)


def text(length, seed=0):
    return random.Random(seed).choices(range(20, 500), k=length)


def params(max_tokens, **fields):
    return SamplingParams(**{"temperature": 0, "logprobs": 0, "ignore_eos": True} | fields, max_tokens=max_tokens)


def conversation(llm):
    """Candidates that branch long before they end, a long prompt, its next turn, and more rows than fit."""
    [ranked] = llm.rank([text(30, 4)], ["a b " * 20 + "c d " * 150, "a b " * 20 + "e f " * 20])
    [first] = llm.generate(text(1100), params(70))
    [second] = llm.generate(text(1100) + first.outputs[0].token_ids + text(5, 1), params(3))
    searches = [params(70, beam_width=3, n=3), params(70, n=2, temperature=1, seed=0), params(70, beam_width=2)]
    rest = llm.generate([text(1100), text(60, 2), text(40, 3)], searches)
    outputs = [output for result in (first, second, *rest) for output in result.outputs]
    logprobs = [entry[token].logprob for it in outputs for token, entry in zip(it.token_ids, it.logprobs, strict=True)]
    logprobs += [candidate.score for candidate in ranked]
    return [output.token_ids for output in outputs], logprobs, second.num_cached_tokens


@pytest.mark.parametrize(
    "options", [{"backend": "native"}, slow({"backend": "torch"}), slow({"model_impl": "transformers"})], ids=str
)
def test_forgetting_changes_nothing_and_the_next_turn_resumes(folder, options):
    keeps_all = patch.object(Store, "of_tokens", lambda numbers, *_: Store("full", numbers))
    with keeps_all, LLM(folder, **OPTIONS, **options, speculation="off") as llm:
        tokens, logprobs, cached = conversation(llm)
    # With so few sliding slots, each is used many times over, and rows are preempted for them.
    few = SlidingCapacity(WINDOW, 520, CHUNK)
    with patch("logitry.backends.capacity.SlidingCapacity", lambda *_: few):
        llm = lying_llm(folder, **OPTIONS, **options)
    with llm:
        found, stats = conversation(llm), llm.stats()
    assert found == (tokens, pytest.approx(logprobs, abs=0 if "native" in options.values() else 1e-3, rel=0), cached)
    assert cached == 1168 and stats["preemptions_total"] and stats["tokens_proposed_total"]


def test_a_search_that_the_sliding_layers_cannot_hold_is_refused(folder):
    with patch("logitry.backends.capacity.SlidingCapacity", lambda *_: SlidingCapacity(WINDOW, 520, CHUNK)):
        llm = LLM(folder, **OPTIONS)
    with llm:
        with pytest.raises(InvalidRequest, match=r"beam_width \(8\).* sliding layers.* at most 45$"):
            llm.generate(text(100), params(46, beam_width=8))
        assert len(llm.generate(text(100), params(45, beam_width=8))[0].outputs[0].token_ids) == 45


def test_a_draft_model_may_slide(folder):
    with LLM(folder, **OPTIONS, speculation="off") as plain:
        [expected] = plain.generate(text(300), params(40, temperature=1, seed=1))
    with patch("logitry.api.speculation.Throttle", OpenThrottle), LLM(folder, **OPTIONS, draft_model=folder) as llm:
        assert llm.generate(text(300), params(40, temperature=1, seed=1))[0].outputs == expected.outputs
        assert llm.stats()["tokens_accepted_total"] > 20


def test_inspect_counts_sliding_layers_for_their_window(folder, capsys):
    assert main(["inspect", folder, "--device", "cpu", "--dtype", "float32", "--max-num-batched-tokens", "72"]) == 0
    lines = capsys.readouterr().out.splitlines()
    layer = 2 * 2 * 8 * 4
    assert "Per token:  0.1 KiB of KV cache, and 0.2 KiB more within a sliding window of 24 tokens" in lines
    assert f"KV cache:   {layer * (2048 + 2 * 800) / 1024:.1f} KiB for a prompt that fills the context" in lines
