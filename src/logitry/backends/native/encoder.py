"""The encoder as phases: sources one after another, with no padding, into the decoder's KV cache."""

import functools
from dataclasses import replace

import numpy as np

from logitry.backends.native.blocks.attention import matrix_of_heads
from logitry.backends.native.constants import TO_HEADS, padded
from logitry.backends.native.decoder import Decoder
from logitry.backends.native.kv_cache import key_bytes
from logitry.backends.native.library import Library
from logitry.backends.native.memory import Record
from logitry.backends.native.plan import Plan
from logitry.backends.native.records.batch import Batch, QuerySet, Token
from logitry.backends.native.records.ops import Heads, Rows
from logitry.backends.native.settings import Settings
from logitry.backends.native.stack import add_stack
from logitry.backends.native.workers import Program
from logitry.backends.protocol import Sources
from logitry.models.files.weights import Weights
from logitry.models.spec import Model


class Encoder:
    """Its own keys and values are of no use after their block, so they go to a small cache: a slot for each row."""

    def __init__(self, model: Model, weights: Weights, settings: Settings, library: Library, decoder: Decoder) -> None:
        assert model.encoder
        capacity = settings.token_capacity + settings.max_length
        self._set_tokens, self._rows = settings.set_tokens, np.arange(capacity + 1, dtype=np.int32)
        self._tokens, self._destinations = _array_of(Token, capacity), _array_of(Token, capacity)
        self._sets = _array_of(QuerySet, capacity)
        self._batch = Batch(tokens=self._tokens, query_sets=self._sets)
        own_settings = replace(settings, num_slots=capacity, token_capacity=capacity)
        plan = Plan(model.encoder.stack, weights, own_settings, library, self._batch)
        lookup = decoder.lookup.copy().set(step=plan.step, row_count=plan.row_count, target=plan.stream)
        plan.phases.append(("look_up", lookup))
        add_stack(plan)

        @functools.cache
        def outputs(encoding: int) -> Rows:
            return plan.normalise(plan.stack.norm, plan.stream, plan.rows("input", plan.stack.width, encoding)).target

        readers = {op.store: op for op in model.decoder.attentions if op.over_source}
        for memory in model.encoder.memories:
            op = readers[memory.store]
            heads = Heads(
                batch=Batch(tokens=self._destinations),
                kv_heads=op.kv_heads,
                head_stride=padded(op.head_width),
                cache=decoder.kv_cache.stores[op.store],
                page_bytes=decoder.kv_cache.page_bytes,
                key_bytes=key_bytes(op, settings.encoding),
                cache_encoding=settings.encoding,
            )
            plan.multiply(matrix_of_heads(op, [memory.key, memory.value]), outputs, epilogue=TO_HEADS, heads=heads)
        plan.load()
        self._program = Program(library, plan.phases)

    def program_for(self, sources: Sources) -> Program:
        """Its last run must have ended."""
        count, lengths = len(sources.tokens), sources.lengths
        tokens, rows, ends = self._tokens[:count], self._rows[:count], lengths.cumsum().repeat(lengths)
        tokens["id"], tokens["slot"], tokens["source_length"] = sources.tokens, rows, lengths.repeat(lengths)
        tokens["position"] = rows - ends + tokens["source_length"]
        tokens["prompt_slots"] = self._rows.ctypes.data + ends * self._rows.itemsize
        self._destinations["slot"][:count] = sources.slots
        firsts = np.flatnonzero(tokens["position"] % self._set_tokens == 0)
        sets = self._sets[: len(firsts)]
        sets["first"], sets["count"] = firsts, np.diff(firsts, append=count)
        self._batch.set(token_count=count, output_count=count, set_count=len(sets), output_set_count=len(sets))
        return self._program


def _array_of(record: type[Record], count: int) -> np.ndarray:
    """For numpy to fill in by the fields' names."""
    return record.array(count).view([(name, np.int64) for name in record.layout()])[:, 0]
