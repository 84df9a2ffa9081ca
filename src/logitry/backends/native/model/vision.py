"""The vision stack, over one crop. Its phases take turns with the decoder's steps, so long ones run in pieces."""

import functools
import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from logitry.backends.capacity import Capacity, longest_crop
from logitry.backends.native.constants import PANEL, QUERY_ROWS, padded
from logitry.backends.native.library import Library
from logitry.backends.native.memory import allocate
from logitry.backends.native.model.adapters import NativeAdapter, Sites, load_adapter
from logitry.backends.native.model.blocks import add_block, mlp
from logitry.backends.native.model.crops import SPLICE
from logitry.backends.native.model.packing import Matrix
from logitry.backends.native.model.plan import StackPlan, adding_to
from logitry.backends.native.records.batch import Batch, QuerySet, TokenRecord
from logitry.backends.native.records.ops import AttentionRecord, Matmul, Normalisation, Rows, WholeProjection
from logitry.backends.native.records.pooling import Texts
from logitry.backends.native.records.reordering import Reordering
from logitry.backends.native.records.vision import PhasePiece
from logitry.backends.native.settings import NativeSettings
from logitry.backends.native.workers import Phase, Program, Workers
from logitry.backends.vision import Encoding, patch_offsets
from logitry.models.adapters.terms import Adapter
from logitry.models.files.weights import Weights, read_floats
from logitry.models.spec import Linear, Mlp, Model, Norm, Rearrangement, Step, Tap
from logitry.models.spec.vision import width_after

_PIECE_PRODUCTS = 1 << 30  # for each thread: some tens of milliseconds


