"""Several residual streams. An update is added to them by the phase that next normalises them."""

import functools
from dataclasses import replace

import numpy as np

from logitry.backends.native.constants import padded
from logitry.backends.native.memory import allocate
from logitry.backends.native.model.packing import Matrix
from logitry.backends.native.model.plan import Inputs, StackPlan
from logitry.backends.native.records.ops import Gating, Rows
from logitry.backends.native.records.streams import Streams
from logitry.models.files.weights import norm_factors
from logitry.models.spec import MixingNorm, Norm


class ResidualStreams:
    def __init__(self, plan: StackPlan) -> None:
        count, width, stride = plan.stack.streams, plan.stack.width, padded(plan.stack.width)
        self._plan, self.columns = plan, (stride * np.arange(count)[:, None] + np.arange(width)).ravel()
        self.update = plan.rows("update of the streams", width)
        self._waiting: dict[str, object] = {"update": plan.stream}
        self._record = Streams(
            step=plan.step,
            count=count,
            width=width,
            stride=stride,
            sums=plan.rows("streams", count * stride),
            deviations=allocate((plan.most_tokens, count), np.float32),
        )
        plan.reserve_scratch(4 * stride)

    @staticmethod
    def of(plan: StackPlan) -> "ResidualStreams":
        return plan.shared(ResidualStreams, lambda: ResidualStreams(plan))

    def spread(self, values: np.ndarray) -> np.ndarray:
        """With each stream's part of the last axis padded."""
        spread = np.zeros((*values.shape[:-1], self._record.sums.width), np.float32)
        spread[..., self.columns] = values
        return spread

    def normalise(self, norm: Norm, target: Rows | None = None) -> Streams:
        factors = self.spread(norm_factors(self._plan.weights, norm, len(self.columns)))
        record = self._record.copy().set(row_count=self._plan.row_count, factors=factors, epsilon=norm.epsilon)
        self._plan.phases.append(("add_to_streams", record.set(target=target, **self._waiting)))
        self._waiting = {}
        return record

    def mix(self, norm: MixingNorm) -> Inputs:
        """If the norm has shares, the caller must then fill `update`."""
        plan, rank, wide = self._plan, padded(norm.down.outputs), self._record.sums.width
        parts = [(norm.down, np.arange(norm.down.outputs))]
        parts += [(norm.shares, rank + np.arange(norm.streams))] if norm.shares else []
        columns = None if len(self.columns) == wide else self.columns
        down = Matrix(parts, padded(int(parts[-1][1][-1]) + 1), wide, columns=columns)
        records = []

        def normed(encoding: int) -> Rows:
            records.append(self.normalise(norm, plan.rows("normed streams", wide, encoding)))
            return records[-1].target

        narrow, gates = plan.rows("low rank", down.outputs), plan.rows("gates of the streams", wide)
        plan.multiply(down, normed, target=narrow)
        activated = plan.rows("activated low rank", rank, plan.input_encoding(norm.up))
        silu = Gating(row_count=plan.row_count, source=narrow, gates=narrow, target=activated)
        plan.phases.append(("gate_rows", silu))
        up = replace(Matrix.of(norm.up), parts=[(norm.up, self.columns)], outputs=wide)
        plan.multiply(up, activated, target=gates)
        shares = np.asarray(narrow.data).view(np.float32).ravel()[rank:]
        self._waiting = {"update": self.update, "shares": shares, "shares_stride": narrow.stride // 4}

        @functools.cache
        def inputs(encoding: int) -> Rows:
            target = plan.rows("input", plan.stack.width, encoding)
            record = records[0].copy().set(row_count=plan.row_count, gates=gates, target=target)
            plan.phases.append(("mix_streams", record))
            return target

        return inputs
