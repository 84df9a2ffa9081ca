"""A stack as a program: the same phases serve every step."""

from collections.abc import Collection, Mapping

import numpy as np

from logitry.backends.native.constants import FLOAT32, PANEL
from logitry.backends.native.library import Library
from logitry.backends.native.memory import allocate
from logitry.backends.native.model.adapters import NativeAdapter, Sites
from logitry.backends.native.model.alignment import AlignmentHeads
from logitry.backends.native.model.blocks import add_block
from logitry.backends.native.model.crops import CropInputs
from logitry.backends.native.model.frames import FrameInputs
from logitry.backends.native.model.outputs import Head, add_into_cache
from logitry.backends.native.model.plan import StackPlan, adding_to
from logitry.backends.native.records.batch import Batch, Choice, QuerySet, TableRecord, TokenRecord
from logitry.backends.native.records.ops import LookupRecord
from logitry.backends.native.records.states import States
from logitry.backends.native.settings import NativeSettings
from logitry.backends.native.workers import Program
from logitry.backends.protocol import Changes
from logitry.models.files.weights import Weights, read_floats
from logitry.models.spec import Frames, IntoCache, IntoStream, Logits, Sinusoids, Stack


class NativeStack:
    def __init__(
        self,
        stack: Stack,
        weights: Weights,
        settings: NativeSettings,
        library: Library,
        table: TableRecord,
        states: States,
        later: Mapping[str, "NativeStack"],
        crops: IntoStream | None,
    ) -> None:
        """`later` are the stacks that run after it, whose embeddings it may share and whose caches it may fill."""
        self._stack, self._library, tokens = stack, library, settings.most_tokens(stack)
        self.batch = Batch(
            table=table,
            states=states if stack.recurrences else States(),
            set_tokens=settings.set_tokens,
            tokens=TokenRecord.array(tokens),
            query_sets=QuerySet.array(tokens),
            choices=Choice.array(tokens),
            first_choice=allocate(tokens + 1, np.int64),
        )
        plan = StackPlan(stack, weights, settings, library, self.batch)
        self._kv_cache, self._rotations = plan.kv_cache, plan.rotations
        self.batch.set(rows_of_slots=plan.kv_cache.slot_maps.get("step"))
        self._frames = FrameInputs(plan, stack.inputs) if isinstance(stack.inputs, Frames) else None
        self._embed = None if self._frames else self._add_tokens(plan, later)
        self._crops = CropInputs(plan, crops) if crops else None
        add_positions_and_blocks(plan, self._crops)
        self.alignment = AlignmentHeads(plan) if plan.alignment_matmuls else None
        if isinstance(stack.output, Logits):
            self.head = Head(plan, stack.output)
        else:
            assert isinstance(stack.output, IntoCache)
            reader = later[stack.output.stack]
            add_into_cache(plan, stack.output, reader._stack, reader._kv_cache)
        plan.load()
        if self._embed and _embeds_by_head(plan):
            self._embed.set(matmul=self.head.matmul)
        head = self.head.matmul if isinstance(stack.output, Logits) else None
        self.sites: Sites = Sites(plan, [other.sites for other in later.values()], self._embed, head)
        self._phases = [("gather", self.batch), *plan.phases]
        self._plain = Program(library, self._crops.left_out_of(self._phases) if self._crops else self._phases)
        self._adapted: Program | None = None
        self.program = self._plain

    def update(self, changes: Changes, adapters: Collection[NativeAdapter]) -> None:
        """`adapters` are those of all the table's rows. No step may be running."""
        self.sites.expect(adapters)
        stack, groups = self._stack, changes.groups
        if len(groups):
            lengths = (
                groups["source_length"] if stack.inputs.of_source else groups["prompt_length"] + groups["own_stride"]
            )
            self._rotations.cover(int(lengths.max()))
        if changes.sliding and "sliding" in self._kv_cache.slot_maps:
            self._kv_cache.slot_maps["sliding"][changes.sliding.slots] = changes.sliding.sliding_slots
        if stack.name in changes.spans:
            spans = changes.spans[stack.name].copy()
            spans["group"] = groups["first_row"][spans["group"]]
            self.batch.set(spans=spans, span_count=len(spans))
            if self.alignment:
                self.alignment.expect(len(changes.first_target) - 1)
            if self._crops and self._crops.update(changes):
                self._plain, self._adapted = Program(self._library, self._phases), None
            if adapters and self._adapted is None:
                self._adapted = Program(self._library, self.sites.adapted(self._plain.phases))
            self.program = self._adapted if adapters and self._adapted else self._plain
            if self._frames:
                self.program = Program(self._library, [*self._frames.phases(changes.features), *self.program.phases])

    def _add_tokens(self, plan: StackPlan, later: Mapping[str, "NativeStack"]) -> LookupRecord:
        """Returns the phase that looks them up."""
        embedding = plan.stack.tokens.embedding
        for other in later.values():
            if other._embed and other._stack.tokens.embedding == embedding:
                embed = other._embed.copy().set(step=plan.step, row_count=plan.row_count, target=plan.stream)
                plan.phases.append(("look_up", embed))
                return embed
        if _embeds_by_head(plan):
            return plan.look_up_in(None, 0, embedding.scale, plan.stream)
        return plan.look_up(embedding, plan.stream)


def add_positions_and_blocks(plan: StackPlan, crops: CropInputs | None = None) -> None:
    """All that comes between a stack's first embeddings and its output."""
    inputs = plan.stack.inputs
    if isinstance(inputs.positions, Sinusoids):
        padding = (0, 0), (0, -plan.stack.width % PANEL)
        table = np.pad(inputs.positions.table(plan.settings.max_length), padding)
        plan.look_up_in(table, table.shape[1], 1.0, adding_to(plan.stream)).set(by_position=True, encoding=FLOAT32)
    elif inputs.positions:
        plan.look_up(inputs.positions, adding_to(plan.stream)).set(by_position=True)
    if inputs.norm:
        plan.normalise(inputs.norm, plan.stream, plan.stream)
    plan.mark_embedded()
    for count, block in enumerate(plan.stack.blocks, 1):
        rescale = float(read_floats(plan.weights, block.rescale)[0]) if block.rescale else 1.0
        add_block(plan, block, adding_to(plan.stream, rescale))
        if crops:
            crops.after_blocks(plan, count)


def _embeds_by_head(plan: StackPlan) -> bool:
    """Whether the embeddings are read from the packed head, and so are held once."""
    table, output = plan.stack.tokens.embedding.table, plan.stack.output
    is_readable = not plan.format_of(table).is_rotated and plan.weights.input_order(table) is None
    return isinstance(output, Logits) and output.head.weight == table and is_readable
