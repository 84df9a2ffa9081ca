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
    NO_TOKEN,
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
from logitry.backends.torch import portable, ranking
from logitry.backends.torch.batch import Batch, Log
from logitry.backends.torch.cache import allocate_cache
from logitry.backends.torch.decoder import SpecDecoder
from logitry.backends.torch.devices import free_bytes, runs_triton, usable_device, weights_dtype
from logitry.backends.torch.loader import Loader
from logitry.backends.torch.memory import Memory, bucket, repeat_last
from logitry.backends.torch.queries import Queries
from logitry.backends.torch.runners import CudaReplayer, Replayer, Runner
from logitry.backends.torch.states import States
from logitry.backends.torch.step import Decoder, Recurrence, Step
from logitry.backends.torch.table import Table
from logitry.contract.limits import MAX_LOGPROBS
from logitry.contract.options import EngineOptions
from logitry.models.borrowed import BorrowedModel
from logitry.models.files.weights import DummyWeights
from logitry.resources.machine import usable_cores


class TorchBackend:
    def __init__(self, setup: ModelSetup, options: EngineOptions, device: str) -> None:
        torch.set_num_threads(options.threads or min(torch.get_num_threads(), usable_cores()))
        self._memory = Memory(usable_device(device))
        on_cuda, fused = self._memory.device.type == "cuda", runs_triton(self._memory.device)
        self._operations = importlib.import_module(f"{__package__}.{'fused' if fused else 'portable'}")
        self._dtype = weights_dtype(options, self._memory.device)
        self._decoder = _load_decoder(setup, self._operations, self._memory.device, self._dtype)
        self.state_bytes = 4 * setup.model.row_state
        self.num_states = state_count(self.state_bytes, free_bytes(self._memory.device), options)
        deltas = [] if isinstance(setup.model, BorrowedModel) else setup.model.decoder.deltas
        self._states = States(deltas, self.num_states, self._memory) if deltas else None
        replays = fused and not isinstance(setup.model, BorrowedModel)  # whose code may wait for the device
        buckets = sorted({bucket(rows) for rows in range(1, options.max_num_seqs + 1)}, reverse=True)
        self.captured_rows: Sequence[int] = [min(rows, options.max_num_seqs) for rows in buckets if replays]
        self.num_slots, self._stores = allocate_cache(
            self._decoder.stores, setup, options, self._memory.device, self._dtype, len(self.captured_rows)
        )
        self._table, self._step = Table(self._memory, setup.known_tokens), 0
        self._selector, self._portable_selector = (each.Selector(self._memory) for each in (self._operations, portable))
        self._runner = (Runner if not replays else CudaReplayer if on_cuda else Replayer)(self._memory)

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
        self._planned: set[Any] = set()  # the selectors that know the batch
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
        if guidance:
            batch.guide(guidance)
        if processing or batch.host.is_steered.any():
            self._select(self._plan(self._portable_selector), batch, self._hidden, self._step, processing)
        elif batch.host.live.any():
            variant = (batch.size, len(batch.owners), batch.widest, batch.wants_ranks, batch.wants_alternatives)
            self._runner.run(
                variant, partial(self._select, self._plan(self._selector), batch, self._hidden, self._step)
            )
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
        outputs = self._decoder(Step(inputs, self._stores, attentions, recurrence))
        hidden.copy_(outputs.index_select(0, queries.sources))
        if scored:
            self._prompt_scores = ranking.report_scored(self._decoder.logits, outputs[self._scored], self._targets)

    def _plan(self, selector: Any) -> Any:
        if selector not in self._planned:
            self._planned.add(selector)
            selector.plan(self._batch)
        return selector

    def _select(self, selector: Any, batch: Batch, hidden: Tensor, *arguments: Any) -> None:
        batch.log_words.zero_()  # a selector writes only the columns that its rows use
        batch.log.tokens.fill_(NO_TOKEN)
        logits = self._decoder.logits(hidden)
        ranking.report_candidates(batch, logits, selector.select(batch, logits, *arguments))
        if self._states:
            self._states.inherit(batch)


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
