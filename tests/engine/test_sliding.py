"""Sliding layers. NoModel fails if a token sees a position that has been forgotten, or that holds another's KV."""

import contextlib
import queue
from dataclasses import replace
from itertools import chain

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from logitry.backends.capacity import Capacity, SlidingCapacity, divide_slots
from logitry.contract.options import EngineOptions
from logitry.engine.core import Engine
from logitry.models.spec import CacheSizes
from tests.engine.no_model import NoModel, make_request, next_token
from tests.engine.speculation.liar import lying
from tests.engine.test_scheduler import alone, options
from tests.engine.test_states import answer, text
from tests.engines import run

WINDOW, CHUNK = 40, 64


@pytest.fixture
def backend():
    return NoModel(20_000, sliding=SlidingCapacity(WINDOW, 20_000, CHUNK))


@pytest.fixture
def engine(backend):
    with contextlib.closing(Engine(backend, EngineOptions(max_num_batched_tokens=CHUNK))) as engine:
        yield engine


def test_a_long_prompt_touches_no_more_than_inspect_says(backend, engine):
    answer(engine, text(2000))
    assert max(backend.sliding_kv) <= backend.capacity.sliding.touched_by_one_prompt < 900


def test_a_long_search_keeps_only_its_windows(backend, engine):
    answer(engine, text(5), 400, beam_width=2)
    assert max(backend.sliding_kv) < 2 * 2 * (WINDOW + 32 + 16)


def test_the_next_turn_resumes_after_a_long_answer(engine):
    first = answer(engine, text(700), 100).outputs[0].token_ids
    assert answer(engine, text(700) + first + text(9, 1)).num_cached_tokens == 784


def test_a_turn_that_rewrites_the_end_of_the_last_prompt_resumes_there(engine):
    answer(engine, text(1200), 100)
    assert answer(engine, [*text(700), 0, *text(30, 1)]).num_cached_tokens == 688


def test_a_start_that_was_forgotten_is_kept_once_a_second_prompt_has_shared_it(engine):
    found = [answer(engine, [*text(160), 0, *text(900, seed)]).num_cached_tokens for seed in range(1, 4)]
    assert found == [0, 0, 160]


def test_the_oldest_snapshots_make_room():
    backend = NoModel(20_000, sliding=SlidingCapacity(WINDOW, 600, CHUNK))
    with contextlib.closing(Engine(backend, EngineOptions(max_num_batched_tokens=CHUNK))) as engine:
        found = [answer(engine, text(100, seed)).num_cached_tokens for seed in [*range(12), 10, 0]]
    assert found[-2:] == [96, 0]


@st.composite
def requests(draw):
    rows = draw(st.integers(1, 3))
    return {
        "prompt": text(draw(st.sampled_from([1, 16, 48, 70, 112]))) + text(draw(st.sampled_from([0, 3, 45])), rows),
        "max_tokens": draw(st.sampled_from([0, 1, 9, 90])),
        "ignore_eos": True,
        "prompt_logprobs": draw(st.sampled_from([None, None, None, 0])),
        **draw(st.sampled_from([{}, {}, {"n": rows}, {"beam_width": rows, "n": rows}])),
    }


@settings(max_examples=30)
@given(
    st.lists(st.lists(requests(), min_size=1, max_size=3), min_size=1, max_size=3),
    options,
    st.sampled_from([2, 19]),
    st.sampled_from([430, 2000]),
    st.sampled_from(["least", "least", "ample", "with states"]),
    st.booleans(),
)
def test_no_answer_changes_however_few_the_sliding_slots(calls, options, window, slots, kind, speculates):
    options = replace(options, max_num_batched_tokens=min(max(options.max_num_batched_tokens, 5), 32))
    made = [[make_request(**fields) for fields in call] for call in calls]
    needs = [(len(it.prompt), it.params.beam_width or 1, it.params.max_tokens) for call in made for it in call]
    sizes = range(50, slots) if kind == "least" else ()
    trials = (Capacity(slots, SlidingCapacity(window, size, options.max_num_batched_tokens)) for size in sizes)
    fitting = (it.sliding for it in trials if all(it.most_tokens(held, width) >= most for held, width, most in needs))
    sliding = next(fitting, SlidingCapacity(window, slots, options.max_num_batched_tokens))
    backend, mail, results = NoModel(slots, num_states=9 * (kind == "with states"), sliding=sliding), queue.Queue(), {}
    with contextlib.closing(Engine(backend, options, lying(next_token) if speculates else None)) as engine:
        for call in made:
            engine.submit(call, mail.put)
        while len(results) < len(needs):
            results |= {update.request: update.result or update.failure for update in mail.get(timeout=60)}
        again = run(engine, [make_request(**calls[0][0])])  # from whatever is left in the cache
    found = [*map(results.get, chain(*made)), *again]
    for fields, result in zip([*chain(*calls), calls[0][0]], found, strict=True):
        expected = alone(fields)
        assert (result.outputs, result.prompt_logprobs) == (expected.outputs, expected.prompt_logprobs)


def test_by_default_sliding_layers_leave_memory_to_the_others():
    sizes = CacheSizes(full=1, sliding=5, recurrent=0, window=1024)
    slots, sliding = divide_slots(sizes, 40_000, 10**9, EngineOptions())
    assert (slots, sliding.slots) == (90_000, 30_000) and slots + 5 * sliding.slots == 6 * 40_000
    assert Capacity(slots, sliding).most_tokens(held=80_000, width=4) == 2500
    assert Capacity(slots, sliding).most_tokens(held=2000, width=20) == (30_000 - 512 - 1056) // 20
    slots, sliding = divide_slots(sizes, 40_000, 10**9, EngineOptions(kv_cache_tokens=50_000))
    assert slots == sliding.slots == 50_000
