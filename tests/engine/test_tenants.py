"""Tenants and salts share no work, and tenants share the engine evenly."""

import contextlib
import queue

import numpy as np
import pytest

from logitry.contract.options import EngineOptions
from logitry.contract.tenants import acting_for
from logitry.engine.core import Engine
from logitry.engine.speculation.proposers import SeenBefore
from logitry.engine.speculation.speculator import Speculator
from logitry.engine.speculation.suffixes import NO_MATCH, EarlierOutputs
from logitry.engine.speculation.throttle import Throttle
from tests.engine.no_model import NoModel, make_request
from tests.engines import run

OTHER_SCOPES = [("b", "x"), ("a", "y"), ("a", None), ("ax", None), ("", "ax")]


def request_of(tenant, salt=None, prompt=(1, 2) * 40, max_tokens=2):
    with acting_for(tenant):
        return make_request(list(prompt), max_tokens=max_tokens, ignore_eos=True, cache_salt=salt)


@pytest.mark.parametrize("states", [0, 80])
def test_a_prefix_is_found_only_in_its_own_scope(states):
    with contextlib.closing(Engine(NoModel(10_000, num_states=states), EngineOptions())) as engine:
        found = [run(engine, [request_of(*scope)])[0].num_cached_tokens for scope in [("a", "x"), *OTHER_SCOPES]]
        assert found == [0] * 6
        assert run(engine, [request_of("a", "x")])[0].num_cached_tokens >= 64


def test_prompts_in_flight_are_shared_only_in_their_own_scope():
    with contextlib.closing(Engine(NoModel(10_000), EngineOptions())) as engine:
        results = run(engine, [request_of("a", salt) for salt in "xyx"])
    assert [result.num_cached_tokens for result in results] == [0, 0, 79]


def test_an_earlier_output_is_found_only_in_its_own_scope():
    rng, earlier = np.random.default_rng(0), EarlierOutputs(capacity_bits=6)  # so small that many hashes collide
    output = rng.integers(0, 3, 60).tolist()
    earlier.add(output, scope=0)
    assert earlier.match(output[:40], 5, scope=0).length
    assert all(earlier.match(output[:40], 5, scope) == NO_MATCH for scope in range(1, 200))


def test_speculation_files_and_seeks_outputs_by_scope():
    class Spy(EarlierOutputs):
        def match(self, tail, most, scope):
            lengths.append((found := super().match(tail, most, scope)).length)
            return found

    speculator = Speculator([SeenBefore(Spy())], Throttle())
    with contextlib.closing(Engine(NoModel(10_000), EngineOptions(), speculator)) as engine:
        for scope, is_known in [*((scope, False) for scope in [("a", "x"), *OTHER_SCOPES]), (("a", "x"), True)]:
            lengths = []
            run(engine, [request_of(*scope, max_tokens=30)])
            assert lengths and any(lengths) == is_known


@pytest.mark.parametrize("crowd_is_one_call", [False, True])
def test_a_tenant_does_not_wait_behind_another_tenants_calls(crowd_is_one_call):
    crowd = [request_of("crowd", prompt=[1], max_tokens=200) for _ in range(40)]
    few = [request_of("few", prompt=[2], max_tokens=5) for _ in range(6)]
    finished, steps = queue.SimpleQueue(), []

    def on_step():
        steps.append(None)
        if len(steps) == 1 and not crowd_is_one_call:
            for request in crowd[1:]:
                engine.submit([request], finished.put)
        for request in few if len(steps) == 5 else ():
            engine.submit([request], finished.put)

    with contextlib.closing(Engine(NoModel(10_000, on_step), EngineOptions(max_num_seqs=8))) as engine:
        engine.submit(crowd if crowd_is_one_call else crowd[:1], finished.put)
        order = []
        while len(order) < len(crowd) + len(few):
            order += [update.request for update in finished.get(timeout=60)]
    assert set(order[: len(few)]) == set(few)
