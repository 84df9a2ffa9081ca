"""A short convolution: a matmul, a phase that stores each token's input, one that convolves, and the output matmul."""

import numpy as np

from logitry.backends.native.constants import padded
from logitry.backends.native.model.kv_cache import convolution_bytes
from logitry.backends.native.model.packing import Matrix
from logitry.backends.native.model.plan import Inputs, StackPlan
from logitry.backends.native.records.ops import Rows
from logitry.backends.native.records.recurrent import Convolution
from logitry.models.files.weights import read_floats
from logitry.models.spec import ShortConvolution


def add(plan: StackPlan, op: ShortConvolution, inputs: Inputs, target: Rows) -> None:
    channels, linears = padded(op.channels), (op.input_gate, op.value, op.output_gate)
    parts = [(linear, index * channels + np.arange(op.channels)) for index, linear in enumerate(linears)]
    projected = plan.rows("projected", 3 * channels)
    plan.multiply(Matrix(parts, 3 * channels, padded(op.value.inputs)), inputs, target=projected)

    weights = np.zeros((op.taps + 1, channels), np.float32)
    weights[:-1, : op.channels] = read_floats(plan.weights, op.weight).reshape(op.channels, op.taps).T
    weights[-1, : op.channels] = read_floats(plan.weights, op.bias) if op.bias else 0
    convolution = Convolution(
        step=plan.step,
        row_count=plan.row_count,
        projected=projected,
        channels=channels,
        taps=op.taps,
        weights=weights,
        cache=plan.kv_cache.stores[op.store].cache,
        page_bytes=plan.kv_cache.stores[op.store].page_bytes,
        slot_bytes=convolution_bytes(op, plan.settings.encoding),
        cache_encoding=plan.settings.encoding,
        target=plan.rows("mixed", op.channels, plan.input_encoding(op.output)),
    )
    plan.reserve_scratch(4 * channels)
    plan.phases.append(("store_convolution_inputs", convolution))
    plan.mark_stored(op.store)
    plan.phases.append(("convolve", convolution.copy().set(row_count=plan.row_count)))
    plan.multiply(Matrix.of(op.output), convolution.target, target=target)
