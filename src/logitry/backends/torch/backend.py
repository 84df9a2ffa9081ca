"""The Backend protocol on a torch device."""

import importlib
from collections.abc import Callable, Sequence
from functools import cache, partial
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from logitry.backends.footprint import state_count
from logitry.backends.protocol import (
    PROGRESS,
    Alternatives,
    Changes,
    Guidance,
    ModelSetup,
    Processing,
    PromptScores,
    Sources,
    StepLog,
)
from logitry.backends.torch.batch import Batch, Log
from logitry.backends.torch.cache import allocate_cache
from logitry.backends.torch.check.verdict import Mode, checked_mode
from logitry.backends.torch.decoder import SpecDecoder
from logitry.backends.torch.devices import free_bytes, usable_device, weights_dtype
from logitry.backends.torch.forward_pass import Decoder, ForwardPass, Recurrence
from logitry.backends.torch.loader import Loader
from logitry.backends.torch.memory import Memory, bucket, repeat_last
from logitry.backends.torch.queries import Queries
from logitry.backends.torch.runners import CudaReplayer, Replayer, Runner
from logitry.backends.torch.selection import ranking
from logitry.backends.torch.selection.dispatch import Selection
from logitry.backends.torch.states import States
from logitry.backends.torch.table import DeviceTable
from logitry.contract.limits import MAX_LOGPROBS
from logitry.contract.options import EngineOptions
from logitry.models.borrowed import BorrowedModel
from logitry.models.files.weights import DummyWeights
from logitry.resources.machine import usable_cores