class NativeTower:
    def __init__(
        self, model: Model, weights: Weights, settings: NativeSettings, library: Library, workers: Workers
    ) -> None:
        assert model.vision
        stack, patches, output = model.vision, model.patches, model.into_stream
        most = min(longest_crop(model), settings.max_length) * patches.merge**2
        settings = replace(settings, step_tokens=0, max_model_len=most, capacity=Capacity(most), set_tokens=QUERY_ROWS)
        batch = Batch(set_tokens=QUERY_ROWS, tokens=TokenRecord.array(most), query_sets=QuerySet.array(most))
        self._plan = plan = StackPlan(stack, weights, settings, library, batch)
        self._library, self._workers, self._read = (
            library,
            workers,
            functools.cache(lambda it: read_floats(weights, it)),
        )
        self._stages: list[Program | Callable[[np.ndarray], None]] = []  # a phase, or the host's work on the places
        self._row_count = np.zeros(1, np.int64)  # in the steps, which merge rows
        self._names = map("step {}".format, itertools.count())

        slots = plan.kv_cache.slot_maps.setdefault("step", np.zeros(most, np.int32))
        slots[:] = np.arange(most)
        self._texts = Texts(batch=batch, slots=slots, typed=TokenRecord.array(most), bounds=allocate(2, np.int64))
        self._texts.set(count=1, only_mode=-1, tokens=slots, types=slots, skipped=np.zeros(1, np.int64))
        plan.phases.append(("gather_texts", self._texts))
        self._patches = plan.rows("patches", patches.values)
        self._add_steps(patches.steps, self._patches, plan.stream)
        tapped: dict[Tap, Rows] = {}
        for count, block in enumerate(stack.blocks, 1):
            add_block(plan, block, adding_to(plan.stream))
            tapped |= {tap: self._add_steps(tap.steps, plan.stream) for tap in output.taps if tap.after_blocks == count}
        own = self._add_steps((stack.norm, *output.steps) if stack.norm else output.steps, plan.stream)
        self._outputs = [own, *(tapped[tap] for tap in output.taps)]
        self._end_phases()
        plan.load()
        self._sites, self._piece = Sites(plan, [], None), PhasePiece()
        self._run_piece = Program(library, [("run_piece", self._piece)])
        library.kernel(SPLICE)  # now, or the decoder's step would wait for the compiler

    def load_adapter(self, adapter: Adapter) -> NativeAdapter:
        return load_adapter(adapter, [self._sites])

    def encode(self, patches: np.ndarray, places: np.ndarray, adapter: NativeAdapter | None = None) -> Encoding:
        adapters = np.full(len(patches), adapter.address if adapter else 0, np.int64)
        self._texts.set(lengths=np.array([len(patches)], np.int64), adapters=adapters)
        self._sites.expect([adapter] if adapter else [])
        tokens, lag = np.asarray(self._plan.batch.tokens), TokenRecord.layout()["lag"][0]
        tokens[: len(places), lag : lag + 3] = patch_offsets(places)
        self._plan.rotations.cover(len(patches))
        _floats(self._patches, len(patches))[:] = patches
        for stage in self._stages:
            if isinstance(stage, Program) and adapter:
                for phase in self._sites.adapted(stage.phases):
                    yield from self._run(Program(self._library, [phase]))
            elif isinstance(stage, Program):
                yield from self._run(stage)
            else:
                stage(places)
        vectors = np.stack([_floats(rows, self._row_count[0]) for rows in self._outputs], 1)
        return np.pad(vectors, ((0, 0), (0, 0), (0, padded(vectors.shape[2]) - vectors.shape[2])))

    def _run(self, program: Program) -> Iterator[None]:
        [(name, record)] = program.phases
        if (count := _products(program.phases[0]) // (_PIECE_PRODUCTS * self._plan.settings.threads)) > 1:
            self._piece.set(kernel=self._library.kernel(name), argument=record.address, count=count)
            program = self._run_piece
        for number in range(max(count, 1)):
            self._piece.set(number=number)
            self._workers.wait(self._workers.submit(program))
            yield

    def _end_phases(self) -> None:
        self._stages += [Program(self._library, [phase]) for phase in self._plan.phases]
        self._plan.phases.clear()

    def _add_steps(self, steps: tuple[Step, ...], source: Rows, last_target: Rows | None = None) -> Rows:
        """From a row for each patch."""
        plan, patch_count = self._plan, self._plan.row_count
        self._end_phases()
        self._stages.append(lambda places: self._row_count.fill(len(places)))
        plan.row_count = self._row_count
        for number, step in enumerate(steps, 1):
            target = last_target if number == len(steps) else None
            target = target or plan.rows(next(self._names), width_after((step,), source.width))
            self._add_step(step, source, target)
            source = target
        plan.row_count = patch_count
        return source

    def _add_step(self, step: Step, source: Rows, target: Rows) -> None:
        plan = self._plan

        def inputs(encoding: int) -> Rows:
            return plan.normalise(None, source, plan.rows("step input", source.width, encoding)).target

        if isinstance(step, Norm):
            plan.normalise(step, source, target)
        elif isinstance(step, Linear):
            plan.multiply(Matrix.of(step), inputs, target=target)
        elif isinstance(step, Mlp):
            mlp.add(plan, step, inputs, target)
        else:
            self._end_phases()
            self._stages.append(functools.partial(self._rearrange, step, source, target))

    def _rearrange(self, step: Rearrangement, source: Rows, target: Rows, places: np.ndarray) -> None:
        rows = step.apply(_floats(source, self._row_count[0]), places, self._read)
        _floats(target, len(rows))[:], self._row_count[0] = rows, len(rows)


def _floats(rows: Rows, count: int) -> np.ndarray:
    return np.asarray(rows.data).view(np.float32)[:count, : rows.width]


def _products(phase: Phase) -> int:
    name, record = phase
    if isinstance(record, Matmul):
        return int(record.row_count[0]) * record.depth * record.units * record.unit_panels * PANEL**2
    if isinstance(record, AttentionRecord) and name == "attend":
        heads = record.heads
        return 2 * int(heads.batch.field("token_count")[0]) ** 2 * heads.query_heads * heads.head_stride
    if isinstance(record, Normalisation | Reordering | WholeProjection):
        return int(record.row_count[0]) * record.source.width * PANEL  # a copy costs about as much
    return 0
