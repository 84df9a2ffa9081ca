"""The Backend protocol on a torch device."""

import importlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple, NoReturn

import numpy as np
import torch
from torch import Tensor

from logitry.backends.capacity import Capacity, state_count
from logitry.backends.protocol import PROGRESS, Alternatives, Changes, ModelSetup, Processing, PromptScores, StepLog
from logitry.backends.torch.batch import DeviceBatch, DeviceLog
from logitry.backends.torch.check.verdict import Mode, checked_mode
from logitry.backends.torch.devices import free_bytes, free_cached_memory, set_threads, usable_device, weights_dtype
from logitry.backends.torch.memory import Memory, bucket, repeat_last
from logitry.backends.torch.model.adapters import AdapterBank, TorchAdapter
from logitry.backends.torch.model.crops import CropQueries
from logitry.backends.torch.model.earlier import Earlier
from logitry.backends.torch.model.forward_pass import ForwardPass, LoadedStack, Recurrence
from logitry.backends.torch.model.kv_cache import KvStores
from logitry.backends.torch.model.loader import Loader
from logitry.backends.torch.model.ngram_table import MappedTable
from logitry.backends.torch.model.operands import HeadLayout
from logitry.backends.torch.model.packed import Tables
from logitry.backends.torch.model.queries import Queries
from logitry.backends.torch.model.sources import SourceAttention, Sources
from logitry.backends.torch.model.stack import TorchStack
from logitry.backends.torch.model.states import DeviceStates
from logitry.backends.torch.model.vision import TorchTower
from logitry.backends.torch.runners import CudaReplayer, Replayer, Runner
from logitry.backends.torch.selection import ranking
from logitry.backends.torch.selection.dispatch import TorchSelection
from logitry.backends.torch.sizing import choose_sizes
from logitry.backends.torch.table import DeviceTable
from logitry.backends.vision import Vision
from logitry.contract.errors import InvalidRequest
from logitry.contract.limits import MAX_LOGPROBS
from logitry.contract.masks import Masks
from logitry.contract.options import EngineOptions
from logitry.models import spec
from logitry.models.adapters.terms import Adapter
from logitry.models.borrowed import BorrowedModel
from logitry.models.files.weights import DummyWeights
from logitry.models.spec import DECODER


class _Planned(NamedTuple):
    queries: Queries
    attentions: dict[HeadLayout, Any]


