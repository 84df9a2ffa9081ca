"""Sources, which another stack reads. The backend fails if a row sees one that no span has computed."""

import contextlib
import queue
from dataclasses import replace

import numpy as np

from logitry.contract.options import EngineOptions
from logitry.contract.tenants import acting_for
from logitry.engine.core import Engine
from tests.engine.no_model import NoModel, make_request
from tests.engines import run


class NoEncoder(NoModel):
    def __init__(self, on_step=lambda: None):
        super().__init__(10_000, on_step)
        self.capacity = replace(self.capacity, source_stack="encoder")
        self.encoded, self._sources = [], {}  # the lengths in each step; by slot

    def _source(self, group):
        places = slice(group["prompt_start"] - group["source_length"], group["prompt_start"])
        return self._tokens[places].tolist(), self._slots[places].tolist()

    def update(self, changes):
        super().update(changes)
        if "encoder" in changes.spans:
            self.encoded.append(changes.spans["encoder"]["stop"].tolist())
            for tokens, slots in map(self._source, changes.groups[changes.spans["encoder"]["group"]]):
                self._sources |= dict.fromkeys(slots, tokens)
        for tokens, slots in map(self._source, self._live()):
            assert all(self._sources.get(slot) == tokens for slot in slots)


def translation(source, prompt=(1,), max_tokens=2, **fields):
    request = make_request(list(prompt), max_tokens=max_tokens, ignore_eos=True, **fields)
    request.source = np.array(source, np.int32)
    return request


def test_a_source_is_encoded_once_for_each_tenant_and_salt():
    with contextlib.closing(Engine(backend := NoEncoder(), EngineOptions())) as engine:
        with acting_for("other"):
            others = translation([2] * 30)
        requests = [translation([2] * 30), others, translation([2] * 30, cache_salt="x"), translation([2] * 30)]
        assert [run(engine, [request])[0].num_cached_tokens for request in requests] == [0, 0, 0, 30]
    assert backend.encoded == [[30]] * 3


def test_requests_that_start_by_preemption_keep_to_the_steps_budget():
    """The third finds the second's source in the cache before that has been computed."""
    late = [translation([2] * 40), translation([3] * 40, [1] * 5), translation([3] * 40), translation([4] * 40)]
    finished, waiting = queue.SimpleQueue(), [late]

    def on_step():
        for request in waiting.pop() if waiting and backend.most_rows == 32 else ():
            engine.submit([request], lambda updates: finished.put(*updates))

    backend = NoEncoder(on_step)
    with contextlib.closing(Engine(backend, EngineOptions(max_num_seqs=32, max_num_batched_tokens=32))) as engine:
        run(engine, [translation([5], n=32, max_tokens=12)])
        assert all(finished.get(timeout=60).result for _ in late)
        assert engine.stats()["preemptions_total"] == len(late)
    assert sum(lengths.count(40) for lengths in backend.encoded) == 3
    assert all(sum(lengths[:-1]) < 32 for lengths in backend.encoded)
