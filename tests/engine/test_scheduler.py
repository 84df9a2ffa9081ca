import contextlib
import itertools
import queue
import random
from collections import defaultdict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from logitry import LogitryError
from logitry.contract.options import EngineOptions
from logitry.engine.core import Engine
from logitry.models.spec import DECODER
from tests.engine.no_model import NoModel, make_request, next_token
from tests.engine.speculation.liar import lying
from tests.engines import run
from tests.tiers import slow

PLAIN_LOOP = EngineOptions(num_scheduler_steps=1, overlap=False, enable_prefix_caching=False)


def alone(fields):
    with contextlib.closing(Engine(NoModel(10_000), PLAIN_LOOP)) as engine:
        [result] = run(engine, [make_request(**fields)])
    return result


@st.composite
def requests(draw):
    stem = draw(st.sampled_from([[], [1] * 16, [1] * 16 + [2] * 16]))
    rows = draw(st.integers(1, 4))
    return {
        "prompt": stem + draw(st.lists(st.integers(1, 2), min_size=0 if stem else 1, max_size=18)),
        "max_tokens": draw(st.sampled_from([0, 1, 2, 7, 20])),
        "ignore_eos": draw(st.booleans()),
        "stream": draw(st.booleans()),
        "prompt_logprobs": draw(st.sampled_from([None, None, 0])),
        **draw(st.sampled_from([{}, {"n": rows}, {"best_of": rows}, {"beam_width": rows, "n": rows}])),
    }


options = st.builds(
    EngineOptions,
    max_num_seqs=st.sampled_from([4, 7, 64]),
    max_num_batched_tokens=st.sampled_from([1, 5, 16, 512]),
    num_scheduler_steps=st.sampled_from([1, 3, 16]),
    overlap=st.booleans(),
    enable_prefix_caching=st.booleans(),
)
step_numbers = st.integers(0, 40)


@pytest.mark.parametrize("examples", [80, slow(400)])
def test_arrivals_cancellations_and_memory_pressure_change_no_answer(examples):
    inputs = given(
        st.lists(st.tuples(requests(), step_numbers, st.none() | step_numbers), min_size=1, max_size=8),
        options,
        st.sampled_from([0, 5, 40, 1000]),
        st.sampled_from([0, 0, 0, 5, 9, 100]),
        st.booleans(),
    )
    settings(max_examples=examples)(inputs(check_script))()


def check_script(script, options, spare_slots, states, speculates):
    """NoModel fails if a slot or a state is handed out twice, or read before it is written."""
    made = [make_request(**fields) for fields, _, _ in script]
    slots = spare_slots + max(len(r.prompt) + r.params.max_tokens * (r.params.beam_width or 1) for r in made)
    mail, events, cancelled = queue.SimpleQueue(), defaultdict(list), set()
    for request, (_, arrival, patience) in zip(made, script, strict=True):
        events[arrival].append(lambda request=request: engine.submit([request], mail.put))
        if patience is not None:
            cancelled.add(request)
            events[arrival + patience].append(lambda request=request: engine.cancel([request]))
    clock = itertools.count()

    def tick():
        for event in events.pop(next(clock), ()):
            event()

    backend = NoModel(slots, tick, states)
    with contextlib.closing(Engine(backend, options, lying(next_token) if speculates else None)) as engine:
        while events:  # time passes in steps, so something must always be running
            run(engine, [make_request([3], max_tokens=min(slots - 1, 9) or 1, ignore_eos=True)])
        results, texts = {}, defaultdict(str)
        while set(made) - cancelled - set(results):
            for update in mail.get(timeout=60):
                assert update.failure is None and update.request not in results
                for delta in update.deltas:
                    texts[update.request, delta.index] += delta.text
                if update.result:
                    results[update.request] = update.result
        run(engine, [make_request([3], max_tokens=1)])
        stats = engine.stats()
        assert (stats["kv_tokens_used"], stats["requests_running"], stats["requests_waiting"]) == (0, 0, 0)
        assert stats["state_bytes_used"] == 0
    for request, (fields, _, _) in zip(made, script, strict=True):
        if result := results.get(request):
            expected = alone(fields)
            assert (result.outputs, result.prompt_logprobs) == (expected.outputs, expected.prompt_logprobs)
            assert not request.stream or all(texts[request, out.index] == out.text for out in result.outputs)
    assert backend.most_rows <= options.max_num_seqs
    for changes in backend.history:
        extra = (changes.spans[DECODER]["stop"] - changes.spans[DECODER]["start"]).sum() + (
            changes.groups["verifies"] > 1
        ).sum()
        assert extra <= options.max_num_batched_tokens


