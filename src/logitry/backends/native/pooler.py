"""The Pooler protocol on the CPU. A step is one program, from the texts' tokens to their vectors."""

from functools import cached_property

import numpy as np

from logitry.backends.native.constants import padded
from logitry.backends.native.library import load_library
from logitry.backends.native.memory import allocate
from logitry.backends.native.model.adapters import NativeAdapter, Sites, load_adapter
from logitry.backends.native.model.plan import StackPlan, adding_to
from logitry.backends.native.model.stack import add_positions_and_blocks
from logitry.backends.native.records.batch import Batch, QuerySet, TokenRecord
from logitry.backends.native.records.pooling import POOLING_MODES, Pooling, Texts
from logitry.backends.native.settings import choose_settings
from logitry.backends.native.workers import Program, Workers
from logitry.backends.pooler import TextBatch
from logitry.contract.options import EngineOptions
from logitry.models.adapters.terms import Adapter
from logitry.models.files.weights import Weights
from logitry.models.spec import Model


class NativePooler:
    def __init__(self, model: Model, weights: Weights, max_model_len: int, options: EngineOptions) -> None:
        assert model.pooled
        library, settings = load_library(), choose_settings(model, max_model_len, options)
        [stack], modes = model.stacks, list(map(POOLING_MODES.index, model.pooled.modes))
        self.width, self.step_tokens, most = model.pooled_width, settings.step_tokens, settings.most_tokens(stack)
        batch = Batch(set_tokens=settings.set_tokens, tokens=TokenRecord.array(most), query_sets=QuerySet.array(most))
        plan = StackPlan(stack, weights, settings, library, batch)
        slots, typed = plan.kv_cache.slot_maps["step"], TokenRecord.array(most)
        slots[:] = np.arange(len(slots))
        self._texts = Texts(batch=batch, slots=slots, typed=typed, bounds=allocate(2 * most, np.int64))
        self._texts.set(only_mode=modes[0] if len(modes) == 1 else -1)

        embed = plan.look_up(stack.tokens.embedding, plan.stream)
        types = stack.tokens.types and plan.look_up(stack.tokens.types, adding_to(plan.stream))
        add_positions_and_blocks(plan)
        normed = plan.normalise(stack.norm, plan.stream, plan.stream).target
        vectors = allocate((most, len(modes), padded(stack.width)), np.float32)
        for place, mode in enumerate(modes):
            part, stride = vectors.ravel()[place * vectors.shape[2] :], vectors[0].size
            plan.phases.append(
                ("pool", Pooling(texts=self._texts, mode=mode, source=normed, vectors=part, stride=stride))
            )
        plan.load()
        if types:
            types.set(step=plan.step.copy().set(batch=Batch(tokens=typed)))
        self._vectors, self._rotations = vectors[:, :, : stack.width], plan.rotations
        self._program = Program(library, [("gather_texts", self._texts), *plan.phases])
        self._sites, self._library = Sites(plan, [], embed), library
        self._workers = Workers(library, settings.threads)

    def pool(self, texts: TextBatch) -> np.ndarray:
        count = len(texts.lengths)
        self._rotations.cover(int(texts.lengths.max()))
        addresses = np.array([adapter.address if adapter else 0 for adapter in texts.adapters], np.int64)
        self._texts.set(count=count, **texts._replace(adapters=addresses.repeat(texts.lengths))._asdict())
        self._sites.expect(filter(None, texts.adapters))
        self._workers.wait(self._workers.submit(self._adapted if addresses.any() else self._program))
        return self._vectors[:count].reshape(count, self.width)

    def load_adapter(self, adapter: Adapter) -> NativeAdapter:
        return load_adapter(adapter, [self._sites])

    @cached_property
    def _adapted(self) -> Program:
        return Program(self._library, self._sites.adapted(self._program.phases))

    def close(self) -> None:
        self._workers.close()
