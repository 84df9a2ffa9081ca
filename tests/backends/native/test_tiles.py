"""The tiles and their packing, for this processor and for every older one that it can stand in for."""

import ctypes
import re

import gguf
import llvmlite.binding as llvm
import ml_dtypes
import numpy as np
import pytest
from scipy.linalg import hadamard

from logitry.backends.native.compiler.target import Target, host_target
from logitry.backends.native.constants import BFLOAT16, BLOCK_INT8, ENCODED_BYTES, INT8, PANEL, TILE_ROWS
from logitry.backends.native.formats import BlockFormat, formats_for

HOST = host_target()
AVX2 = "+avx,+avx2,+fma,+f16c,+ssse3"
AVX512 = f"{AVX2},+avx512f,+avx512bw,+avx512vl,+avx512dq"
X86 = {
    "sse": "+sse2",
    "avx2": AVX2,
    "avx2 with vnni": f"{AVX2},+avxvnni",
    "avx512": AVX512,
    "avx512 with vnni and bf16": f"{AVX512},+avx512vnni,+avx512bf16",
}
ARM = {"neon": "+neon", "sdot": "+neon,+dotprod", "i8mm and bfdot": "+neon,+dotprod,+i8mm,+bf16"}
OLDER = ARM if HOST.is_arm else X86
# Between them they take every path through the shared code, so the other processors are spared the rest.
UNLIKE = ["float32", "bfloat16", "F16", "int8", "Q4_K", "Q6_K", "IQ4_NL"]
CASES = [("host", name) for name in formats_for(HOST)]
CASES += [pytest.param(older, name, marks=pytest.mark.slow) for older in OLDER for name in UNLIKE]
DEPTH = 8 * PANEL


def encoded(inputs, encoding):
    """The rows as the tile takes them, and the values that they stand for."""
    if encoding not in (INT8, BLOCK_INT8):
        rows = inputs.astype(ml_dtypes.bfloat16) if encoding == BFLOAT16 else inputs
        return rows, rows.astype(np.float32)
    groups = inputs.reshape(len(inputs), -1, PANEL)
    scales = np.abs(groups).max(axis=2, keepdims=True) / np.float32(127)
    levels = np.rint(groups / scales).astype(np.int8)
    sums = {size: levels.reshape(*groups.shape[:2], -1, size).sum(axis=3, dtype=np.int32) for size in (64, 32, 16)}
    tail = [-sums[64]] if encoding == INT8 else [-sums[32], -sums[16], sums[32].astype(np.float32)]
    rows = np.concatenate([part.view(np.uint8) for part in (levels, scales, *tail)], axis=2)
    assert rows.shape[2] == ENCODED_BYTES[encoding]
    return rows, (levels * scales).reshape(inputs.shape)


def random_blocks(rng, kind):
    """Any bytes at all, but for scales that are finite. The first output's levels are as large as they can be."""
    blocks = rng.integers(0, 256, (PANEL, kind.row_bytes(DEPTH)), np.uint8)
    blocks[0] = 255
    stored = blocks.view(kind.stored)
    for name in {"scale", "minimum"} & set(kind.stored.names):
        stored[name] = rng.normal(0, 0.01, stored.shape)
    if "exponent" in kind.stored.names:
        stored["exponent"] = rng.integers(120, 128, stored.shape)
    return blocks


def packed_weights(rng, kind):
    """A panel, and the weights that the tile should find in it."""
    if isinstance(kind, BlockFormat):
        slab = random_blocks(rng, kind)
        weights = gguf.dequantize(slab, gguf.GGMLQuantizationType[kind.name])
    else:
        weights = slab = rng.normal(size=(PANEL, DEPTH)).astype(kind.dtype)
    arranged, scales = kind.pack(slab)
    if kind.is_rotated:  # the scales come after the tile
        weights = np.rint((weights.reshape(-1, PANEL) @ hadamard(PANEL)).reshape(PANEL, -1) / PANEL / scales[:, None])
    assert arranged.nbytes == DEPTH // PANEL * kind.square_bytes
    return np.ascontiguousarray(arranged), weights.astype(np.float32)


@pytest.mark.parametrize(("processor", "name"), CASES)
def test_tiles_multiply_and_a_row_ignores_its_company(processor, name):
    target = HOST if processor == "host" else Target(HOST.triple, "generic", OLDER[processor])
    if processor != "host" and not all(HOST.has(feature[1:]) for feature in target.features.split(",")):
        pytest.skip(f"this processor cannot run {processor}")
    kind, rng = formats_for(target)[name], np.random.default_rng(0)
    code = llvm.create_mcjit_compiler(llvm.parse_assembly(str(kind.module())), target.machine())
    code.finalize_object()
    *tiles, reader = map(code.get_function_address, kind.function_names())
    packed, weights = packed_weights(rng, kind)
    inputs = rng.normal(size=(TILE_ROWS, DEPTH)).astype("f")
    inputs[1] = 1  # every product at its largest
    a, exact_inputs = encoded(inputs, kind.input_encoding)
    expected, first_rows = exact_inputs.astype(float) @ weights.astype(float).T, set()
    for index, address in enumerate(tiles):
        rows = index % TILE_ROWS + 1
        tile, c = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 9)(address), np.full((rows + 1, PANEL), 7, "f")
        for accumulate in (0, 1):
            operands = a.ctypes.data, a.strides[0], packed.ctypes.data, DEPTH, c.ctypes.data, c.strides[0]
            tile(*operands, accumulate, packed.ctypes.data, packed.nbytes)
            np.testing.assert_allclose(c[:rows], (1 + accumulate) * expected[:rows], atol=4e-6 * np.abs(expected).max())
        assert (c[rows] == 7).all()
        first_rows.add(c[0].tobytes())
    assert len(first_rows) == 1

    read, found = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 4)(reader), np.zeros_like(weights)
    for output, square in np.ndindex(PANEL, DEPTH // PANEL):
        read(packed.ctypes.data, square, output, found[output, square * PANEL :].ctypes.data)
    np.testing.assert_allclose(
        found, weights, rtol=1e-6, atol=1e-7 if isinstance(kind, BlockFormat) else kind.is_rotated
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("processor", "name", "instruction", "count"),
    [
        ("sdot", "float32", "fmla", 24),
        ("sdot", "bfloat16", "fmla", 24),
        ("sdot", "int8", "sdot", 192),
        ("i8mm and bfdot", "bfloat16", "bfdot", 24),
        ("i8mm and bfdot", "Q4_K", "smmla", 96),
    ],
)
def test_the_tallest_arm_tiles_use_their_instruction(processor, name, instruction, count):
    target = Target("aarch64-unknown-linux-gnu", "generic", ARM[processor])
    assembly = target.machine().emit_assembly(llvm.parse_assembly(str(formats_for(target)[name].module())))
    function = assembly.split(f"tile_{name}_0_{TILE_ROWS}:")[1].split(".Lfunc_end")[0]
    assert len(re.findall(rf"{instruction}\s+v\d+\.4s", function)) == count


def test_xeons_with_amx_widen_bfloat16():
    zen, xeon = (Target("x86_64", "generic", X86["avx512 with vnni and bf16"] + more) for more in ("", ",+amx-bf16"))
    assert formats_for(zen)["bfloat16"].input_encoding == BFLOAT16 != formats_for(xeon)["bfloat16"].input_encoding
