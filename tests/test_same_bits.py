"""No way of scheduling changes an answer, whatever the controls."""

import pytest
from hypothesis import given, settings

from logitry import LLM, SamplingParams
from tests.adapters.random_files import write_adapter
from tests.checkpoints import save_tiny_model
from tests.engine.speculation.liar import lying_llm
from tests.engines import PLAIN_LOOP
from tests.strategies import EVERYTHING, PROMPTS
from tests.tiers import slow

RANKS = {"narrow": 3, "wide": 18}
MODES = {
    "defaults": {},
    "multi-step": {"num_scheduler_steps": 5, "overlap": False, "threads": 3},
    "overlap, few rows": {"num_scheduler_steps": 3, "max_num_seqs": 7},
    "chunked": {"max_num_batched_tokens": 13, "threads": 1},
    "preempting": {"kv_cache_tokens": 220},
    "a proposer that lies": {"max_num_seqs": 12},
}


@pytest.fixture(scope="module")
def workload():
    requests = []

    @settings(max_examples=80)
    @given(prompt=PROMPTS, fields=EVERYTHING)
    def collect(prompt, fields):
        shared_start = list(range(100, 100 + 10 * (len(requests) % 5)))
        scored = 2 if len(requests) % 7 == 0 else None
        fields |= {"adapter": (None, None, *RANKS)[len(requests) % 4]}
        requests.append((shared_start + prompt, SamplingParams(max_tokens=20, prompt_logprobs=scored, **fields)))

    collect()
    return requests


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    shape = {"vocab_size": 500, "hidden_size": 72, "intermediate_size": 200, "head_dim": 24}
    return save_tiny_model(tmp_path_factory.mktemp("wider"), **shape)


@pytest.fixture(scope="module")
def adapters(model, tmp_path_factory):
    return {name: write_adapter(model, tmp_path_factory.mktemp(name), rank) for name, rank in RANKS.items()}


@pytest.fixture(
    scope="module", params=[slow({"dtype": "float32"}), {"dtype": "bfloat16"}, slow({"quantization": "int8"})], ids=str
)
def baseline(request, model, adapters, workload):
    """Engine options, and each request's answer when it runs alone in the plainest loop."""
    options = {"backend": "native", "kv_cache_tokens": 16384, **request.param}
    with LLM(model, **options, **PLAIN_LOOP) as llm:
        for named in adapters.items():
            llm.add_adapter(*named)
        return options, [llm.generate(prompt, params)[0] for prompt, params in workload]


@pytest.mark.parametrize("mode", MODES)
def test_same_bits(model, adapters, workload, baseline, mode, caplog):
    options, expected = baseline
    with (lying_llm if "lies" in mode else LLM)(model, **options | MODES[mode]) as llm:
        for named in adapters.items():
            llm.add_adapter(*named)
        for _ in ("cold", "with the prefix cache filled"):
            results = llm.generate(*zip(*workload, strict=True))
            for (_, params), result, alone in zip(workload, results, expected, strict=True):
                assert (result.outputs, result.prompt_logprobs) == (alone.outputs, alone.prompt_logprobs), params
        stats = llm.stats()
    assert "Traceback" not in caplog.text  # of a proposer, whose faults change no output
    assert stats["kv_tokens_used"] == 0 and stats["prompt_tokens_cached_total"] > 0
    assert (stats["preemptions_total"] > 0) == (mode == "preempting")
    if mode == "multi-step":
        assert stats["steps_total"] > 2 * stats["scheduler_passes_total"]
    if "lies" in mode:
        assert stats["tokens_proposed_total"] - 200 > stats["tokens_accepted_total"] > 200