class TorchBackend:
    def __init__(self, setup: ModelSetup, options: EngineOptions, device_name: str, mode: Mode | None = None) -> None:
        """Only the check itself gives a `mode`."""
        set_threads(options)
        device, rounds = usable_device(device_name), bool(options.quantization)
        self._memory, self._dtype = Memory(device), weights_dtype(options, device)
        mode = checked_mode(device, self._dtype) if mode is None else mode
        fused = mode >= Mode.KERNELS
        self._operations = importlib.import_module(f"{__package__}.model.{'fused' if fused else 'portable'}")
        self._adapters = AdapterBank(device, self._dtype)
        self._stacks = _load_stacks(setup, self._operations, device, self._dtype, rounds, self._adapters)
        self._decoder, model, length = self._stacks[DECODER], setup.model, setup.max_model_len
        ops = [block.op for block in model.decoder.blocks] if isinstance(model, spec.Model) else []
        attentions = [op for op in ops if isinstance(op, spec.Attention)]
        self._alignment_heads = {op.store: list(op.alignment_heads) for op in attentions if op.alignment_heads}
        self._ngram_tables = {
            op.store: MappedTable(op.table, setup.weights) for op in ops if isinstance(op, spec.NgramInput)
        }
        self._indexers = [op.indexer for op in attentions if isinstance(op, spec.IndexedAttention)]

        state_bytes = 4 * model.cache_sizes(length).recurrent
        states = state_count(state_bytes, free_bytes(device), options)
        recurrences = [op for op in ops if isinstance(op, spec.Recurrent)]
        self._states = DeviceStates(recurrences, states, self._memory) if recurrences else None
        replays = mode == Mode.GRAPHS and isinstance(model, spec.Model)  # borrowed code may wait for the device
        buckets = sorted({bucket(rows) for rows in range(1, options.max_num_seqs + 1)}, reverse=True)
        self.captured_rows: Sequence[int] = [min(rows, options.max_num_seqs) for rows in buckets if replays]
        slots, sliding, has_room_for_vision = choose_sizes(setup, options, device, self._dtype, len(self.captured_rows))
        self.capacity = Capacity(slots, sliding, states, state_bytes, model.source_stack)
        self._caches: dict[str, KvStores] = {}
        for name, stack in self._stacks.items():
            declared = (model.stack(name) if isinstance(model, spec.Model) else model).stores(length)
            self._caches[name] = KvStores(stack.stores, declared, slots, sliding, self._memory, self._dtype)

        self._table, self._step = DeviceTable(self._memory, setup.known_tokens), 0
        self._runner = (Runner if not replays else CudaReplayer if device.type == "cuda" else Replayer)(self._memory)
        kernels = importlib.import_module(f"{__package__}.selection.fused.selector").select if fused else None
        inherit = self._states.inherit if self._states else lambda batch: None
        self._selection = TorchSelection(self._logits, kernels, self._runner, self._memory, after=inherit)
        self.vision: Vision | None = None
        if isinstance(model, spec.Model) and model.vision:
            load_tower = partial(TorchTower, setup, self._memory, self._dtype, rounds)
            self.vision = Vision(model, load_tower if has_room_for_vision else _refuse_images)
            self._into_stream = model.into_stream

    def update(self, changes: Changes) -> None:
        self._runner.enter()
        memory, decoder, attention = self._memory, self._decoder, self._operations.Attention
        self._batch = batch = self._table.apply(changes, self._step)
        self._runner.bank = self._adapters.expect(self._table.adapters.values(), self._step)
        self._step = 0
        size = batch.size * decoder.width
        self._hidden = memory.buffer("hidden", size, self._dtype)[:size].view(batch.size, -1)
        self._selection.begin(batch, self._hidden)
        if self._states:
            self._states.update(changes, batch)
        for stores in self._caches.values():
            stores.update(changes.sliding)
        self._source_passes = [self._source_pass(name, changes) for name in changes.spans if name != DECODER]

        def planned(queries: Queries) -> _Planned:
            return _Planned(queries, {layout: attention(batch, queries, memory, layout) for layout in decoder.layouts})

        self._decoding = planned(Queries(batch, memory))
        self._opening, self._scored_count = None, 0
        chains = self._states and changes.groups["verifies"].any()  # of recurrent states, which run in order
        if len(spans := changes.spans[DECODER]) or changes.groups["follows"].any() or chains:
            crops = CropQueries.of(self._into_stream, changes, batch.size, memory) if changes.crops else None
            self._opening = planned(Queries(batch, memory, changes, crops))
            scored = np.flatnonzero(spans["scored"].repeat(spans["stop"] - spans["start"]))
            if len(scored):
                self._scored, self._scored_count = memory.upload(repeat_last(batch.size + scored)), len(scored)
                positions = np.arange(len(scored)).repeat(np.diff(changes.first_target))
                columns = changes.targets, positions, changes.targets[changes.first_target[:-1]]
                self._targets = ranking.Targets(*(memory.upload(repeat_last(each).astype(int)) for each in columns))

    def forward(self) -> None:
        self._runner.enter()
        self._prompt_scores: list[Tensor] = []
        while self._source_passes:
            self._source_passes.pop(0)()
        if self._step == 0 and self._opening:
            ngrams = {store: self._memory.upload(rows) for store, rows in self._read_ngrams(self._opening.queries)}
            self._decode(self._batch, *self._opening, ngrams, self._hidden, scored=self._scored_count > 0)
            return
        batch, queries = self._batch, self._decoding.queries
        ngrams = {store: self._memory.static(f"n-grams {store}", rows) for store, rows in self._read_ngrams(queries)}
        self._runner.run(self._graph_variant(), partial(self._decode, batch, *self._decoding, ngrams, self._hidden))

    def select(self, masks: Masks | None, processing: Processing | None = None) -> Callable[[], StepLog]:
        batch = self._batch
        self._selection.select(self._step, masks, processing)
        self._step += 1
        wait = self._runner.fetch([batch.log_words, *self._prompt_scores])
        return lambda: _step_log(wait(), batch.size)

    def load_adapter(self, adapter: Adapter) -> TorchAdapter:
        return self._adapters.load(adapter)

    def alignment_keys(self, slots: np.ndarray) -> np.ndarray:
        stores, places = self._caches[DECODER].stores, self._memory.upload(slots).long()
        keys = [stores[number].keys[places][:, heads] for number, heads in self._alignment_heads.items()]
        return torch.cat(keys, 1).float().cpu().numpy()

    def close(self) -> None:
        if self.vision:
            self.vision.close()
        # A closed engine may live on, and its tensors must not.
        self.__dict__ = {"capacity": self.capacity, "vision": None}
        free_cached_memory()

    def _graph_variant(self) -> tuple[int, int]:
        """What a decoding step's shapes depend on: its rows, and its context once an indexer has blocks to drop."""
        context = self._decoding.queries.context
        return self._batch.size, context if any(context > indexer.most_seen for indexer in self._indexers) else 0

    def _read_ngrams(self, queries: Queries) -> Iterator[tuple[int, np.ndarray]]:
        """The queries' embeddings in each table. This waits for the last step's tokens, so no graph can hold it."""
        for store, table in self._ngram_tables.items():
            earlier = Earlier(self._batch, queries, queries.inputs(self._batch, spare_slot=self.capacity.slots))
            yield store, table.embed(earlier.recent_tokens(table.order, table.boundary).cpu().numpy())

    def _source_pass(self, name: str, changes: Changes) -> Callable[[], Tensor]:
        spans, stack = changes.spans[name], self._stacks[name]
        sources = Sources(spans["stop"], self._memory)
        rows = changes.groups["first_row"][spans["group"]]
        inputs, adapters = sources.inputs(self._batch, rows, changes.features), self._batch.host.adapter[rows]
        attentions = {layout: SourceAttention(sources, layout) for layout in stack.layouts}

        def run() -> Tensor:
            self._adapters.begin(lambda: self._memory.upload(adapters)[sources.owners])
            return stack(ForwardPass(name, inputs, self._caches, attentions))

        return run

    def _logits(self, hidden: Tensor, adapters: Tensor) -> Tensor:
        self._adapters.begin(lambda: adapters)
        return self._decoder.logits(hidden)

    def _decode(
        self,
        batch: DeviceBatch,
        queries: Queries,
        attentions: Any,
        ngrams: dict[int, Tensor],
        hidden: Tensor,
        scored: bool = False,
    ) -> None:
        inputs = queries.inputs(batch, spare_slot=self.capacity.slots)
        earlier, states, is_opening = Earlier(batch, queries, inputs), self._states, queries.name == "opening"
        recurrence = Recurrence(states.stores, states.runs(batch, is_opening)) if states else None
        step = ForwardPass(DECODER, inputs, self._caches, attentions, earlier, recurrence, ngrams, aligns=scored)
        self._adapters.begin(lambda: batch.rows.adapter[queries.rows])
        outputs = self._decoder(step)
        hidden.copy_(outputs.index_select(0, queries.sources))
        if scored:
            adapters = batch.rows.adapter[queries.rows[self._scored]]
            self._prompt_scores = ranking.report_scored(self._logits, outputs[self._scored], adapters, self._targets)
        if step.alignment_queries:
            self._prompt_scores.append(torch.cat(step.alignment_queries, 1)[self._scored])


