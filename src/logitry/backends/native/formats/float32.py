"""float32: a word is one weight."""

from typing import Any

import numpy as np

from logitry.backends.native.constants import FLOAT32, PANEL
from logitry.backends.native.formats.format import Format
from logitry.backends.native.tiles import Tile


class FloatTile(Tile):
    def multiply_add(self, total: Any, weights: Any, inputs: Any) -> Any:
        return self.fma(self.b.bitcast(weights, self.floats), self.b.bitcast(inputs, self.floats), total)


class Float32(Format):
    name = "float32"
    dtype = np.float32
    square_bytes = 4 * PANEL * PANEL
    input_encoding = FLOAT32
    tile: type[Tile] = FloatTile
