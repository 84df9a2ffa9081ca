"""Which rows the kernels select, with a stand-in for them. kernel_checks.py runs the real ones."""

import sys
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from logitry import LLM, SamplingParams
from logitry.backends.torch.backend import TorchBackend
from logitry.backends.torch.check.verdict import Mode
from logitry.backends.torch.memory import Memory
from logitry.backends.torch.model import portable
from logitry.backends.torch.selection.portable.selector import PortableSelector
from logitry.contract.options import EngineOptions
from tests.backends.cases import random_request, steered_request
from tests.backends.driver import Driver
from tests.backends.subjects import tied

OPTIONS = EngineOptions(kv_cache_tokens=2000, threads=1)


def select_as_the_kernels_do(batch, logits):
    """They know a row's position from the device, and leave alone the controls that they lack."""
    assert not (batch.rows.live * batch.rows.lacks_kernel).any()
    step = (batch.rows.generated.numpy() - batch.host.generated).max()
    return PortableSelector(Memory(logits.device)).select(batch, logits, min(step, batch.steps - 1), None)


def stand_in_for_the_kernels(monkeypatch):
    stand_ins = SimpleNamespace(**{name: getattr(portable, name) for name in portable.__all__})
    stand_ins.select = select_as_the_kernels_do
    for name in "model.fused", "selection.fused.selector":
        monkeypatch.setitem(sys.modules, f"logitry.backends.torch.{name}", stand_ins)
    return stand_ins


@pytest.mark.parametrize("seed", range(8))
def test_rows_with_no_kernel_get_the_same_tokens_in_a_batch_of_their_own(monkeypatch, seed):
    stand_in_for_the_kernels(monkeypatch)
    outputs = []
    for each in Mode.PORTABLE, Mode.KERNELS:
        driver = Driver(TorchBackend(tied(37).setup, OPTIONS, "cpu", each), tied(37), seed)
        groups = [group for make in [steered_request, random_request] * 2 for group in make(driver.rng, tied(37))]
        for _ in range(2):
            driver.run(groups, steps=3, retire=0.05)
        outputs.append([group.output for group in groups])
    assert outputs[0] == outputs[1]


def test_only_the_rows_with_no_kernel_leave_the_kernels(monkeypatch, micro_model):
    kernels, live_rows = stand_in_for_the_kernels(monkeypatch), []

    def counting(batch, logits):
        live_rows.append(int((batch.rows.beam < batch.rows.live).sum()))
        return select_as_the_kernels_do(batch, logits)

    kernels.select, common = counting, {"max_tokens": 6, "temperature": 0, "ignore_eos": True, "logprobs": 1}
    steering = [
        {},
        {"phrase_bias": {"the end": 9}},
        {"sequence_bias": [[[7], float("-inf")]]},
        {"banned_strings": ["e"]},
    ]
    outputs = []
    for mode in Mode.PORTABLE, Mode.KERNELS:
        monkeypatch.setattr("logitry.backends.torch.backend.checked_mode", Mock(return_value=mode))
        with LLM(micro_model, backend="torch", device="cpu", threads=1, speculation="off") as llm:
            results = llm.generate([[5, 80, 17]] * 4, [SamplingParams(**common, **each) for each in steering])
        outputs.append([result.outputs[0].token_ids for result in results])
    assert outputs[0] == outputs[1]
    assert sum(live_rows) == 2 * 6
