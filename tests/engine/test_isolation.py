"""Fairness between calls, counted in steps, and faults that end one request alone."""

import contextlib
import itertools
import os
import queue
from unittest.mock import patch

import pytest

from logitry import LogitryError, SamplingParams
from logitry.constraints.grammars.grammar import GrammarMatcher
from logitry.contract.options import EngineOptions
from logitry.engine.core import Engine
from logitry.engine.output import Output
from logitry.models.spec import DECODER
from tests.engine.no_model import NoModel, make_request
from tests.engine.test_scheduler import alone
from tests.engines import run

NEIGHBOURS = {
    "many prompts": [{"prompt": [1 + place % 5] * 200, "max_tokens": 1} for place in range(10)],
    "a scored prompt": [{"prompt": [1] * 900, "prompt_logprobs": 0, "max_tokens": 0}],
    "many rows": [{"prompt": [token], "n": 64, "max_tokens": 30, "ignore_eos": True} for token in (1, 2)],
}


@pytest.mark.parametrize("neighbour", NEIGHBOURS)
def test_a_newcomer_is_answered_within_three_steps_and_the_neighbour_finishes(neighbour):
    newcomer, steps, answered = make_request([3, 4], max_tokens=1), [], queue.SimpleQueue()

    def on_step():
        steps.append(None)
        if len(steps) == 3:
            engine.submit([newcomer], lambda _: answered.put(len(steps)))

    options = EngineOptions(max_num_seqs=32, max_num_batched_tokens=32)
    with contextlib.closing(Engine(NoModel(5000, on_step), options)) as engine:
        results = run(engine, [make_request(**fields) for fields in NEIGHBOURS[neighbour]])
    assert answered.get_nowait() <= 3 + 3 < len(steps) / 4
    assert results[0].outputs == alone(NEIGHBOURS[neighbour][0]).outputs


def test_the_step_that_answers_a_newcomer_is_short():
    def on_step():
        if len(backend.history) == 2:
            engine.submit([make_request([3, 4], max_tokens=1)], list)

    backend = NoModel(2000, on_step)
    with contextlib.closing(engine := Engine(backend, EngineOptions(max_num_batched_tokens=128))):
        run(engine, [make_request([2] * 900, max_tokens=1)])
    chunks = [(each.spans[DECODER]["stop"] - each.spans[DECODER]["start"]).tolist() for each in backend.history]
    assert chunks[:4] == [[128], [128], [1, 32], [128]]


def test_a_prompt_comes_in_smaller_chunks_beside_a_stream():
    def largest_chunk(stream):
        backend = NoModel(2000)
        with contextlib.closing(Engine(backend, EngineOptions(max_num_batched_tokens=128))) as engine:
            engine.submit([running := make_request([1], stream, max_tokens=900, ignore_eos=True)], list)
            while running.first_token_at is None:
                os.sched_yield()
            run(engine, [make_request([2] * 500, max_tokens=1)])
        return max((each.spans[DECODER]["stop"] - each.spans[DECODER]["start"]).sum() for each in backend.history)

    assert (largest_chunk(stream=True), largest_chunk(stream=False)) == (32, 128)


@pytest.mark.parametrize("search", [{}, {"n": 2, "best_of": 3}, {"beam_width": 3}])
@pytest.mark.parametrize(
    ("owner", "method"), [(Output, "add"), (GrammarMatcher, "advance"), (GrammarMatcher, "recall")]
)
def test_a_fault_in_one_request_ends_it_alone(micro_llm, owner, method, search):
    healthy = SamplingParams(guided_regex="[a-z]{30}", seed=1, max_tokens=9, **search)
    doomed = SamplingParams(guided_regex="[0-9]{30}", seed=2, max_tokens=9, **search)
    [expected], calls, working = micro_llm.generate("a", healthy), itertools.count(), getattr(owner, method)
    [request] = micro_llm._runtime.prepare(["a"], doomed)

    def failing(self, *arguments, **keywords):
        is_doomed = self._request is request if owner is Output else self._constraint is request.constraint
        return 1 / 0 if is_doomed and next(calls) >= 4 else working(self, *arguments, **keywords)

    with patch.object(owner, method, failing):
        failed, other = run(micro_llm._runtime.engine, [request, *micro_llm._runtime.prepare(["a"], healthy)])
    assert other.outputs == expected.outputs
    assert {(each.finish_reason, "ZeroDivisionError" in each.stop_reason) for each in failed.outputs} == {
        ("error", True)
    }
    assert micro_llm.stats()["kv_tokens_used"] == 0


@pytest.mark.filterwarnings("ignore:This process")
def test_an_engine_says_what_to_do_after_a_fork(micro_llm):
    if not (child := os.fork()):
        try:
            micro_llm.generate("a")
        except LogitryError as error:
            os._exit(7 if "spawn" in str(error) else 1)
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
