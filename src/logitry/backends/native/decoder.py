"""The model as phases: its buffers, and the order in which the kernels run."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from logitry.backends.native import records
from logitry.backends.native.library import Library
from logitry.backends.native.memory import allocate
from logitry.backends.native.packing import STORED_TYPES, input_bytes, pad, pad_heads, padded
from logitry.backends.native.products import Products
from logitry.backends.native.records import BLOCK_ROWS, PAGE_SLOTS, STRIP, Attention, Batch, Model, Norm, Product
from logitry.backends.native.settings import Settings
from logitry.backends.native.workers import Phase
from logitry.models import Checkpoint
from logitry.models.weights import Kind

_LINE = 64


class Decoder:
    """`phases` take a Batch as far as the last norm, and `head` makes logits from there."""

    def __init__(self, checkpoint: Checkpoint, settings: Settings, library: Library, batch: Batch) -> None:
        self._architecture = shape = checkpoint.architecture
        self._read = checkpoint.weights.read
        self._settings = settings
        self._batch = batch
        self._head_stride = padded(shape.head_width)
        self._rotated_positions = 0
        pages, layer_bytes = -(-settings.num_slots // PAGE_SLOTS), settings.slot_bytes // shape.layers * PAGE_SLOTS
        self._cache = allocate((pages, shape.layers, layer_bytes), np.uint8)
        self._residual = self._rows(4 * padded(shape.width))
        self._normed, self._mixed, self._inner = (
            self._rows(input_bytes(width, settings.precision, library.target))
            for width in (shape.width, shape.heads * self._head_stride, shape.inner_width)
        )
        self._model = self._shared(library)
        self._products = Products(self._model, settings, library.target)

        outputs = batch.field("output_count")
        self.phases: list[Phase] = [("gather", batch), ("embed", self._model)]
        for layer in range(shape.layers):
            # Once the last layer has stored their KV, the tokens that need no logits are done with.
            is_last = layer == shape.layers - 1
            rows = outputs if is_last else batch.field("token_count")
            blocks = batch.field("output_block_count" if is_last else "block_count")
            self.phases += [*self._attention(layer, rows, blocks), *self._mlp(layer, rows)]
        # A last norm can magnify a few inputs a hundredfold (GPT-2's does). Under int8, the head takes on half of that.
        moved = None
        if settings.precision == records.INT8:  # in powers of two, which round nothing
            moved = 2 ** np.rint(np.log2(np.abs(self._read("final_norm").astype(np.float32)).clip(0.01)) / 2)
        self.phases.append(self._norm("final_norm", 0, outputs, moved))
        self._head = self._products.add(partial(self._head_weights, moved), (shape.vocab_size, shape.width))
        self._head.set(rows=outputs, most_rows=BLOCK_ROWS, ending=records.TO_LOGITS, **_at("source", self._normed))
        self._model.set(head=int(self._head.field("weights")[0]))
        if padding := padded(shape.vocab_size) - shape.vocab_size:
            self._head.set(bias=np.repeat(np.array([0, -np.inf], np.float32), [shape.vocab_size, padding]))
        self._products.load()

    def head(self, first_row: int, logits: np.ndarray, wanted: np.ndarray) -> Phase:
        """The logits of up to BLOCK_ROWS outputs."""
        return "multiply", self._head.copy().set(first_row=first_row, wanted=wanted, **_at("target", logits))

    def cover(self, positions: int) -> None:
        """Have rotations for this many positions. A model may allow far more than are ever used."""
        if positions > self._rotated_positions and self._architecture.rope_frequencies:
            self._rotated_positions = max(2 * positions, 1024)
            angles = self._architecture.rotation_angles(self._rotated_positions).astype(np.float64)
            table = allocate((len(angles), 2, self._head_stride // 2), np.float32)
            table[:, 0, : angles.shape[1]], table[:, 1, : angles.shape[1]] = np.cos(angles), np.sin(angles)
            self._model.set(rotations=table)

    def _rows(self, size: int) -> np.ndarray:
        """An odd number of cache lines each, so that a tile's rows do not compete for the same sets."""
        return allocate((self._settings.token_capacity, (-(-size // _LINE) | 1) * _LINE), np.uint8)

    def _shared(self, library: Library) -> Model:
        shape, settings, size = self._architecture, self._settings, self._head_stride
        queries, scores = settings.block_tokens * shape.heads // shape.kv_heads, settings.max_length + 4 * STRIP
        # As `attend` divides it: a panel, then for each query its outputs, scores and total, then keys' addresses.
        attention_bytes = (
            4 * (STRIP * max(size, records.PANEL_VALUES) + queries * (size + scores + 2))
            + 8 * settings.block_tokens * scores
        )
        scratch_bytes = padded(max(attention_bytes, 4 * BLOCK_ROWS * max(size, 2 * STRIP)))
        return Model(
            batch=self._batch,
            threads=settings.threads,
            precision=settings.precision,
            cache_precision=settings.cache_precision,
            tiles=library.tiles,
            lightly_prefetched_rows=library.target.lightly_prefetched_rows,
            width=shape.width,
            residual=self._residual.view(np.float32),
            residual_stride=self._residual.strides[0] // 4,
            positions=None if shape.rope_frequencies else self._table(self._read("positions")),
            centred=shape.norm == "layer",
            epsilon=shape.norm_epsilon,
            kv_heads=shape.kv_heads,
            group_heads=shape.heads // shape.kv_heads,
            head_width=shape.head_width,
            head_stride=size,
            queries=allocate(settings.token_capacity * shape.heads * size * 4, np.uint8),
            token_capacity=settings.token_capacity,
            page_bytes=self._cache.strides[0],
            key_bytes=self._cache.strides[1] // (shape.kv_heads * 2 * PAGE_SLOTS),
            query_bytes=input_bytes(size, settings.cache_precision, library.target),
            input_bytes=input_bytes(STRIP, settings.precision, library.target),
            scratch=allocate(settings.threads * scratch_bytes, np.uint8),
            scratch_bytes=scratch_bytes,
        )

    def _table(self, rows: np.ndarray) -> np.ndarray:
        stored = STORED_TYPES[self._settings.cache_precision]
        return np.ascontiguousarray(pad(rows, (len(rows), padded(rows.shape[1]))), stored)

    def _head_weights(self, factors: np.ndarray | None) -> np.ndarray:
        weights, tied = self._read("embedding"), self._architecture.tied_head
        if not tied or self._settings.precision == records.INT8:
            self._model.set(embedding=self._table(weights))
        weights = weights if tied else self._read("head")
        return weights if factors is None else weights * factors.astype(weights.dtype)

    def _attention(self, layer: int, rows: np.ndarray, blocks: np.ndarray) -> list[Phase]:
        shape, size, cache = self._architecture, self._head_stride, self._cache[0, layer]
        tokens = self._batch.field("token_count")

        def heads(kind: Kind) -> np.ndarray:
            parts = [self._read(part, layer, kind) for part in ("query", "key", "value")]
            return pad_heads(np.concatenate(parts), shape.head_width)

        def output(kind: Kind) -> np.ndarray:
            stored = self._read("output", layer, kind)
            return stored if kind == "bias" else pad_heads(stored.T, shape.head_width).T

        project = self._product("query", heads, ((shape.heads + 2 * shape.kv_heads) * size, shape.width), size // STRIP)
        project.set(rows=tokens, ending=records.TO_ATTENTION, target=cache, **_at("source", self._normed))
        for part in ("query_norm", "key_norm") if shape.qk_norm else ():
            project.set(**{part: _floats(pad_heads(self._read(part, layer), shape.head_width))})
        attention = Attention(model=self._model, block_count=blocks, cache=cache, window=shape.windows[layer])
        return [
            self._norm("attention_norm", layer, tokens),
            ("multiply", project),
            ("attend", attention.set(**_at("target", self._mixed))),
            self._to_residual(self._product("output", output, (shape.width, shape.heads * size)), self._mixed, rows),
        ]

    def _mlp(self, layer: int, rows: np.ndarray) -> list[Phase]:
        shape = self._architecture
        parts, ending = (("up",), records.GELU) if shape.mlp == "gelu" else (("gate", "up"), records.GATED_SILU)

        def alternating_strips(kind: Kind) -> np.ndarray:
            arrays = [pad(self._read(part, layer, kind)) for part in parts]
            inputs = arrays[0].shape[1:]
            return np.stack([array.reshape(-1, STRIP, *inputs) for array in arrays], 1).reshape(-1, *inputs)

        up = self._product("up", alternating_strips, (len(parts) * padded(shape.inner_width), shape.width), len(parts))
        up.set(rows=rows, ending=ending, **_at("source", self._normed), **_at("target", self._inner))
        down = self._product("down", partial(self._read, "down", layer), shape.weight_shape("down"))
        return [self._norm("mlp_norm", layer, rows), ("multiply", up), self._to_residual(down, self._inner, rows)]

    def _norm(self, part: str, layer: int, rows: np.ndarray, divisors: np.ndarray | None = None) -> Phase:
        weight = _floats(self._read(part, layer))
        bias = _floats(self._read(part, layer, "bias")) if part in self._architecture.biased else np.zeros_like(weight)
        if divisors is not None:
            weight, bias = (_floats(values[: len(divisors)] / divisors) for values in (weight, bias))
        return "normalise", Norm(model=self._model, rows=rows, weight=weight, bias=bias, **_at("target", self._normed))

    def _product(self, part: str, read: Callable[[Kind], np.ndarray], shape: Any, unit_strips: int = 1) -> Product:
        product = self._products.add(partial(read, "weight"), shape, unit_strips)
        return product.set(bias=_floats(read("bias")) if part in self._architecture.biased else None)

    def _to_residual(self, product: Product, source: np.ndarray, rows: np.ndarray) -> Phase:
        ends = _at("source", source) | _at("target", self._residual)
        return "multiply", product.set(rows=rows, ending=records.TO_RESIDUAL, **ends)


def _floats(values: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(pad(values), np.float32)


def _at(name: str, rows: np.ndarray) -> dict[str, Any]:
    return {name: rows, f"{name}_stride": rows.strides[0]}
