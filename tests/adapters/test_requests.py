"""Which adapter a request gets, and for how long."""

import gc
import weakref

import numpy as np
import pytest

from logitry import SamplingParams
from tests.adapters.making import PROMPT, logprobs
from tests.adapters.random_files import write_adapter
from tests.engines import load
from tests.refusals import refused

GREEDY = {"temperature": 0, "max_tokens": 8, "ignore_eos": True, "logprobs": 0}


def answer(llm, adapter, prompt=PROMPT * 2, **fields):
    return llm.generate(prompt, SamplingParams(adapter=adapter, **GREEDY | fields))[0]


def test_a_prefix_is_shared_only_under_one_version_of_one_adapter(llm, folders):
    llm.add_adapter("changing", folders[0])
    cached = [answer(llm, name, cache_salt="own").num_cached_tokens for name in (None, "first", "changing", "changing")]
    assert cached == [0, 0, 0, 32]
    llm.add_adapter("changing", folders[1])
    after = answer(llm, "changing", cache_salt="own")
    assert after.num_cached_tokens == 0
    assert after.outputs == answer(llm, "second").outputs != answer(llm, "first").outputs


def test_a_request_keeps_its_adapter_which_is_freed_after_it(llm, folders):
    wanted = answer(llm, "first", max_tokens=200).outputs[0].token_ids
    llm.add_adapter("passing", folders[0])
    terms = weakref.ref(llm._loaded.adapters.named("passing").terms)
    stream = llm.stream(PROMPT * 2, SamplingParams(adapter="passing", **GREEDY | {"max_tokens": 200}))
    llm.add_adapter("passing", folders[1])
    tokens = list(next(stream).token_ids)
    llm.remove_adapter("passing")
    assert tokens + [token for delta in stream for token in delta.token_ids] == wanted
    with refused("adapter", "no adapter is named 'passing'; these are loaded: 'first', 'second'"):
        answer(llm, "passing")
    del stream
    answer(llm, None)
    gc.collect()
    assert terms() is None


def test_a_path_is_no_name(llm, folders):
    with refused("adapter", "no adapter is named"):
        answer(llm, folders[0])
    with refused("name"):
        llm.remove_adapter("never added")


def test_every_call_takes_one(llm, folders):
    question = [{"type": "predicate", "instructions": "Is it?"}]

    def calls(model, **adapter):
        model.add_catalog("items", ["in the", "at an end", "on"])
        guided = SamplingParams(negative_prompt=PROMPT[:5], guidance_scale=3, **GREEDY, **adapter)
        return (
            model.rank("It is", ["in", "at an end"], calibrate="N/A", **adapter),
            model.decide("It is.", question, **adapter),
            model.retrieve("It is", "items", k=2, **adapter),
            model.generate(PROMPT, guided)[0].outputs,
        )

    with load(folders[0]) as always:
        wanted = calls(always)
        always.add_adapter("other", folders[1])
        assert (logprobs(always, "other", None) == logprobs(llm, "second", "first")).all()
    assert calls(llm, adapter="first") == wanted
    assert all(plain != adapted for plain, adapted in zip(calls(llm), wanted, strict=True))


def test_a_hundred_in_one_batch(micro_model, tmp_path):
    names = [f"adapter {number}" for number in range(100)]
    with load(micro_model, dtype="bfloat16", kv_cache_tokens=4096) as llm:
        for seed, name in enumerate(names):
            llm.add_adapter(name, write_adapter(micro_model, tmp_path, 1 + seed % 19, seed, "[qv]_proj"))
        together = logprobs(llm, *names)
        assert len(np.unique(together, axis=0)) == 100
        assert all((logprobs(llm, names[place]) == together[place]).all() for place in (0, 18, 99))


@pytest.mark.parametrize("options", [{"dtype": "bfloat16"}, {"quantization": "int8"}], ids=str)
def test_fewer_bits_err_as_little_as_without(llm, micro_model, folders, options):
    exact = logprobs(llm, None, "first")
    with load(micro_model, **options) as rounding:
        rounding.add_adapter("first", folders[0])
        plain, adapted = np.abs(logprobs(rounding, None, "first") - exact).mean(axis=1)
    assert adapted < 3 * plain < np.abs(exact[0] - exact[1]).mean() / 3


def test_a_device_follows_the_adapters_as_they_come_and_go(llm, micro_model, folders):
    with load(micro_model, backend="torch", max_num_seqs=2) as device:
        device.add_adapter("first", folders[0])
        device.add_adapter("second", folders[1])
        names = None, "first", "second", None, None, "second", "first"
        params = [SamplingParams(adapter=it, **GREEDY | {"max_tokens": 3 + at}) for at, it in enumerate(names)]
        got, wanted = ([it.outputs[0] for it in each.generate([PROMPT] * 7, params)] for each in (device, llm))
    assert [it.cumulative_logprob for it in got] == pytest.approx([it.cumulative_logprob for it in wanted], abs=1e-3)
