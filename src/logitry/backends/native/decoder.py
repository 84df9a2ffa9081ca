"""The model as phases: the embeddings, each block in turn, the last norm and the head."""

from dataclasses import replace

import numpy as np

from logitry.backends.native.constants import PANEL, TASK_ROWS
from logitry.backends.native.library import Library
from logitry.backends.native.packing import Matrix
from logitry.backends.native.plan import Plan, rows_in
from logitry.backends.native.records.batch import Batch
from logitry.backends.native.records.ops import Matmul
from logitry.backends.native.settings import Settings
from logitry.backends.native.stack import add_stack
from logitry.backends.native.workers import Phase
from logitry.models.files.weights import Weights
from logitry.models.spec import Model


class Decoder:
    """`phases` take a Batch as far as the last norm, and `head` makes logits from there."""

    def __init__(self, model: Model, weights: Weights, settings: Settings, library: Library, batch: Batch) -> None:
        stack = model.decoder
        plan = Plan(stack, weights, settings, library, batch)
        reads_head = model.is_tied and not plan.format_of(model.head.weight).is_rotated  # to hold the embeddings once
        if reads_head:
            lookup = plan.look_up_in(None, 0, stack.embedding.scale, plan.stream)
        else:
            lookup = plan.look_up(stack.embedding, plan.stream)
        add_stack(plan)
        self._head = _head(plan, model)
        if model.absent_tokens:
            np.asarray(self._head.bias)[0, list(model.absent_tokens)] = -np.inf
        plan.load()
        if reads_head:
            lookup.set(matmul=self._head)
        self.phases: list[Phase] = [("gather", batch), *plan.phases]
        self.cover, self.lookup, self.kv_cache = plan.rotations.cover, lookup, plan.kv_cache

    def head(self, first_row: int, logits: np.ndarray, wanted: np.ndarray) -> Phase:
        """The logits of up to TASK_ROWS outputs."""
        target = rows_in(logits, len(wanted) * PANEL)
        return "multiply", self._head.copy().set(first_row=first_row, wanted=wanted, target=target)


def _head(plan: Plan, model: Model) -> Matmul:
    normed, matrix = plan.rows("input", plan.stack.width, plan.input_encoding(model.head)), Matrix.of(model.head)
    norm = plan.normalise(plan.stack.norm, plan.stream, normed)
    if plan.format_of(model.head.weight).is_rotated:
        # A last norm can magnify a few inputs a hundredfold (GPT-2's does). The head takes on half of that, in powers
        # of two, which round nothing.
        factors, bias = np.asarray(norm.factors), np.asarray(norm.bias)
        moved = 2 ** np.rint(np.log2(np.abs(factors).clip(0.01)) / 2)
        norm.set(factors=factors / moved, bias=bias / moved)
        matrix = replace(matrix, input_factors=moved[: plan.stack.width])
    return plan.matmul([matrix], normed, padding=-np.inf).set(most_rows=TASK_ROWS, softcap=model.logit_softcap)
