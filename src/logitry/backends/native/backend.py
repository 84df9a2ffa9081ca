"""The Backend protocol on the CPU. A step is a program for each stack and one to select, with no Python in between."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from logitry.backends.native.library import load_library
from logitry.backends.native.model.adapters import NativeAdapter, load_adapter
from logitry.backends.native.model.stack import NativeStack
from logitry.backends.native.model.states import states_record
from logitry.backends.native.model.vision import NativeTower
from logitry.backends.native.selection import NativeSelection
from logitry.backends.native.settings import choose_settings
from logitry.backends.native.table import NativeTable
from logitry.backends.native.workers import Workers
from logitry.backends.protocol import Changes, ModelSetup, Processing, StepLog
from logitry.backends.vision import Vision
from logitry.contract.masks import Masks
from logitry.contract.options import EngineOptions
from logitry.models.adapters.terms import Adapter
from logitry.models.spec import DECODER, Model


class NativeBackend:
    captured_rows: Sequence[int] = ()

    def __init__(self, setup: ModelSetup, options: EngineOptions, workers: Workers | None = None) -> None:
        """Two models that take turns should share their `workers`, which spin for a while after a step."""
        assert isinstance(setup.model, Model)  # choose_backend sends the others to torch
        library, settings = load_library(), choose_settings(setup.model, setup.max_model_len, options)
        self.capacity = settings.capacity
        states = states_record(self.capacity.states, settings.step_tokens)
        self._table = NativeTable(states)
        stacks: dict[str, NativeStack] = {}
        for stack in reversed(setup.model.stacks):
            crops = setup.model.into_stream if setup.model.vision else None
            stacks[stack.name] = NativeStack(
                stack, setup.weights, settings, library, self._table.record, states, stacks, crops
            )
        self._stacks = dict(reversed(stacks.items()))
        self._selection = NativeSelection(stacks[DECODER], setup.known_tokens, settings, library)
        self._due = self._every_step = [stacks[DECODER]]  # the stacks that the next step runs
        self._alignment = stacks[DECODER].alignment
        self._forwarded = self._selected = 0  # the marks of the last stack and of the last selection
        self.workers = workers or Workers(library, settings.threads)
        load_tower = partial(NativeTower, setup.model, setup.weights, settings, library, self.workers)
        self.vision = Vision(setup.model, load_tower) if setup.model.vision else None

    def update(self, changes: Changes) -> None:
        self.workers.wait(self._selected)  # the engine's thread would help with that step anyway
        self._table.apply(changes)
        for stack in self._stacks.values():
            stack.update(changes, self._table.adapters.values())
        self._due = [stack for name, stack in self._stacks.items() if name in changes.spans]
        self._selection.update(changes)

    def forward(self) -> None:
        for stack in self._due:
            self._forwarded = self.workers.submit(stack.program)
        self._due = self._every_step

    def select(self, masks: Masks | None, processing: Processing | None = None) -> Callable[[], StepLog]:
        if masks is not None:
            bits, satisfied, exhausted, thinking = masks
            self._table.record.set(masks=bits, satisfied=satisfied, exhausted=exhausted, thinking=thinking)
        mark = self._selected = self._selection.start(self.workers, processing)
        log = self._selection.log
        if self._alignment and self._alignment.scored:  # now, since the next step writes over them
            self.workers.wait(self._forwarded)
            log = log._replace(alignment_queries=self._alignment.take_queries())

        def wait() -> StepLog:
            self.workers.wait(mark)
            return log

        return wait

    def load_adapter(self, adapter: Adapter) -> NativeAdapter:
        return load_adapter(adapter, [stack.sites for stack in self._stacks.values()])

    def alignment_keys(self, slots: np.ndarray) -> np.ndarray:
        assert self._alignment
        return self._alignment.keys(slots)

    def close(self) -> None:
        if self.vision:
            self.vision.close()
        self.workers.close()