def test_a_preempted_search_recomputes_its_shared_tokens_once():
    backend = NoModel(100)
    search = {"prompt": [1] * 4, "beam_width": 4, "max_tokens": 24, "ignore_eos": True}
    with contextlib.closing(Engine(backend, EngineOptions(num_scheduler_steps=1))) as engine:
        results = run(engine, [make_request([2] * 55, max_tokens=45, ignore_eos=True), make_request(**search)])
        assert engine.stats()["preemptions_total"] > 0
    assert results[1].outputs == alone(search).outputs
    groups, spans = next(
        (each.groups, each.spans[DECODER]) for each in backend.history if each.spans[DECODER]["beam"].any()
    )
    own = spans[spans["start"] >= 4]
    assert 0 < (own["stop"] - own["start"]).sum() < 4 * (groups["generated"][-1] - 1)


def test_dead_beams_give_their_slots_back():
    with contextlib.closing(Engine(NoModel(10_000), EngineOptions(num_scheduler_steps=4))) as engine:
        run(engine, [make_request([1], beam_width=8, max_tokens=100, ignore_eos=True)])
        assert engine.stats()["kv_tokens_peak"] < 8 * 100 / 2


def test_a_stream_of_small_requests_does_not_starve_a_wide_one():
    finished = queue.SimpleQueue()
    wide, small = make_request([1], beam_width=8, max_tokens=5), []

    def another_small_one():
        small.append(make_request([2], max_tokens=6, ignore_eos=True))
        engine.submit([small[-1], wide] if len(small) == 3 else small[-1:], finished.put)

    with contextlib.closing(Engine(NoModel(1000, another_small_one), EngineOptions(max_num_seqs=8))) as engine:
        another_small_one()
        order = []
        while wide not in order:
            order += [update.request for update in finished.get(timeout=60)]
    assert order.index(wide) <= 3 + 8  # after the older ones, and at most those that were running beside them


def test_an_arrival_joins_the_next_step_of_the_window_and_only_it_is_sent():
    newcomer, steps = make_request([2], max_tokens=1), []

    def on_step():
        steps.append(len(backend.history))
        if len(steps) == 3:
            engine.submit([newcomer], list)

    backend = NoModel(1000, on_step)
    with contextlib.closing(Engine(backend, EngineOptions(num_scheduler_steps=64))) as engine:
        run(engine, [make_request([1], beam_width=4, max_tokens=40, ignore_eos=True)])
        assert engine.stats()["scheduler_passes_total"] == 1
    assert steps[:4] == [1, 1, 1, 2]
    assert backend.history[1].controls == [newcomer.controls]


def test_under_load_windows_stay_long_and_a_running_row_is_seldom_sent_again():
    rng, backend = random.Random(0), NoModel(100_000)
    queued = [make_request([1] * 50, max_tokens=rng.randint(4, 40), ignore_eos=True) for _ in range(96)]
    with contextlib.closing(Engine(backend, EngineOptions(max_num_seqs=24))) as engine:
        run(engine, queued)
        stats = engine.stats()
    assert stats["steps_total"] > 12 * stats["scheduler_passes_total"]
    assert stats["generation_tokens_total"] > 0.6 * 24 * stats["steps_total"]  # so the rows are filled again at once
    assert sum(len(changes.groups) for changes in backend.history) < 1.5 * len(queued)
    assert sum(len(changes.writes.places) for changes in backend.history) < 1.2 * 90 * len(queued)


def test_an_answer_is_cached_for_the_next_turn():
    with contextlib.closing(Engine(NoModel(1000), EngineOptions())) as engine:
        [first] = run(engine, [make_request([1] * 10, max_tokens=40, ignore_eos=True)])
        [second] = run(engine, [make_request([1] * 10 + first.outputs[0].token_ids + [2], max_tokens=1)])
    assert second.num_cached_tokens == 48


@pytest.mark.parametrize(("most_cached", "found"), [(None, 48), (100, 16)])
def test_a_bounded_prefix_cache_drops_old_prompts_and_keeps_their_shared_start(most_cached, found):
    with contextlib.closing(Engine(NoModel(10_000), EngineOptions())) as engine:
        engine.most_cached_tokens = most_cached
        for own in [*range(2, 8), 2]:
            [result] = run(engine, [make_request([1] * 16 + [own] * 33, max_tokens=1)])
    assert result.num_cached_tokens == found


def test_a_dead_engine_tells_every_caller():
    with contextlib.closing(Engine(NoModel(100, lambda: 1 / 0), EngineOptions())) as engine:
        for _ in range(2):
            with pytest.raises(LogitryError, match="ZeroDivisionError"):
                run(engine, [make_request([1], max_tokens=3)])
