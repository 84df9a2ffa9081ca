"""Mamba-2, which is a delta net that corrects nothing."""

import torch
from torch import Tensor
from torch.nn.functional import softplus

from logitry.backends.torch.model.blocks.stream import Stream
from logitry.backends.torch.model.loader import Loader
from logitry.backends.torch.model.operands import DeltaNet, DeltaTokens
from logitry.models import spec

_SILU = spec.Activation("silu")


class MambaOp:
    def __init__(self, op: spec.Mamba, loader: Loader) -> None:
        self._op, self._operations = op, loader.operations
        self._project = loader.matrix(*op.query, *op.key, *op.value, *op.gate, *op.decay)
        self._output = loader.matrix(op.output)
        self._norm_factors = loader.norm(op.norm, op.output.inputs).factors.flatten()
        self._norm = loader.norm(spec.Norm(None, op.norm.epsilon), op.members * op.value_width)
        self._rates = loader.upload(op.rates_from(loader.read(op.rates).ravel()))
        self._decay_bias = loader.floats(op.decay_bias)

        def queries_first(channels: Tensor) -> Tensor:
            keys = op.key_heads * op.key_width
            return torch.cat(channels.split([op.output.inputs, keys, keys], -1)[::-1], -1).contiguous()

        bias = loader.floats(op.convolution_bias) if op.convolution_bias else self._rates.new_zeros(op.channels)
        self._net = DeltaNet(
            queries_first(loader.floats(op.convolution).view(op.channels, op.taps).T),
            torch.arange(op.value_heads, device=loader.device) // op.members,
            op.key_heads,
            queries_first(bias),
            loader.floats(op.skips).flatten(),
        )

    def __call__(self, x: Tensor, stream: Stream) -> Tensor:
        op, operations, step = self._op, self._operations, stream.step
        channels, gates, decays = self._project(x).split([op.channels, op.output.inputs, op.value_heads], 1)
        steps = softplus(decays + self._decay_bias).clamp(*op.step_limits)
        tokens = DeltaTokens(channels, steps, self._rates * steps)
        outputs = x.new_zeros(len(x), op.value_heads, op.value_width)
        for runs in step.recurrence.runs:
            operations.delta_rule(self._net, step.recurrence.stores[op.store], runs, tokens, outputs)
        gated = operations.activate(torch.cat([gates, outputs.flatten(1)], 1), _SILU, gated=True)
        normed = operations.norm(gated.view(len(x) * op.key_heads, -1), self._norm).view(len(x), -1)
        return self._output(normed.mul_(self._norm_factors))
