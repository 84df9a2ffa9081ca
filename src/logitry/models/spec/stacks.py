"""A model is named stacks. Each has inputs, blocks of weights around one residual stream, caches and an output."""

import dataclasses
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeVar

from logitry.contract.errors import LogitryError
from logitry.models.spec.caches import CacheSizes, Store
from logitry.models.spec.indexed import IndexedAttention, Indexer
from logitry.models.spec.inputs import Frames, Tokens
from logitry.models.spec.ops import Attention, Block, ShortConvolution
from logitry.models.spec.recurrent import Recurrent
from logitry.models.spec.streams import MixingNorm, NgramInput
from logitry.models.spec.vision import IntoStream, Patches
from logitry.models.spec.weights import Linear, Norm, Rope, Sinusoids, Tensor

Part = TypeVar("Part")
DECODER = "decoder"  # the stack that rows run, and whose logits they select from
ENCODER = "encoder"
VISION = "vision"
PoolingMode = Literal["first", "last", "mean", "max", "mean_sqrt_length", "weighted_mean"]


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


@dataclass(frozen=True)
class Pooled:
    """An output: a vector for each text, with a part for each mode. Such a stack is its model's only one.

    `mean_sqrt_length` divides the sum by the root of the length, and `weighted_mean` weighs by position + 1.
    """

    modes: tuple[PoolingMode, ...]


@dataclass(frozen=True, kw_only=True)
class Stack:
    """The stream leaves the last block through `norm`."""

    name: str = DECODER
    inputs: Tokens | Frames | Patches
    blocks: tuple[Block, ...]
    norm: Norm | None
    output: Logits | IntoCache | Pooled | IntoStream

    @property
    def width(self) -> int:
        return self.inputs.width

    @property
    def streams(self) -> int:
        return self.norm.streams if isinstance(self.norm, MixingNorm) else 1

    @property
    def tokens(self) -> Tokens:
        assert isinstance(self.inputs, Tokens)
        return self.inputs

    @property
    def attentions(self) -> list[Attention]:
        return [block.op for block in self.blocks if isinstance(block.op, Attention)]

    @property
    def indexers(self) -> list[Indexer]:
        return [op.indexer for op in self.attentions if isinstance(op, IndexedAttention)]

    @property
    def convolutions(self) -> list[ShortConvolution | NgramInput]:
        return [block.op for block in self.blocks if isinstance(block.op, ShortConvolution | NgramInput)]

    @property
    def recurrences(self) -> list[Recurrent]:
        return [block.op for block in self.blocks if isinstance(block.op, Recurrent)]

    def stores(self, max_length: int) -> dict[int, Store]:
        """Its caches, by the number that ops name. A stack that reads a whole source keeps nothing for later."""
        stores, attentions = {}, self.attentions
        for op in (op for op in attentions if op.key):
            windows, numbers = (it.sliding_window for it in attentions if it.store == op.store), op.token_state
            is_brief = self.inputs.of_source
            stores[op.store] = Store("step", numbers) if is_brief else Store.of_tokens(numbers, windows, max_length)
        stores |= {op.store: Store("full", op.channels) for op in self.convolutions}
        stores |= {indexer.store: Store("full", indexer.channels) for indexer in self.indexers}
        return stores | {op.store: Store("recurrent", op.row_state) for op in self.recurrences}


