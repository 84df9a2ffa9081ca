"""A spec's Stack: from tokens to the output of its last norm."""

from torch import Tensor

from logitry.backends.torch.blocks.residual import Block
from logitry.backends.torch.blocks.stream import Stream
from logitry.backends.torch.forward_pass import ForwardPass
from logitry.backends.torch.loader import Loader
from logitry.models import spec


class Stack:
    def __init__(self, stack: spec.Stack, embedding: Tensor, loader: Loader) -> None:
        self._embedding, self._operations = (embedding, stack.embedding.scale), loader.operations
        self._positions: tuple[Tensor, float] | None = None
        if isinstance(stack.positions, spec.Sinusoids):
            self._positions = loader.upload(stack.positions.table(loader.positions)).to(loader.dtype), 1.0
        elif stack.positions:
            self._positions = loader.rows([stack.positions.table]), stack.positions.scale
        self._first_norm = loader.norm(stack.first_norm) if stack.first_norm else None
        self._blocks = [Block(block, loader) for block in stack.blocks]
        self._norm = loader.norm(stack.norm)

    def __call__(self, step: ForwardPass) -> Tensor:
        stream = Stream(step, _embed(step.inputs.tokens, *self._embedding), self._operations)
        if self._positions:
            stream.add(_embed(step.inputs.positions, *self._positions))
        if self._first_norm:
            stream.read(self._first_norm, keep=True)
        for block in self._blocks:
            block(stream)
        return stream.read(self._norm)


def _embed(indices: Tensor, table: Tensor, scale: float) -> Tensor:
    rows = table.index_select(0, indices)
    return rows if scale == 1 else rows * scale
