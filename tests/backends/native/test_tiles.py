"""The tiles and their packing, for this processor and for every older one that it can stand in for."""

import ctypes
import re

import llvmlite.binding as llvm
import ml_dtypes
import numpy as np
import pytest
from scipy.linalg import hadamard

from logitry.backends.native.constants import BFLOAT16, ENCODED_BYTES, INT8, PANEL, TILE_ROWS
from logitry.backends.native.formats import formats_for
from logitry.backends.native.target import Target, host_target

AVX2 = "+avx,+avx2,+fma"
AVX512 = f"{AVX2},+avx512f,+avx512bw,+avx512vl,+avx512dq"
FEATURES = {
    "sse": "+sse2",
    "avx2": AVX2,
    "avx2 with vnni": f"{AVX2},+avxvnni",
    "avx512": AVX512,
    "avx512 with vnni and bf16": f"{AVX512},+avx512vnni,+avx512bf16",
}


def encoded(inputs, encoding, target):
    """The rows as the tile takes them, and the values that they stand for."""
    if encoding == INT8:
        groups = inputs.reshape(len(inputs), -1, PANEL)
        scales = np.abs(groups).max(axis=2, keepdims=True) / np.float32(127)
        levels = np.rint(groups / scales).astype(np.int8)
        corrections = -128 * target.has_vnni * levels.sum(axis=2, keepdims=True, dtype=np.int32)
        rows = np.concatenate([part.view(np.uint8) for part in (levels, scales, corrections)], axis=2)
        assert rows.shape[2] == ENCODED_BYTES[INT8]
        return rows, (levels * scales).reshape(inputs.shape)
    rows = inputs.astype(ml_dtypes.bfloat16) if encoding == BFLOAT16 else inputs
    return rows, rows.astype(np.float32)


@pytest.mark.parametrize("name", ["host", *FEATURES])
def test_tiles_multiply_and_a_row_ignores_its_company(name):
    host = host_target()
    target = host if name == "host" else Target(host.triple, "x86-64", FEATURES[name])
    if name != "host" and not all(host.has(feature[1:]) for feature in target.features.split(",")):
        pytest.skip(f"this processor cannot run {name}")
    rng, depth = np.random.default_rng(0), 3 * PANEL
    inputs, weights = rng.normal(size=(TILE_ROWS, depth)).astype("f"), rng.normal(size=(PANEL, depth)).astype("f")
    for weight_format in formats_for(target).values():
        code = llvm.create_mcjit_compiler(llvm.parse_assembly(str(weight_format.module())), target.machine())
        code.finalize_object()
        exact_weights = weights.astype(weight_format.dtype)
        arranged, scales = weight_format.pack(exact_weights.reshape(1, PANEL, -1, PANEL))
        packed = np.ascontiguousarray(arranged)
        assert packed.nbytes == depth // PANEL * weight_format.square_bytes
        a, exact_inputs = encoded(inputs, weight_format.input_encoding, target)
        if weight_format.is_quantised:  # the scales come after the tile
            exact_weights = np.rint(
                (weights.reshape(-1, PANEL) @ hadamard(PANEL)).reshape(PANEL, -1) / PANEL / scales[:, None]
            )
        expected, first_rows = exact_inputs.astype(float) @ exact_weights.astype(float).T, set()
        for streaming in (0, 1):
            for rows in range(1, TILE_ROWS + 1):
                address = code.get_function_address(f"tile_{weight_format.name}_{streaming}_{rows}")
                tile, c = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 9)(address), np.full((rows + 1, PANEL), 7, "f")
                for accumulate in (0, 1):
                    operands = a.ctypes.data, a.strides[0], packed.ctypes.data, depth, c.ctypes.data, c.strides[0]
                    tile(*operands, accumulate, packed.ctypes.data, packed.nbytes)
                    np.testing.assert_allclose(
                        c[:rows], (1 + accumulate) * expected[:rows], atol=4e-6 * np.abs(expected).max()
                    )
                assert (c[rows] == 7).all()
                first_rows.add(c[0].tobytes())
        assert len(first_rows) == 1


def inner_loops(target):
    """The assembly of the loop that does the multiplying, for the tallest tile of each format."""
    for name, weight_format in formats_for(target).items():
        assembly = target.machine().emit_assembly(llvm.parse_assembly(str(weight_format.module())))
        function = assembly.split(f"tile_{name}_0_{TILE_ROWS}:")[1].split(".Lfunc_end")[0]
        yield next(block for block in re.split(r"\n\.LBB\w+:", function) if "prfm" in block).split("\tb.")[0]


def test_the_neon_tiles_are_vector_code():
    floats, halves, integers = inner_loops(Target("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon,+dotprod"))
    for loop, instruction, count in ((floats, "fmla", 24), (halves, "fmla", 24), (integers, "sdot", 12)):
        assert len(re.findall(rf"{instruction}\s+v\d+\.4s", loop)) == count
        spills = len(re.findall(r"\bst[rp]\s+q", loop))
        assert spills <= (loop is halves)  # widening needs one register more than there are