@dataclass(frozen=True)
class Model:
    stacks: tuple[Stack, ...]  # in the order in which a step runs them
    max_positions: int
    vision: Stack | None = None  # from Patches IntoStream. It runs apart from the steps, and is loaded on first use
    why_blind: str = ""  # where the checkpoint has a vision stack that cannot run

    def stack(self, name: str) -> Stack:
        return next(stack for stack in self.stacks if stack.name == name)

    @property
    def decoder(self) -> Stack:
        return self.stack(DECODER)

    @property
    def source_stack(self) -> str | None:
        """The one whose output the decoder attends to."""
        return next((stack.name for stack in self.stacks if isinstance(stack.output, IntoCache)), None)

    @property
    def features(self) -> Frames | None:
        return next((stack.inputs for stack in self.stacks if isinstance(stack.inputs, Frames)), None)

    @property
    def patches(self) -> Patches:
        assert self.vision and isinstance(self.vision.inputs, Patches)
        return self.vision.inputs

    @property
    def into_stream(self) -> IntoStream:
        assert self.vision and isinstance(self.vision.output, IntoStream)
        return self.vision.output

    @property
    def pooled(self) -> Pooled | None:
        output = self.stacks[-1].output
        return output if isinstance(output, Pooled) else None

    @property
    def pooled_width(self) -> int:
        return len(self.pooled.modes) * self.stacks[-1].width if self.pooled else 0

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
        return self.stacks[-1].tokens.embedding.table.shape[0] if self.pooled else self.head.outputs

    @property
    def is_tied(self) -> bool:
        return not self.pooled and self.head.weight == self.decoder.tokens.embedding.table

    @property
    def parameters(self) -> int:
        return sum(math.prod(shape) for shape in stored_shapes(self).values())

    def cache_sizes(self, max_length: int) -> CacheSizes:
        return CacheSizes.of(store for stack in self.stacks for store in stack.stores(max_length).values())

    def with_decoder(self, **changes: Any) -> "Model":
        return replace(self, stacks=tuple(replace(it, **changes) if it.name == DECODER else it for it in self.stacks))

    def with_logits(self, **changes: Any) -> "Model":
        return self.with_decoder(output=replace(self.logits, **changes))

    def blinded(self, cause: object) -> "Model":
        return replace(self, vision=None, why_blind=str(cause))

    def with_pooled(self, output: Pooled, both_ways: bool = False) -> "Model":
        """Its first stack alone, reading whole texts. With `both_ways`, a token also sees those after it."""
        stack = self.stacks[0]
        if stack.convolutions or stack.recurrences or not all(op.key for op in stack.attentions):
            raise LogitryError("only a model whose every layer has attention of its own can pool a text")
        stores: dict[tuple[int, int], int] = {}  # no keys outlast their block, so those of one shape share a store

        def reading_texts(block: Block) -> Block:
            if not isinstance(op := block.op, Attention):
                return block
            store = stores.setdefault((op.kv_heads, op.head_width), len(stores))
            return replace(block, op=replace(op, store=store, over_source=op.over_source or both_ways))

        inputs, blocks = replace(stack.tokens, of_source=True), tuple(map(reading_texts, stack.blocks))
        pooling = replace(stack, name=ENCODER, inputs=inputs, blocks=blocks, output=output)
        return replace(self, stacks=(pooling,), vision=None)


def find_all(kind: type[Part], record: Any) -> Iterator[Part]:
    """The parts of this kind anywhere inside a record."""
    if isinstance(record, kind):
        yield record
    elif isinstance(record, tuple):
        for item in record:
            yield from find_all(kind, item)
    elif dataclasses.is_dataclass(record) and not isinstance(record, Tensor | Rope | Sinusoids):
        yield from find_all(kind, tuple(vars(record).values()))


def replace_all(kind: type[Part], record: Any, change: Callable[[Part], Part]) -> Any:
    """The record with each part that `find_all` gives changed."""
    if isinstance(record, kind):
        return change(record)
    if isinstance(record, tuple):
        return tuple(replace_all(kind, item, change) for item in record)
    if dataclasses.is_dataclass(record) and not isinstance(record, type | Tensor | Rope | Sinusoids):
        return replace(record, **{name: replace_all(kind, part, change) for name, part in vars(record).items()})
    return record


def stored_shapes(model: Model) -> dict[str, tuple[int, ...]]:
    """The tensors that a checkpoint of the model must hold."""
    return {tensor.name: tensor.stored_shape for tensor in find_all(Tensor, model)}
