"""What a weight format has to say."""

from typing import Any

import numpy as np
from llvmlite import ir

from logitry.backends.native.constants import PANEL, TILE_ROWS
from logitry.backends.native.target import Target
from logitry.backends.native.tiles import SIGNATURE, Tile

_TILES = [(streaming, rows) for streaming in (False, True) for rows in range(1, TILE_ROWS + 1)]


class Format:
    name: str
    dtype: Any  # in which `pack` takes the weights
    square_bytes: int  # of PANEL inputs of a panel
    input_encoding: int
    tile: type[Tile]
    is_quantised = False

    def __init__(self, target: Target) -> None:
        self.target = target

    def pack(self, slab: np.ndarray) -> tuple[np.ndarray, np.ndarray | float]:
        """From [panels, outputs, depth, inputs] to the order in which the tile reads, and the outputs' scales."""
        return self.arrange(slab), 1.0

    def arrange(self, slab: np.ndarray) -> np.ndarray:
        """A 32-bit word holds consecutive inputs of one output."""
        return slab.view(np.uint32).transpose(0, 2, 3, 1)

    def places(self) -> np.ndarray:
        """Where each of a square's [outputs, inputs] lies in it, for reading single weights back."""
        numbers = np.arange(PANEL * PANEL, dtype=f"u{np.dtype(self.dtype).itemsize}")
        arranged = np.ascontiguousarray(self.arrange(numbers.reshape(1, PANEL, 1, PANEL)))
        return arranged.view(numbers.dtype).ravel().argsort().astype(np.int32)

    def function_names(self) -> list[str]:
        return [f"tile_{self.name}_{int(streaming)}_{rows}" for streaming, rows in _TILES]

    def module(self) -> ir.Module:
        module = ir.Module(self.name)
        module.triple = self.target.triple
        for name, (streaming, rows) in zip(self.function_names(), _TILES, strict=True):
            self.tile(ir.Function(module, SIGNATURE, name), self.target, streaming, rows).emit()
        return module