def _load_stacks(
    setup: ModelSetup,
    operations: ModuleType,
    device: torch.device,
    dtype: torch.dtype,
    rounds: bool,
    adapters: AdapterBank,
) -> dict[str, LoadedStack]:
    if isinstance(setup.model, BorrowedModel):
        from logitry.backends.torch.model.borrowed import BorrowedDecoder  # transformers is optional

        return {DECODER: BorrowedDecoder(setup.model, isinstance(setup.weights, DummyWeights), device, dtype)}
    tables: Tables = {}
    stacks: dict[str, LoadedStack] = {
        stack.name: TorchStack(stack, Loader(setup, stack.width, operations, device, dtype, rounds, adapters), tables)
        for stack in reversed(setup.model.stacks)  # so that the head comes first, whose table has spare rows
    }
    return dict(reversed(stacks.items()))


def _refuse_images() -> NoReturn:
    advice = "quantization='int8' or a smaller model would make room"
    raise InvalidRequest(f"the device's memory holds this model's text weights, but not its vision weights: {advice}")


def _step_log(fetched: list[Tensor], rows: int) -> StepLog:
    tokens, parents, ended, *columns, logprobs, ranks, likeliest, their_logprobs = (
        part.numpy() for part in DeviceLog.within(fetched[0], rows)
    )
    progress = np.asarray(np.rec.fromarrays(columns, dtype=PROGRESS))
    alternatives = Alternatives(likeliest.reshape(rows, MAX_LOGPROBS), their_logprobs.reshape(rows, MAX_LOGPROBS))
    prompt = [part.numpy() for part in fetched[1:]] or [part[:0] for part in (logprobs, ranks, *alternatives)]
    prompt_scores = PromptScores(prompt[0], prompt[1], Alternatives(*prompt[2:4]))
    return StepLog(tokens, parents, ended != 0, progress, logprobs, ranks, alternatives, prompt_scores, *prompt[4:])
