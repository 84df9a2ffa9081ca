"""What a CUDA graph would hold, seen on the meta device, which has no values to wait for. No kernel is launched."""

import sys
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from logitry.backends.protocol import ModelSetup
from logitry.backends.torch.backend import TorchBackend
from logitry.backends.torch.check import trials
from logitry.backends.torch.check.verdict import Mode
from logitry.contract.options import EngineOptions
from logitry.models import spec
from logitry.models.adapters.terms import Adapter, Term
from logitry.models.config import Config
from logitry.models.families import describe
from logitry.models.files.weights import DummyWeights

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="Triton is made for Linux only")]
# Two kernels take a stride, and latent attention reads its values as a part of its keys.
MAY_BE_STRIDED = {("_convolve", "gates"), ("_mix", "projected"), ("_attend", "values")}


class Trace(TorchDispatchMode):
    """Each operation with its shapes, and the memory that it reads which the work did not make itself."""

    def __init__(self):
        super().__init__()
        self.calls, self._made, self._kept = [], set(), []

    def note(self, name, arguments):
        tensors = [each for each in tree_leaves(arguments) if isinstance(each, torch.Tensor)]
        assert all(each.is_meta or not each.ndim for each in tensors), f"{name} reads the host's memory"
        self._kept += tensors  # so that no address comes twice
        given = [(address(each), each.storage_offset()) for each in tensors if each.is_meta]
        self.calls.append((name, [each.shape for each in tensors], [it for it in given if it[0] not in self._made]))

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        self.note(str(operation), (args, kwargs))
        result = operation(*args, **kwargs or {})
        given = {address(each) for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)}
        self._kept += (results := [each for each in tree_leaves(result) if isinstance(each, torch.Tensor)])
        self._made |= set(map(address, results)) - given
        return result


def address(tensor):
    return tensor.untyped_storage()._cdata


@pytest.fixture
def graphs(monkeypatch):
    """The traces of all the work that each graph would stand for."""
    import triton

    found, current = {}, []

    def run(runner, variant, work):
        with Trace() as trace:
            current.append(trace)
            work()
        found.setdefault((variant, runner.bank, runner._memory.moves), []).append(current.pop())

    def launch(kernel, *arguments, grid, **options):
        for name, given in zip(kernel.arg_names, arguments, strict=False):
            for tensor in (each for each in tree_leaves(given) if isinstance(each, torch.Tensor)):
                assert tensor.is_meta and (tensor.is_contiguous() or (kernel.__name__, name) in MAY_BE_STRIDED), name
        for trace in current:
            trace.note((kernel.__name__, grid), arguments)

    monkeypatch.setattr("logitry.backends.torch.runners.Replayer.run", run)
    monkeypatch.setattr(triton.JITFunction, "run", launch)
    monkeypatch.setattr("logitry.backends.torch.backend.usable_device", torch.device)
    monkeypatch.setattr("logitry.backends.torch.model.adapters._SETTLING_STEPS", 0)
    monkeypatch.setattr(torch.Tensor, "cpu", lambda it: it if current else torch.zeros(it.shape, dtype=it.dtype))
    return found


def adapter_of_every_matrix(model):
    adapter = Adapter()
    for linear in spec.find_all(spec.Linear, model):
        shapes = (linear.outputs, 3), (3, linear.inputs), linear.outputs
        adapter.add(linear.weight, Term(*(np.ones(shape, np.float32) for shape in shapes)))
    return adapter


def run_windows(model, monkeypatch, quantization=None):
    """With contexts of several lengths. Every row has rotary offsets, and one has an adapter."""
    setup = ModelSetup(model, DummyWeights(), 100, np.ones(model.vocab_size, bool))
    options = EngineOptions(dtype="bfloat16", kv_cache_tokens=200, recurrent_states=8, quantization=quantization)
    with closing(TorchBackend(setup, replace(options, threads=1), "meta", Mode.GRAPHS)) as backend:
        adapter = backend.load_adapter(adapter_of_every_matrix(model))
        for length in (21, 4, 19):
            monkeypatch.setattr(trials, "_PROMPTS", (length, 3))
            window = trials._window(trials._no_choice(), model.features)
            offsets = [(0, np.zeros((length, 3), np.int32))]
            backend.update(replace(window, retired=window.rows, adapters=[adapter, None], rotary_offsets=offsets))
            for _ in range(2):
                backend.forward()
                backend.select(None)


@pytest.mark.parametrize(
    ("config", "quantization"),
    [(trials._INDEXED, None), (trials._MAMBA, "int8"), (trials._LATENT, None)],
    ids=["indexers and n-grams", "Mamba in int8", "latent attention"],
)
def test_a_graph_holds_the_same_work_in_every_window_that_replays_it(config, quantization, graphs, monkeypatch):
    run_windows(describe(Config(trials._SIZES | config)), monkeypatch, quantization)
    decoding = [traces for (variant, *_), traces in graphs.items() if len(variant) == 2]
    assert max(map(len, decoding)) > 1
    for first, *others in graphs.values():
        assert all(other.calls == first.calls for other in others)
