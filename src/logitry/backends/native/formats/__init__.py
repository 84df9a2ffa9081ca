"""One file for each weight format: how it packs, and its tile."""

from logitry.backends.native.formats.bfloat16 import PairedBfloat16, WidenedBfloat16
from logitry.backends.native.formats.float32 import Float32
from logitry.backends.native.formats.format import Format
from logitry.backends.native.formats.int8 import Int8
from logitry.backends.native.target import Target

__all__ = ["Format", "formats_for"]


def formats_for(target: Target) -> dict[str, Format]:
    kinds = Float32, PairedBfloat16 if target.multiplies_bfloat16 else WidenedBfloat16, Int8
    return {kind.name: kind(target) for kind in kinds}