class TorchBackend:
    def __init__(self, setup: ModelSetup, options: EngineOptions, device: str, mode: Mode | None = None) -> None:
        """Only the check itself gives a `mode`."""
        torch.set_num_threads(options.threads or min(torch.get_num_threads(), usable_cores()))
        self._memory = Memory(usable_device(device))
        self._dtype = weights_dtype(options, self._memory.device)
        mode = checked_mode(self._memory.device, self._dtype) if mode is None else mode
        on_cuda, fused = self._memory.device.type == "cuda", mode >= Mode.KERNELS
        self._operations = importlib.import_module(f"{__package__}.{'fused' if fused else 'portable'}")
        self._decoder = _load_decoder(setup, self._operations, self._memory.device, self._dtype)
        self.state_bytes = 4 * setup.model.row_state
        self.num_states = state_count(self.state_bytes, free_bytes(self._memory.device), options)
        deltas = [] if isinstance(setup.model, BorrowedModel) else setup.model.decoder.deltas
        self._states = States(deltas, self.num_states, self._memory) if deltas else None
        replays = mode == Mode.GRAPHS and not isinstance(
            setup.model, BorrowedModel
        )  # whose code may wait for the device
        buckets = sorted({bucket(rows) for rows in range(1, options.max_num_seqs + 1)}, reverse=True)
        self.captured_rows: Sequence[int] = [min(rows, options.max_num_seqs) for rows in buckets if replays]
        self.num_slots, self._stores = allocate_cache(
            self._decoder.stores, setup, options, self._memory.device, self._dtype, len(self.captured_rows)
        )
        self._table, self._step = DeviceTable(self._memory, setup.known_tokens), 0
        self._runner = (Runner if not replays else CudaReplayer if on_cuda else Replayer)(self._memory)
        kernels = importlib.import_module(f"{__package__}.selection.fused.selector").select if fused else None
        inherit = self._states.inherit if self._states else lambda batch: None
        self._selection = Selection(self._decoder.logits, kernels, self._runner, self._memory, after=inherit)

    def encode(self, sources: Sources) -> None:
        assert isinstance(self._decoder, SpecDecoder) and self._decoder.encoder
        self._runner.enter()
        self._decoder.encoder(sources, self._stores, self._memory)

    def update(self, changes: Changes) -> None:
        self._runner.enter()
        memory, decoder, attention = self._memory, self._decoder, self._operations.Attention
        self._batch = batch = self._table.apply(changes, self._step)
        self._step = 0
        size = batch.size * decoder.width
        self._hidden = memory.buffer("hidden", size, self._dtype)[:size].view(batch.size, -1)
        self._selection.begin(batch, self._hidden)
        if self._states:
            self._states.update(changes, batch)

        def planned(queries: Queries) -> tuple[Queries, Any]:
            return queries, {layout: attention(batch, queries, memory, layout) for layout in decoder.layouts}

        self._decoding = planned(Queries(batch, memory))
        self._opening, self._scored_count = None, 0
        chains = self._states and changes.groups["verifies"].any()  # of recurrent states, which run in order
        if len(changes.spans) or changes.groups["follows"].any() or chains:
            self._opening = planned(Queries(batch, memory, changes))
            scored = np.flatnonzero(changes.spans["scored"].repeat(changes.spans["stop"] - changes.spans["start"]))
            if len(scored):
                self._scored, self._scored_count = memory.upload(repeat_last(batch.size + scored)), len(scored)
                positions = np.arange(len(scored)).repeat(np.diff(changes.first_target))
                columns = changes.targets, positions, changes.targets[changes.first_target[:-1]]
                self._targets = ranking.Targets(*(memory.upload(repeat_last(each).astype(int)) for each in columns))

    def forward(self) -> None:
        self._runner.enter()
        self._prompt_scores: list[Tensor] = []
        if self._step == 0 and self._opening:
            self._decode(self._batch, *self._opening, self._hidden, scored=self._scored_count > 0)
        else:
            self._runner.run(self._batch.size, partial(self._decode, self._batch, *self._decoding, self._hidden))

    def select(self, guidance: Guidance | None, processing: Processing | None = None) -> Callable[[], StepLog]:
        batch = self._batch
        self._selection.select(self._step, guidance, processing)
        self._step += 1
        wait = self._runner.fetch([batch.log_words, *self._prompt_scores])
        return lambda: _step_log(wait(), batch.size)

    def close(self) -> None:
        self.__dict__ = {"num_slots": self.num_slots}  # a closed engine may live on, and its tensors must not
        torch.cuda.empty_cache()

    def _decode(self, batch: Batch, queries: Queries, attentions: Any, hidden: Tensor, scored: bool = False) -> None:
        inputs = queries.inputs(batch, spare_slot=self.num_slots)
        states, recent_slots = self._states, cache(partial(queries.recent_slots, batch, inputs))
        runs = states.runs(batch, is_opening=queries.name == "opening") if states else []
        recurrence = Recurrence(recent_slots, states.stores if states else {}, runs)
        outputs = self._decoder(ForwardPass(inputs, self._stores, attentions, recurrence))
        hidden.copy_(outputs.index_select(0, queries.sources))
        if scored:
            self._prompt_scores = ranking.report_scored(self._decoder.logits, outputs[self._scored], self._targets)


def _load_decoder(setup: ModelSetup, operations: ModuleType, device: torch.device, dtype: torch.dtype) -> Decoder:
    if isinstance(setup.model, BorrowedModel):
        from logitry.backends.torch.borrowed import BorrowedDecoder  # transformers is optional

        return BorrowedDecoder(setup.model, isinstance(setup.weights, DummyWeights), device, dtype)
    return SpecDecoder(setup.model, Loader(setup, setup.model.decoder.width, operations, device, dtype))


def _step_log(fetched: list[Tensor], rows: int) -> StepLog:
    tokens, parents, ended, *columns, logprobs, ranks, likeliest, their_logprobs = (
        part.numpy() for part in Log.within(fetched[0], rows)
    )
    progress = np.asarray(np.rec.fromarrays(columns, dtype=PROGRESS))
    alternatives = Alternatives(likeliest.reshape(rows, MAX_LOGPROBS), their_logprobs.reshape(rows, MAX_LOGPROBS))
    prompt = [part.numpy() for part in fetched[1:]] or [part[:0] for part in (logprobs, ranks, *alternatives)]
    prompt_scores = PromptScores(prompt[0], prompt[1], Alternatives(*prompt[2:]))
    return StepLog(tokens, parents, ended != 0, progress, logprobs, ranks, alternatives, prompt_scores)
