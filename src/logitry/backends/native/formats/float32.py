"""float32: a word is one weight."""

from typing import Any

import numpy as np

from logitry.backends.native.compiler.llvm import F32, Emitter, vector
from logitry.backends.native.constants import FLOAT32, PANEL
from logitry.backends.native.formats.format import FloatFormat


class Float32(FloatFormat):
    name = "float32"
    dtype = np.float32
    square_bytes = 4 * PANEL * PANEL
    input_encoding = FLOAT32

    def widen(self, e: Emitter, bits: Any) -> Any:
        return e.b.bitcast(bits, vector(F32, bits.type.count))
