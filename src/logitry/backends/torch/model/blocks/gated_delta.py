"""A gated delta net."""

import torch
from torch import Tensor
from torch.nn.functional import softplus

from logitry.backends.torch.model.blocks.stream import Stream
from logitry.backends.torch.model.loader import Loader
from logitry.backends.torch.model.operands import DeltaNet, DeltaTokens
from logitry.models import spec

_SILU = spec.Activation("silu")


class GatedDeltaOp:
    def __init__(self, op: spec.GatedDelta, loader: Loader) -> None:
        self._op, self._operations = op, loader.operations
        self._project = loader.matrix(*op.query, *op.key, *op.value, *op.gate, *op.strength, *op.decay)
        self._output, self._norm = loader.matrix(op.output), loader.norm(op.norm, op.value_width)
        self._rates = loader.upload(op.rates_from(loader.read(op.rates)))
        self._decay_bias = loader.floats(op.decay_bias)
        weights = loader.floats(op.convolution).view(op.channels, op.taps).T.contiguous()
        self._net = DeltaNet(weights, torch.tensor(op.key_head_of_values, device=loader.device), op.key_heads)

    def __call__(self, x: Tensor, stream: Stream) -> Tensor:
        op, operations, step = self._op, self._operations, stream.step
        sizes = [op.channels, op.value_heads * op.value_width, op.value_heads, op.value_heads]
        channels, gates, strengths, decays = self._project(x).split(sizes, 1)
        tokens = DeltaTokens(channels, strengths.float().sigmoid(), self._rates * softplus(decays + self._decay_bias))
        outputs = x.new_zeros(len(x), op.value_heads, op.value_width)
        for runs in step.recurrence.runs:
            operations.delta_rule(self._net, step.recurrence.stores[op.store], runs, tokens, outputs)
        normed = operations.norm(outputs.view(-1, op.value_width), self._norm).view(len(x), -1)
        if op.sigmoid_gate:
            return self._output(normed * gates.sigmoid())
        return self._output(operations.activate(torch.cat([gates, normed], 1), _SILU, gated=True))
