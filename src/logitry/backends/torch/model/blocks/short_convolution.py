"""A short convolution, whose inputs stay in their tokens' slots."""

from torch import Tensor

from logitry.backends.torch.model.blocks.stream import Stream
from logitry.backends.torch.model.loader import Loader
from logitry.backends.torch.model.operands import HeadLayout
from logitry.models import spec


class ShortConvolutionOp:
    def __init__(self, op: spec.ShortConvolution, loader: Loader) -> None:
        self._op, self._convolve = op, loader.operations.convolve
        self._project, self._output = loader.matrix(op.input_gate, op.value, op.output_gate), loader.matrix(op.output)
        self._weights = loader.floats(op.weight).view(op.channels, op.taps).T.contiguous()
        self._bias = loader.floats(op.bias) if op.bias else None

    def __call__(self, x: Tensor, stream: Stream) -> Tensor:
        step = stream.step
        input_gates, values, output_gates = self._project(x).chunk(3, 1)
        store, places = step.stores[self._op.store]
        cache = store.keys[:, 0].index_copy_(0, places, input_gates * values)
        slots = step.earlier.recent_slots(self._op.taps)
        return self._output(self._convolve(cache, slots, self._weights, self._bias, output_gates))


def store_layout(op: spec.ShortConvolution | spec.NgramInput | spec.Indexer) -> HeadLayout:
    """What it keeps of a token is one key with no value."""
    return HeadLayout(1, 1, op.channels, 0, 0)
