"""Recurrent states and their snapshots. NoModel fails whenever a row reads a state that is not its own past."""

import contextlib
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from logitry.contract.options import EngineOptions
from logitry.engine.core import Engine
from tests.engine.no_model import NoModel, make_request
from tests.engine.test_scheduler import alone, options
from tests.engines import run


def text(length, seed=0):
    return random.Random(seed).choices(range(1, 6), k=length)


def answer(engine, prompt, max_tokens=2, **fields):
    return run(engine, [make_request(prompt, max_tokens=max_tokens, ignore_eos=True, **fields)])[0]


@pytest.fixture
def engine():
    with contextlib.closing(Engine(NoModel(10_000, num_states=40), EngineOptions())) as engine:
        yield engine


@pytest.mark.parametrize("answer_length", [40, 41, 43])  # the second ends with a whole segment
def test_the_next_turn_resumes_after_the_answer(engine, answer_length):
    first = answer(engine, text(200), answer_length).outputs[0].token_ids
    assert answer(engine, text(200) + first + text(9, 1)).num_cached_tokens == 200 + answer_length - 1


@pytest.mark.parametrize("rewritten", [0, 4, 8, 100, 300])
def test_a_turn_that_rewrites_the_end_of_the_last_prompt_recomputes_little_more(engine, rewritten):
    answer(engine, text(1000))
    kept = 1000 - rewritten
    recomputed = kept - answer(engine, [*text(kept), 0, *text(30, 1)]).num_cached_tokens
    assert 0 <= recomputed <= (24 if rewritten <= 8 else 4 * rewritten)


def test_prompts_that_arrive_together_come_to_share_their_start(engine):
    results = run(engine, [make_request([*text(320), 0, *text(200, seed)], max_tokens=1) for seed in range(6)])
    assert [result.num_cached_tokens for result in results[2:]] == [320] * 4


def test_snapshots_keep_to_their_share_and_few_states_are_ever_touched():
    backend = NoModel(10_000, num_states=40)
    with contextlib.closing(Engine(backend, EngineOptions())) as engine:
        for seed in range(30):
            answer(engine, text(50, seed))
        stats = engine.stats()
    assert (stats["state_bytes_used"], stats["state_bytes_peak"], stats["state_bytes_cached"]) == (0, 1000, 10_000)
    assert max(backend._states) <= 11


def test_more_samples_than_states_take_turns():
    fields = {"prompt": text(20), "n": 9, "max_tokens": 5}
    with contextlib.closing(Engine(NoModel(1000, num_states=3), EngineOptions())) as engine:
        assert run(engine, [make_request(**fields)])[0].outputs == alone(fields).outputs
        assert engine.stats()["prompt_tokens_computed_total"] == 20


@settings(max_examples=30)
@given(
    st.lists(st.tuples(st.integers(0, 30), st.integers(0, 20), st.integers(1, 20)), min_size=2, max_size=6),
    options,
    st.sampled_from([260, 1000]),
    st.sampled_from([2, 4, 8, 40]),
)
def test_conversations_that_branch_and_repeat_get_the_answers_that_they_would_alone(turns, options, slots, states):
    with contextlib.closing(Engine(NoModel(slots, num_states=states), options)) as engine:
        history = text(20)
        for dropped, added, max_tokens in turns:
            prompt = history[: max(len(history) - dropped // 2 * (dropped % 2), 1)] + text(added, added)
            fields = {"prompt": prompt, "max_tokens": max_tokens, "ignore_eos": True}
            results, expected = run(engine, [make_request(**fields) for _ in range(2)]), alone(fields).outputs
            assert [result.outputs for result in results] == [expected] * 2
            history = prompt + expected[0].token_ids
        assert engine.stats()["kv_tokens_used"] == engine.stats()["state_bytes_used"] == 0
