"""The model as phases: its weights packed, its buffers laid out, and the order in which the kernels run."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from logitry.backends.native import records
from logitry.backends.native.library import Library
from logitry.backends.native.memory import allocate
from logitry.backends.native.packing import GROUP_BYTES, STORED_TYPES, input_bytes, pack, pad, pad_heads, padded
from logitry.backends.native.records import BLOCK_ROWS, PAGE_SLOTS, STRIP, Attention, Batch, Model, Norm, Product
from logitry.backends.native.settings import Settings
from logitry.backends.native.workers import Phase
from logitry.checkpoint import Checkpoint
from logitry.checkpoint.weights import Kind

_CHUNK_BYTES = 26_000
_LINE = 64


class Decoder:
    """`phases` take a Batch as far as the last norm, and `head` makes logits from there."""

    def __init__(self, checkpoint: Checkpoint, settings: Settings, library: Library, batch: Batch) -> None:
        self._architecture = shape = checkpoint.architecture
        self._weights = checkpoint.weights
        self._settings = settings
        self._target = library.target
        self._batch = batch
        self._head_stride = padded(shape.head_width)
        self._rotated_positions = 0
        self._cache = allocate(
            (-(-settings.num_slots // PAGE_SLOTS), shape.layers, settings.slot_bytes // shape.layers * PAGE_SLOTS),
            np.uint8,
        )
        self._residual = self._rows(4 * padded(shape.width))
        self._normed, self._mixed, self._inner = (
            self._rows(input_bytes(width, settings.precision, library.target))
            for width in (shape.width, shape.heads * self._head_stride, shape.inner_width)
        )
        self._model = self._shared(library)
        self._products: list[tuple[dict[str, Any], Product]] = []
        self._packing: list[Callable[[], None]] = []
        self._arena = allocate(settings.weight_bytes, np.uint8)
        self._arena_used = 0

        self.phases: list[Phase] = [("gather", batch), ("embed", self._model)]
        outputs = batch.field("output_count")
        head_bias = np.where(np.arange(padded(shape.vocab_size)) < shape.vocab_size, 0, -np.inf).astype(np.float32)
        for layer in range(shape.layers):
            self._add_layer(layer)
        self.phases.append(self._norm("final_norm", 0, outputs))
        self._product(self._head_weights, self._normed, shape.width, shape.vocab_size, outputs, bias=head_bias)
        self._link_products()
        with ThreadPoolExecutor(min(settings.threads, 8)) as pool:
            list(pool.map(lambda job: job(), reversed(self._packing)))
        self._packing = []

    def head(self, first_row: int, logits: np.ndarray, wanted: np.ndarray) -> Phase:
        """The logits of up to BLOCK_ROWS outputs."""
        where = {"target": logits, "target_stride": logits.strides[0], "first_row": first_row, "most_rows": BLOCK_ROWS}
        return "multiply", Product(**self._products[-1][0] | where, ending=records.TO_LOGITS, wanted=wanted)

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
        queries = settings.block_tokens * shape.heads // shape.kv_heads
        scores = settings.max_length + 4 * STRIP
        attention_bytes = 4 * (STRIP * size + queries * (size + scores + 2)) + 8 * scores
        scratch_bytes = padded(max(attention_bytes, 4 * BLOCK_ROWS * max(size, 2 * STRIP)))
        return Model(
            batch=self._batch,
            threads=settings.threads,
            precision=settings.precision,
            cache_precision=settings.cache_precision,
            tiles=library.tiles,
            width=shape.width,
            residual=self._residual.view(np.float32),
            residual_stride=self._residual.strides[0] // 4,
            positions=None if shape.rope_frequencies else self._table(self._weights.read("positions")),
            centred=shape.norm == "layer",
            epsilon=shape.norm_epsilon,
            kv_heads=shape.kv_heads,
            group_heads=shape.heads // shape.kv_heads,
            head_width=shape.head_width,
            head_stride=size,
            queries=allocate(settings.token_capacity * shape.heads * size * 4, np.uint8),
            token_capacity=settings.token_capacity,
            page_bytes=self._cache.strides[0],
            scratch=allocate(settings.threads * scratch_bytes, np.uint8),
            scratch_bytes=scratch_bytes,
        )

    def _table(self, rows: np.ndarray) -> np.ndarray:
        stored = STORED_TYPES[self._settings.cache_precision]
        return np.ascontiguousarray(pad(rows, (len(rows), padded(rows.shape[1]))), stored)

    def _head_weights(self) -> np.ndarray:
        self._model.set(embedding=self._table(embedding := self._weights.read("embedding")))
        return embedding if self._architecture.tied_head else self._weights.read("head")

    def _add_layer(self, layer: int) -> None:
        shape, batch, size = self._architecture, self._batch, self._head_stride
        tokens, cache = batch.field("token_count"), self._cache[0, layer]
        # Once the last layer has stored their KV, the tokens that need no logits are done with.
        is_last = layer == shape.layers - 1
        rows = batch.field("output_count") if is_last else tokens
        blocks = batch.field("output_block_count" if is_last else "block_count")

        def read(part: str, kind: Kind = "weight") -> np.ndarray:
            return self._weights.read(part, layer, kind)

        def heads(kind: Kind) -> np.ndarray:
            return pad_heads(np.concatenate([read(part, kind) for part in ("query", "key", "value")]), shape.head_width)

        def output(kind: Kind) -> np.ndarray:
            return read("output", kind) if kind == "bias" else pad_heads(read("output").T, shape.head_width).T

        def up(kind: Kind) -> np.ndarray:
            if shape.mlp == "gelu":
                return read("up", kind)
            gate, value = pad(read("gate", kind)), pad(read("up", kind))  # in alternate strips
            return np.stack([half.reshape(-1, STRIP, *gate.shape[1:]) for half in (gate, value)], 1).reshape(
                -1, *gate.shape[1:]
            )

        def product(part: str, make: Callable[[Kind], np.ndarray], *where: Any, **fields: Any) -> Phase:
            bias = _floats(make("bias")) if part in shape.biased else None
            return self._product(partial(make, "weight"), *where, bias=bias, **fields)

        norms = ("query_norm", "key_norm") if shape.qk_norm else ()
        to_attention: dict[str, Any] = {part: _floats(pad_heads(read(part), shape.head_width)) for part in norms}
        to_attention |= {"ending": records.TO_ATTENTION, "target": cache, "unit_strips": size // STRIP}
        to_residual = {"ending": records.TO_RESIDUAL, **_target(self._residual)}
        gated = shape.mlp == "gated_silu"
        to_inner = {
            "ending": records.GATED_SILU if gated else records.GELU,
            "unit_strips": 1 + gated,
            **_target(self._inner),
        }
        self.phases += [
            self._norm("attention_norm", layer, tokens),
            product(
                "query",
                heads,
                self._normed,
                shape.width,
                (shape.heads + 2 * shape.kv_heads) * size,
                tokens,
                **to_attention,
            ),
            (
                "attend",
                Attention(
                    model=self._model,
                    block_count=blocks,
                    cache=cache,
                    window=shape.windows[layer],
                    **_target(self._mixed),
                ),
            ),
            product("output", output, self._mixed, shape.heads * size, shape.width, rows, **to_residual),
            self._norm("mlp_norm", layer, rows),
            product("up", up, self._normed, shape.width, (1 + gated) * padded(shape.inner_width), rows, **to_inner),
            product("down", partial(read, "down"), self._inner, shape.inner_width, shape.width, rows, **to_residual),
        ]

    def _norm(self, part: str, layer: int, rows: np.ndarray) -> Phase:
        weight = _floats(self._weights.read(part, layer))
        bias = _floats(self._weights.read(part, layer, "bias")) if part in self._architecture.biased else 0 * weight
        return "normalise", Norm(model=self._model, rows=rows, weight=weight, bias=bias, **_target(self._normed))

    def _product(
        self,
        read: Callable[[], np.ndarray],
        source: np.ndarray,
        inputs: int,
        outputs: int,
        rows: np.ndarray,
        **fields: Any,
    ) -> Phase:
        precision = self._settings.precision
        strips, depth, group_bytes = padded(outputs) // STRIP, padded(inputs) // STRIP, GROUP_BYTES[precision]
        start, self._arena_used = self._arena_used, self._arena_used + strips * depth * group_bytes
        weights = self._arena[start : self._arena_used].reshape(strips, depth, group_bytes)
        self._packing.append(lambda: pack(read(), weights, precision, self._target))
        fields = {"unit_strips": 1} | fields
        fields |= {
            "model": self._model,
            "rows": rows,
            "most_rows": self._settings.token_capacity,
            "source": source,
            "source_stride": source.strides[0],
            "depth": depth,
            "weights": weights,
            "units": strips // fields["unit_strips"],
            "group_bytes": group_bytes,
            "chunk_depth": -(-depth // -(-depth // max(_CHUNK_BYTES // group_bytes, 1))),
        }
        self._products.append((fields, Product(**fields)))
        return "multiply", self._products[-1][1]

    def _link_products(self) -> None:
        """Let each product prefetch the start of the next."""
        for (fields, product), (following, _) in pairwise([*self._products, self._products[0]]):
            weights, units = following["weights"], following["units"]
            fields |= {"then": weights, "then_home_bytes": units // self._settings.threads * (weights.nbytes // units)}
            product.set(**fields)


def _floats(values: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(pad(values), np.float32)


def _target(rows: np.ndarray) -> dict[str, Any]:
    return {"target": rows, "target_stride": rows.strides[0]}
