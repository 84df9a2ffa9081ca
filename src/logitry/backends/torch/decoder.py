"""The model's weights, its KV cache and its forward pass."""

from types import ModuleType
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import linear, pad

from logitry.backends.protocol import ModelSetup
from logitry.backends.torch.memory import padded_vocabulary
from logitry.backends.torch.queries import Inputs
from logitry.models.weights import Kind


class Affine(NamedTuple):
    weight: Tensor
    bias: Tensor | None


class Layer(NamedTuple):
    attention_norm: Affine
    qkv: Affine
    qk_norm: Tensor | None  # [heads + kv_heads, head_width]
    output: Affine
    mlp_norm: Affine
    widen: Affine  # gate and up, or up alone
    down: Affine


class Decoder:
    cache: Tensor  # [layers, keys and values, slots, kv_heads, head_width]

    def __init__(self, setup: ModelSetup, operations: ModuleType, device: torch.device, dtype: torch.dtype) -> None:
        self.architecture = shape = setup.checkpoint.architecture
        self.device, self.dtype = device, dtype
        self._operations, self._weights = operations, setup.checkpoint.weights
        spare = padded_vocabulary(shape.vocab_size) - shape.vocab_size
        self._embedding = pad(self._read("embedding"), (0, 0, 0, spare))
        self._head = Affine(
            self._embedding if shape.tied_head else pad(self._read("head"), (0, 0, 0, spare)),
            pad(self._embedding.new_zeros(shape.vocab_size), (0, spare), value=-torch.inf),
        )
        self._positions, self._rotations = None, None
        if shape.rope_frequencies:
            angles = torch.from_numpy(shape.rotation_angles(setup.max_model_len))
            self._rotations = torch.stack([angles.cos(), angles.sin()], 1).to(device)  # [positions, 2, head_width / 2]
        else:
            self._positions = self._read("positions")
        self._layers = [self._layer(index) for index in range(shape.layers)]
        self._final_norm = self._affine(0, "final_norm")

    def allocate_cache(self, slots: int) -> None:
        shape = self.architecture
        size = (shape.layers, 2, slots, shape.kv_heads, shape.head_width)
        self.cache = torch.empty(size, dtype=self.dtype, device=self.device)

    def __call__(self, inputs: Inputs, attention: Any) -> Tensor:
        """The head's input, [queries, width]."""
        operations, shape = self._operations, self.architecture
        attend = attention.at(inputs.positions)
        stream = self._embedding.index_select(0, inputs.tokens)
        update = None if self._positions is None else self._positions.index_select(0, inputs.positions)
        for layer, cache, window in zip(self._layers, self.cache, shape.windows, strict=True):
            stream, x = operations.add_and_norm(stream, update, *layer.attention_norm, shape)
            x = operations.rotate_and_store(linear(x, *layer.qkv), layer.qk_norm, self._rotations, inputs, cache, shape)
            update = linear(attend(x, cache, window), *layer.output)
            stream, x = operations.add_and_norm(stream, update, *layer.mlp_norm, shape)
            update = linear(operations.activate(linear(x, *layer.widen), shape), *layer.down)
        return operations.add_and_norm(stream, update, *self._final_norm, shape)[1]

    def logits(self, hidden: Tensor) -> Tensor:
        """[rows, padded vocabulary], with -inf in the padding."""
        return linear(hidden, *self._head)

    def _layer(self, index: int) -> Layer:
        shape, qk_norm = self.architecture, None
        if shape.qk_norm:
            parts = ("query_norm", shape.heads), ("key_norm", shape.kv_heads)
            qk_norm = torch.cat([self._read(part, index).expand(count, -1) for part, count in parts])
        return Layer(
            self._affine(index, "attention_norm"),
            self._affine(index, "query", "key", "value"),
            qk_norm,
            self._affine(index, "output"),
            self._affine(index, "mlp_norm"),
            self._affine(index, "gate", "up") if shape.mlp == "gated_silu" else self._affine(index, "up"),
            self._affine(index, "down"),
        )

    def _affine(self, layer: int, *parts: str) -> Affine:
        weight = torch.cat([self._read(part, layer) for part in parts])
        biased = parts[0] in self.architecture.biased
        return Affine(weight, torch.cat([self._read(part, layer, "bias") for part in parts]) if biased else None)

    def _read(self, part: str, layer: int = 0, kind: Kind = "weight") -> Tensor:
        array = np.ascontiguousarray(self._weights.read(part, layer, kind))
        if array.dtype == ml_dtypes.bfloat16:  # which torch does not take from numpy
            return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16).to(self.device, self.dtype)
        return torch.from_numpy(array).to(self.device, self.dtype)
