"""A stack's phases while the blocks add them, with the buffers that they share."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from logitry.backends.native.constants import (
    ADDED,
    BLOCK_INT8,
    CACHE_LINE,
    ENCODED_BYTES,
    FLOAT32,
    PANEL,
    TASK_ROWS,
    UNPACKED_BYTES,
    padded,
)
from logitry.backends.native.formats import BlockFormat, WeightFormat
from logitry.backends.native.library import Library
from logitry.backends.native.memory import allocate
from logitry.backends.native.model.kv_cache import KvCache
from logitry.backends.native.model.matmuls import Inputs as Inputs
from logitry.backends.native.model.matmuls import Matmuls
from logitry.backends.native.model.packing import Matrix
from logitry.backends.native.model.rotations import Rotations
from logitry.backends.native.records.batch import Batch
from logitry.backends.native.records.clipping import Clipping
from logitry.backends.native.records.ops import LookupRecord, Matmul, Normalisation, Routing, Rows, StepContext
from logitry.backends.native.records.reordering import Reordering
from logitry.backends.native.settings import NativeSettings
from logitry.backends.native.workers import Phase
from logitry.models.files.quantised import FP8
from logitry.models.files.weights import FLOAT_TYPES, Weights, norm_factors, read_bounds, read_floats
from logitry.models.spec import Attention, Embedding, Linear, Logits, Norm, Pooled, Stack, Tensor

_COPIED_ROWS = 1024
_WIDENED = "Q8_0"  # the format of the block types that have none of their own


class StackPlan:
    def __init__(
        self, stack: Stack, weights: Weights, settings: NativeSettings, library: Library, batch: Batch
    ) -> None:
        self.stack, self.weights, self.settings, self.library, self.batch = stack, weights, settings, library, batch
        self.unquantised_format = library.formats[settings.dtype]
        self.phases: list[Phase] = []
        self.row_count, self.set_count = batch.field("token_count"), batch.field("set_count")
        self.step = StepContext(
            batch=batch, threads=settings.threads, lightly_prefetched_rows=library.target.lightly_prefetched_rows
        )
        self.most_tokens = settings.most_tokens(stack)
        self.kv_cache = KvCache(
            stack, settings.capacity, settings.max_model_len, settings.cache_encodings, self.most_tokens
        )
        self._last_store = max(stack.stores(settings.max_model_len), default=0)  # numbered in the blocks' order
        self._attentions_left = len(stack.attentions)
        self.rotations = Rotations()
        self.alignment_matmuls: list[tuple[Attention, Matmul]] = []
        self.matrices: dict[Matmul, Sequence[Matrix]] = {}  # which adapters' terms are laid out to match
        self._matmuls = Matmuls(weights, library, settings.threads)
        self._shared: dict[Any, Any] = {}
        self._scratch_bytes = 0
        self.stream = self.rows("stream", stack.width)

    def shared(self, key: Any, make: Callable[[], Any]) -> Any:
        """One thing for all the blocks that ask under the same key."""
        if key not in self._shared:
            self._shared[key] = make()
        return self._shared[key]

    def rows(self, name: str, width: int, encoding: int = FLOAT32, per_token: int = 1) -> Rows:
        # An odd number of cache lines each, so that a tile's rows do not compete for the same sets.
        stride = (-(-padded(width) // PANEL * ENCODED_BYTES[encoding] // CACHE_LINE) | 1) * CACHE_LINE
        shape = (self.most_tokens * per_token, stride)
        return rows_in(self.shared((name, encoding, shape), lambda: allocate(shape, np.uint8)), width, encoding)

    def reserve_scratch(self, size: int) -> None:
        self._scratch_bytes = max(self._scratch_bytes, padded(size))

    def mark_stored(self, store: int) -> None:
        """Once the last store has been written, later phases skip the tokens that are no outputs."""
        self._attentions_left -= 1
        if isinstance(self.stack.output, Pooled):  # whose attentions share stores
            is_last = not self._attentions_left
        else:
            is_last = store == self._last_store and isinstance(self.stack.output, Logits)
        if is_last:
            self.row_count, self.set_count = self.batch.field("output_count"), self.batch.field("output_set_count")

    def mark_embedded(self) -> None:
        self._embedded_at = len(self.phases)

    def embedded(self, encoding: int) -> Rows:
        """A copy of the stream as it was at `mark_embedded`."""

        def copy() -> Rows:
            record = self.normalise(None, self.stream, self.rows("embedded", self.stack.width, encoding))
            self.phases.insert(self._embedded_at, self.phases.pop())
            return record.target

        return self.shared(("embedded", encoding), copy)

    def look_up(self, embedding: Embedding, target: Rows, first_column: int = 0) -> LookupRecord:
        if isinstance(self.format_of(embedding.table), BlockFormat) and first_column % PANEL == 0:
            packed = self.shared((Matmul, embedding.table), lambda: self._packed_table(embedding.table))
            lookup = self.look_up_in(None, 0, embedding.scale, target)
            return lookup.set(matmul=packed, first_square=first_column // PANEL)
        table = self.shared(embedding.table, lambda: self._table(embedding.table))
        return self.look_up_in(table.ravel()[first_column:], table.shape[1], embedding.scale, target)

    def look_up_in(self, table: np.ndarray | None, table_width: int, scale: float, target: Rows) -> LookupRecord:
        lookup = LookupRecord(
            step=self.step, row_count=self.row_count, table=table, table_width=table_width, target=target
        )
        self.phases.append(("look_up", lookup.set(encoding=self.settings.encoding, scale=scale)))
        return lookup

    def normalise(self, norm: Norm | None, source: Rows, target: Rows) -> Normalisation:
        """With no norm, this only changes the encoding."""
        record = Normalisation(step=self.step, row_count=self.row_count, source=source, target=target)
        if norm:
            bias = read_floats(self.weights, norm.bias) if norm.bias else np.zeros(source.width, np.float32)
            factors = norm_factors(self.weights, norm, source.width)
            record.set(factors=_padded(factors), bias=_padded(bias), centred=norm.centred, epsilon=norm.epsilon)
        self.reserve_scratch(4 * padded(source.width))
        self.phases.append(("normalise", record))
        return record

    def reorder(self, source: Rows, columns: np.ndarray, target: Rows, routing: Routing | None = None) -> Rows:
        """Returns the target. `columns` are as in the record."""
        record = Reordering(step=self.step, row_count=self.row_count, routing=routing, source=source, target=target)
        self.phases.append(("reorder", record.set(columns=columns.astype(np.int32))))
        return target

    def format_of(self, tensor: Tensor) -> WeightFormat:
        """Blocks stay as they are stored. Floats follow the options, but bfloat16 would round an F16 file."""
        stored, formats, chosen = self.weights.stored_type(tensor), self.library.formats, self.settings.weight_format
        if stored is None or (stored in FLOAT_TYPES and (stored, chosen) != ("F16", "bfloat16")):
            # Fewer bytes pay where single rows are read from memory, and where unpacking has been measured.
            is_decoder = isinstance(self.stack.output, Logits) and self.library.target.has("avx2")
            return formats["bfloat12" if chosen == "bfloat16" and is_decoder else chosen]
        return formats.get(stored, formats[_WIDENED])

    def input_encoding(self, *linears: Linear) -> int:
        """In which to write rows that this Linear alone will read, or these experts'."""
        is_reordered = any(self.weights.input_order(linear.weight) is not None for linear in linears)
        return FLOAT32 if is_reordered or linears[0].input_bounds else self.format_of(linears[0].weight).input_encoding

    def is_in_blocks(self, tensor: Tensor) -> bool:
        return self.weights.stored_type(tensor) not in (None, *FLOAT_TYPES)

    def matmul(
        self,
        matrices: Sequence[Matrix],
        source: Rows | Inputs,
        weight_format: WeightFormat | None = None,
        padding: float = 0,
        routing: Routing | None = None,
    ) -> Matmul:
        """With a plain epilogue and no target yet. It is not among the phases, but any that prepares its inputs is."""
        inputs = source if callable(source) else lambda _: source
        if not weight_format:
            matrices, inputs = self._reordered(matrices, inputs, routing)
        formats = [weight_format] * (matrices[0].outputs // PANEL) if weight_format else self._formats(matrices)
        self.reserve_scratch(UNPACKED_BYTES + 4 * TASK_ROWS * matrices[0].unit_panels * PANEL)
        matmul = self._matmuls.add(matrices, formats, self._clipped(matrices[0], inputs), padding)
        self.matrices[matmul] = matrices
        return matmul.set(step=self.step, row_count=self.row_count, most_rows=self.most_tokens)

    def multiply(self, matrix: Matrix, source: Rows | Inputs, **epilogue: Any) -> None:
        self.phases.append(("multiply", self.matmul([matrix], source).set(**epilogue)))

    def load(self) -> None:
        self._matmuls.load()
        scratch = allocate(self.settings.threads * self._scratch_bytes, np.uint8)
        self.step.set(scratch=scratch, scratch_bytes=self._scratch_bytes)

    def _packed_table(self, tensor: Tensor) -> Matmul:
        """Packed apart from the step's weights, which are prefetched one after another."""
        apart, matrix = Matmuls(self.weights, self.library, self.settings.threads), Matrix.of(Linear(tensor))
        unused = [lambda encoding: self.rows("unused", 1, encoding)] * (matrix.outputs // PANEL)
        packed = apart.add([matrix], self._formats([matrix]), unused, 0)
        apart.load()
        return packed

    def _clipped(self, matrix: Matrix, inputs: Inputs) -> list[Inputs]:
        """Of each panel. Linears with equal bounds share their inputs."""

        def clip(number: int, low: float, high: float, encoding: int) -> Rows:
            source = inputs(FLOAT32)
            record = Clipping(step=self.step, row_count=self.row_count, source=source, low=low, high=high)
            self.phases.append(("clip", record.set(target=self.rows(f"clipped {number}", source.width, encoding))))
            return record.target

        panels, by_bounds = [inputs] * (matrix.outputs // PANEL), dict[tuple[float, float], Inputs]()
        for linear, rows in (part for part in matrix.parts if part[0].input_bounds):
            bounds = read_bounds(self.weights, linear.input_bounds)
            by_bounds.setdefault(bounds, functools.partial(clip, len(by_bounds), *bounds))
            for panel in np.unique(rows // PANEL):
                panels[panel] = by_bounds[bounds]
        return panels

    def _reordered(
        self, matrices: Sequence[Matrix], inputs: Inputs, routing: Routing | None
    ) -> tuple[Sequence[Matrix], Inputs]:
        """GPTQ can quantise a matrix's inputs in any order, and then its groups are whole only in that one."""
        found = [matrix.reordered(self.weights) for matrix in matrices]
        if not any(found):
            return matrices, inputs
        changed = [each or (matrix, np.arange(matrix.inputs)) for each, matrix in zip(found, matrices, strict=True)]
        columns = np.array([_padded(former) for _, former in changed])

        @functools.cache
        def reordered(encoding: int) -> Rows:
            target = self.rows("reordered", columns.shape[1], encoding, routing.chosen if routing else 1)
            return self.reorder(inputs(FLOAT32), columns, target, routing)

        return [matrix for matrix, _ in changed], reordered

    def _formats(self, matrices: Sequence[Matrix]) -> list[WeightFormat]:
        """Of each panel, the same for all the matrices. Where they differ, it is widened."""

        def widened(own: WeightFormat) -> WeightFormat:
            """One that takes any floats, and the same inputs."""
            wider = _WIDENED if own.input_encoding == BLOCK_INT8 else "bfloat16" if own.name == FP8 else own.name
            return self.library.formats[wider]

        def format_in(matrix: Matrix, tensor: Tensor) -> WeightFormat:
            own = self.format_of(tensor)
            return own if matrix.is_in_stored_order(self.weights, tensor) else widened(own)

        by_matrix = [[format_in(matrix, linear.weight) for linear, _ in matrix.parts] for matrix in matrices]
        own = [each[0] if len(set(each)) == 1 else widened(each[0]) for each in zip(*by_matrix, strict=True)]
        return matrices[0].formats(own, self.library.formats[_WIDENED])

    def _table(self, tensor: Tensor) -> np.ndarray:
        entries, width = tensor.shape
        table = allocate((entries + 1, padded(width)), self.unquantised_format.dtype)  # a lookup reads whole panels
        for start in range(0, entries, _COPIED_ROWS):
            rows = slice(start, min(start + _COPIED_ROWS, entries))
            table[rows, :width] = self.weights.read(tensor.rows(rows.start, rows.stop))
        return table


def rows_in(array: np.ndarray, width: int, encoding: int = FLOAT32) -> Rows:
    return Rows(
        data=array, stride=array.strides[0], width=width, encoding=encoding, panel_bytes=ENCODED_BYTES[encoding]
    )


def adding_to(rows: Rows, rescale: float = 1.0) -> Rows:
    return rows.copy().set(encoding=ADDED, rescale=rescale)


def _padded(vector: np.ndarray) -> np.ndarray:
    return np.pad(vector, (0, -len(vector) % PANEL))
