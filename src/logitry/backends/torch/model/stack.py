"""A spec's Stack: its inputs, its blocks and its output."""

from torch import Tensor

from logitry.backends.torch.model.blocks.attention import head_layout
from logitry.backends.torch.model.blocks.residual import TorchBlock
from logitry.backends.torch.model.blocks.short_convolution import store_layout
from logitry.backends.torch.model.blocks.stream import Stream
from logitry.backends.torch.model.forward_pass import ForwardPass
from logitry.backends.torch.model.loader import Loader
from logitry.backends.torch.model.outputs import CacheWriter, LogitsHead
from logitry.models import spec


class TorchStack:
    def __init__(self, stack: spec.Stack, loader: Loader, tables: dict[spec.Tensor, Tensor]) -> None:
        """`tables` are the embeddings and heads loaded so far, so that each is held once."""
        self.width, self.layouts = stack.width, set(map(head_layout, stack.attentions))
        self.stores = {op.store: head_layout(op) for op in stack.attentions if op.key}
        self.stores |= {op.store: store_layout(op) for op in stack.convolutions}
        self._writer = CacheWriter(stack.output, loader) if isinstance(stack.output, spec.IntoCache) else None
        if isinstance(stack.output, spec.Logits):
            self._head = LogitsHead(stack.output, loader)
            tables[stack.output.head.weight] = self._head.matrix.weight
        inputs, embedding = stack.inputs, stack.inputs.embedding
        if embedding.table not in tables:
            tables[embedding.table] = loader.rows([embedding.table])
        self._embedding, self._operations = (tables[embedding.table], embedding.scale), loader.operations
        self._positions: tuple[Tensor, float] | None = None
        if isinstance(inputs.positions, spec.Sinusoids):
            self._positions = loader.upload(inputs.positions.table(loader.positions)).to(loader.dtype), 1.0
        elif inputs.positions:
            self._positions = loader.rows([inputs.positions.table]), inputs.positions.scale
        self._first_norm = loader.norm(inputs.norm) if inputs.norm else None
        self._blocks = [TorchBlock(block, loader) for block in stack.blocks]
        self._norm = loader.norm(stack.norm)

    def __call__(self, step: ForwardPass) -> Tensor:
        stream = Stream(step, _embed(step.inputs.tokens, *self._embedding), self._operations)
        if self._positions:
            stream.add(_embed(step.inputs.positions, *self._positions))
        if self._first_norm:
            stream.read(self._first_norm, keep=True)
        for block in self._blocks:
            block(stream)
        hidden = stream.read(self._norm)
        if self._writer:
            self._writer(hidden, step)
        return hidden

    def logits(self, hidden: Tensor) -> Tensor:
        return self._head(hidden)


def _embed(indices: Tensor, table: Tensor, scale: float) -> Tensor:
    rows = table.index_select(0, indices)
    return rows if scale == 1 else rows * scale
