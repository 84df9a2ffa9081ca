"""A model is named stacks. Each has inputs, blocks of weights around one residual stream, caches and an output."""

import dataclasses
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from logitry.models.spec.caches import CacheSizes, Store
from logitry.models.spec.ops import Attention, Block, GatedDelta, ShortConvolution
from logitry.models.spec.weights import Embedding, Linear, Norm, Rope, Sinusoids, Tensor

Part = TypeVar("Part")
DECODER = "decoder"  # the stack that rows run, and whose logits they select from


@dataclass(frozen=True)
class Tokens:
    """An input: the stream starts as a token's embedding plus its position's, through `norm`."""

    embedding: Embedding
    positions: Embedding | Sinusoids | None = None
    norm: Norm | None = None
    of_source: bool = False  # the request's source, in place of a row's prompt and output


@dataclass(frozen=True)
class Logits:
    """An output: a score for each token of the vocabulary."""

    head: Linear
    softcap: float = 0.0  # as Attention.softcap, for a head with no bias
    absent_tokens: tuple[int, ...] = ()  # their logits are -inf; for a head with a bias


@dataclass(frozen=True)
class KeysAndValues:
    """For the attention over the source that has this `store`. They go to the source's own slots of it."""

    key: Linear
    value: Linear
    store: int


@dataclass(frozen=True)
class IntoCache:
    """An output: into the cache of a later stack."""

    stack: str
    parts: tuple[KeysAndValues, ...]


@dataclass(frozen=True, kw_only=True)
class Stack:
    """The stream leaves the last block through `norm`."""

    name: str = DECODER
    inputs: Tokens
    blocks: tuple[Block, ...]
    norm: Norm
    output: Logits | IntoCache

    @property
    def width(self) -> int:
        return self.inputs.embedding.table.shape[1]

    @property
    def attentions(self) -> list[Attention]:
        return [block.op for block in self.blocks if isinstance(block.op, Attention)]

    @property
    def convolutions(self) -> list[ShortConvolution]:
        return [block.op for block in self.blocks if isinstance(block.op, ShortConvolution)]

    @property
    def deltas(self) -> list[GatedDelta]:
        return [block.op for block in self.blocks if isinstance(block.op, GatedDelta)]

    def stores(self, max_length: int) -> dict[int, Store]:
        """Its caches, by the number that ops name. A stack that reads a whole source keeps nothing for later."""
        stores, attentions = {}, self.attentions
        for op in (op for op in attentions if op.key):
            windows, numbers = (it.sliding_window for it in attentions if it.store == op.store), op.token_state
            is_brief = self.inputs.of_source
            stores[op.store] = Store("step", numbers) if is_brief else Store.of_tokens(numbers, windows, max_length)
        stores |= {op.store: Store("full", op.channels) for op in self.convolutions}
        return stores | {op.store: Store("recurrent", op.row_state) for op in self.deltas}


@dataclass(frozen=True)
class Model:
    stacks: tuple[Stack, ...]  # in the order in which a step runs them
    max_positions: int

    def stack(self, name: str) -> Stack:
        return next(stack for stack in self.stacks if stack.name == name)

    @property
    def decoder(self) -> Stack:
        return self.stack(DECODER)

    @property
    def source_stack(self) -> str | None:
        return next((stack.name for stack in self.stacks if stack.inputs.of_source), None)

    @property
    def logits(self) -> Logits:
        output = self.decoder.output
        assert isinstance(output, Logits)
        return output

    @property
    def head(self) -> Linear:
        return self.logits.head

    @property
    def vocab_size(self) -> int:
        return self.head.outputs

    @property
    def is_tied(self) -> bool:
        return self.head.weight == self.decoder.inputs.embedding.table

    @property
    def parameters(self) -> int:
        return sum(math.prod(shape) for shape in stored_shapes(self).values())

    def cache_sizes(self, max_length: int) -> CacheSizes:
        return CacheSizes.of(store for stack in self.stacks for store in stack.stores(max_length).values())

    def with_decoder(self, **changes: Any) -> "Model":
        return replace(self, stacks=tuple(replace(it, **changes) if it.name == DECODER else it for it in self.stacks))

    def with_logits(self, **changes: Any) -> "Model":
        return self.with_decoder(output=replace(self.logits, **changes))


def find_all(kind: type[Part], record: Any) -> Iterator[Part]:
    """The parts of this kind anywhere inside a record."""
    if isinstance(record, kind):
        yield record
    elif isinstance(record, tuple):
        for item in record:
            yield from find_all(kind, item)
    elif dataclasses.is_dataclass(record) and not isinstance(record, Tensor | Rope | Sinusoids):
        yield from find_all(kind, tuple(vars(record).values()))


def stored_shapes(model: Model) -> dict[str, tuple[int, ...]]:
    """The tensors that a checkpoint of the model must hold."""
    return {tensor.name: tensor.stored_shape for tensor in find_all(Tensor, model)}
