"""float16, for GGUF's F16: widened to floats in the tile."""

from typing import Any

import numpy as np

from logitry.backends.native.compiler.llvm import I16, I64, Emitter, vector
from logitry.backends.native.constants import FLOAT32, PANEL
from logitry.backends.native.formats.format import FloatFormat
from logitry.backends.native.formats.tiles import FloatTile


class _Float16Tile(FloatTile):
    output_bytes = 2

    def columns(self, address: Any) -> list[Any]:
        starts = [self.offset(address, I64(2 * self.lanes * v)) for v in range(self.vectors)]
        return [self.widen_float16(self.load(vector(I16, self.lanes), start)) for start in starts]


class Float16(FloatFormat):
    name = "F16"
    dtype = np.float16
    square_bytes = 2 * PANEL * PANEL
    input_encoding = FLOAT32
    tile_class = _Float16Tile

    def arrange(self, slab: np.ndarray) -> np.ndarray:
        return slab.view(np.uint16).transpose(0, 2, 3, 1)

    def widen(self, e: Emitter, bits: Any) -> Any:
        return e.widen_float16(bits)
