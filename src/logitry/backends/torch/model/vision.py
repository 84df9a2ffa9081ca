"""The vision stack, over one crop. It takes turns with the decoder's steps, a block at a time."""

import functools
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from logitry.backends.protocol import ModelSetup
from logitry.backends.torch.devices import wait_for_stream
from logitry.backends.torch.memory import Memory
from logitry.backends.torch.model import portable
from logitry.backends.torch.model.adapters import TorchAdapter
from logitry.backends.torch.model.blocks.attention import head_layout
from logitry.backends.torch.model.blocks.mlp import widening
from logitry.backends.torch.model.blocks.residual import TorchBlock
from logitry.backends.torch.model.blocks.stream import Stream
from logitry.backends.torch.model.forward_pass import ForwardPass
from logitry.backends.torch.model.kv_cache import KvStores
from logitry.backends.torch.model.loader import Loader
from logitry.backends.torch.model.queries import QueryInputs
from logitry.backends.torch.model.sources import SourceAttention, Sources
from logitry.backends.vision import Encoding, patch_offsets
from logitry.models import spec
from logitry.models.adapters.terms import Adapter
from logitry.models.spec.vision import width_after

_Step = Callable[[Tensor, np.ndarray], Tensor]  # of the rows and the places


class TorchTower:
    def __init__(self, setup: ModelSetup, memory: Memory, dtype: torch.dtype, rounds: bool) -> None:
        assert isinstance(setup.model, spec.Model) and setup.model.vision
        stack, patches, output = setup.model.vision, setup.model.patches, setup.model.into_stream
        self._memory, self._dtype = memory, dtype
        self._loader = Loader(setup, stack.width, portable, memory.device, dtype, rounds)
        self._read = functools.cache(self._loader.read)
        self._inputs = self._steps(patches.steps, patches.values)
        self._blocks = [TorchBlock(block, self._loader) for block in stack.blocks]
        self._taps = [(tap.after_blocks, self._steps(tap.steps, stack.width)) for tap in output.taps]
        self._output = self._steps((stack.norm, *output.steps) if stack.norm else output.steps, stack.width)
        layouts = {op.store: head_layout(op) for op in stack.attentions}
        self._layouts = set(map(head_layout, stack.attentions))
        self._caches = {spec.VISION: KvStores(layouts, stack.stores(0), 0, None, memory, dtype)}
        wait_for_stream(memory.device)  # the steps run on another stream

    def load_adapter(self, adapter: Adapter) -> TorchAdapter:
        return self._loader.adapters.load(adapter)

    def encode(self, patches: np.ndarray, places: np.ndarray, adapter: TorchAdapter | None = None) -> Encoding:
        self._loader.adapters.expect([adapter] if adapter else [], 1)
        self._loader.adapters.begin(lambda: self._memory.upload(np.array([adapter.number if adapter else 0])))
        sources = Sources(np.array([len(patches)]), self._memory)
        inputs = QueryInputs(sources.positions, sources.positions, sources.positions, idle=sources.positions < 0)
        inputs = inputs._replace(rotary_offsets=self._memory.upload(patch_offsets(places)))
        attentions = {layout: SourceAttention(sources, layout) for layout in self._layouts}
        step = ForwardPass(spec.VISION, inputs, self._caches, attentions)
        stream = Stream(step, self._inputs(self._upload(patches), places), portable)
        tapped: dict[Callable[..., Tensor], Tensor] = {}
        for count, block in enumerate(self._blocks, 1):
            wait_for_stream(self._memory.device)
            yield
            block(stream)
            tapped |= {tap: tap(stream.read(), places) for after, tap in self._taps if after == count}
        vectors = [self._output(stream.read(), places), *(tapped[tap] for _, tap in self._taps)]
        return torch.stack(vectors, 1).float().cpu().numpy()

    def _steps(self, steps: tuple[spec.Step, ...], width: int) -> _Step:
        loaded = [self._step(step, width_after(steps[:number], width)) for number, step in enumerate(steps)]
        return lambda rows, places: functools.reduce(lambda x, step: step(x, places), loaded, rows)

    def _step(self, step: spec.Step, width: int) -> _Step:
        loader = self._loader
        if isinstance(step, spec.Norm):
            norm = loader.norm(step, width)
            return lambda rows, _: portable.norm(rows, norm)
        if isinstance(step, spec.Linear):
            matrix = loader.matrix(step)
            return lambda rows, _: matrix(rows)
        if isinstance(step, spec.Mlp):
            widen, down = loader.matrix(*widening(step)), loader.matrix(step.down)
            return lambda rows, _: down(portable.activate(widen(rows), step.activation, gated=bool(step.gate)))
        return lambda rows, places: self._upload(step.apply(rows.float().cpu().numpy(), places, self._read))

    def _upload(self, rows: np.ndarray) -> Tensor:
        return self._memory.upload(rows).to(self._dtype)
