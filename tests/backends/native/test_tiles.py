"""The tiles and their packing, for this processor and for every older one that it can stand in for."""

import ctypes
import re

import gguf
import llvmlite.binding as llvm
import ml_dtypes
import numpy as np
import pytest
from llvmlite import ir
from scipy.linalg import hadamard

from logitry.backends.native.compiler.llvm import I8, I32, Emitter, vector
from logitry.backends.native.compiler.target import Target, host_target
from logitry.backends.native.constants import (
    BFLOAT16,
    BLOCK_INT8,
    ENCODED_BYTES,
    HEAD_INT16,
    INT8,
    PANEL,
    RUN_INPUTS_LENGTH,
    RUN_ROUNDING,
    TILE_ROWS,
)
from logitry.backends.native.formats import BlockFormat, formats_for
from logitry.backends.native.library import load_library
from logitry.models.files.quantised import GROUPED, Quantised
from tests.tiers import slow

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
UNLIKE = ["float32", "bfloat16", "bfloat12", "F16", "int8", "int16", "Q4_K", "Q6_K", "Q2_K", "IQ4_NL", "FP8"]
CASES = [("host", name) if name in UNLIKE else slow("host", name) for name in formats_for(HOST)]
CASES += [slow(older, name) for older in OLDER for name in UNLIKE]
DEPTH = 8 * PANEL


def by_run(groups):
    """[..., PANEL] as [..., 4 runs, 16]"""
    return groups.reshape(*groups.shape[:-1], 2, 8, 2, 2).swapaxes(-3, -2).reshape(*groups.shape[:-1], 4, 16)


def encoded(inputs, encoding):
    """The rows as the tile takes them, and the values that they stand for."""
    if encoding not in (INT8, BLOCK_INT8):
        rows = {BFLOAT16: inputs.astype(ml_dtypes.bfloat16), HEAD_INT16: (99 * inputs).astype(np.int16)}
        return rows.get(encoding, inputs), rows.get(encoding, inputs).astype(np.float32)
    groups = inputs.reshape(len(inputs), -1, PANEL)
    scales = np.abs(groups).max(axis=2, keepdims=True) / np.float32(127)
    if encoding == INT8:
        pairs = np.abs(groups).reshape(*groups.shape[:2], -1, 2).sum(axis=3) / np.float32(127)
        lengths = np.linalg.norm(by_run(groups), axis=3) / np.float32(RUN_INPUTS_LENGTH - RUN_ROUNDING)
        scales = np.concatenate([pairs, lengths], axis=2).max(axis=2, keepdims=True)
    levels = np.rint(groups / scales).astype(np.int8)
    sums = {size: levels.reshape(*groups.shape[:2], -1, size).sum(axis=3, dtype=np.int32) for size in (64, 32, 16)}
    if encoding == INT8:
        tail = [-sums[64], (-128 * by_run(levels).sum(axis=3, dtype=np.int32)).astype(np.int16)]
    else:
        tail = [-sums[32], -sums[16], sums[32].astype(np.float32), sums[16].astype(np.float32)]
        halves = levels.reshape(*groups.shape[:2], 4, 4, 2, 2).sum(axis=(3, 5), dtype=np.int32)
        tail.append((-32 * halves).astype(np.int16).reshape(*groups.shape[:2], 8))
    rows = np.concatenate([part.view(np.uint8) for part in (levels, scales, *tail)], axis=2)
    assert rows.shape[2] == ENCODED_BYTES[encoding]
    return rows, (levels * scales).reshape(inputs.shape)


def random_blocks(rng, kind):
    """Any bytes at all, but for scales that are finite. The first output's levels are as large as they can be, and
    the second's as small.
    """
    blocks = rng.integers(0, 256, (PANEL, kind.row_bytes(DEPTH)), np.uint8)
    blocks[0], blocks[1] = 255, 0
    if kind.name == "Q6_K":
        blocks.view(kind.stored)["multiples"][1] = 100
    stored = blocks.view(kind.stored)
    for name in {"scale", "minimum"} & set(kind.stored.names):
        stored[name] = rng.normal(0, 0.01, stored.shape)
    if "exponent" in kind.stored.names:
        stored["exponent"] = rng.integers(120, 128, stored.shape)
    return blocks


def random_groups(rng, coding):
    """Every level but FP8's NaNs, around any zero."""
    levels, groups = rng.integers(0, 1 << coding.bits, (PANEL, DEPTH), np.uint8), (PANEL, DEPTH // coding.group)
    scales, zeros = rng.normal(0, 0.001, groups).astype(np.float32), rng.integers(0, 1 << coding.bits, groups, np.uint8)
    if coding.is_float:
        levels[levels & 127 == 127] = 0
        values = levels.view(ml_dtypes.float8_e4m3fn).astype(float)
    else:
        levels[0], levels[1] = (1 << coding.bits) - 1, 0
        values = levels.astype(float) - zeros.repeat(coding.group, 1)
    return Quantised(levels, scales, zeros), values * scales.repeat(coding.group, 1)


def packed_weights(rng, kind):
    """A panel, and the weights that the tile should find in it."""
    if isinstance(kind, BlockFormat):
        slab = random_blocks(rng, kind)
        weights = gguf.dequantize(slab, gguf.GGMLQuantizationType[kind.name])
    elif coding := GROUPED.get(kind.name):
        slab, weights = random_groups(rng, coding)
    else:
        weights = slab = (rng.normal(size=(PANEL, DEPTH)) * (99 if kind.dtype == np.int16 else 1)).astype(kind.dtype)
    packed = kind.pack(slab)
    if kind.is_rotated:  # the scales come after the tile
        rotated = (weights.reshape(-1, PANEL) @ hadamard(PANEL)).reshape(PANEL, -1)
        weights = rotated / PANEL / packed.scales[:, None]
        multiples = packed.data[:, :PANEL].T.repeat(PANEL, axis=1)
        levels = (
            (packed.data[:, PANEL:] ^ kind.zero).view(np.int8).reshape(-1, PANEL, 4).swapaxes(0, 1).reshape(PANEL, -1)
        )
        assert np.abs(weights / multiples - levels).max() < 0.501 and levels.std() > 30
        weights = levels * multiples.astype(float)
    assert packed.data.nbytes == DEPTH // PANEL * kind.square_bytes
    return packed._replace(data=np.ascontiguousarray(packed.data)), weights.astype(np.float32)


class Compiled:
    def __init__(self, kind, target):
        self.kind, names = kind, kind.function_names()
        if target == HOST:  # the very code that models run, which is then compiled only once
            addresses = load_library().tiles(kind).tolist()
        else:
            self._code = llvm.create_mcjit_compiler(llvm.parse_assembly(str(kind.module())), target.machine())
            self._code.finalize_object()
            addresses = map(self._code.get_function_address, names)
        self._addresses = dict(zip(names, addresses, strict=True))

    def call(self, name, *arguments):
        integers = [each.ctypes.data if isinstance(each, np.ndarray) else each for each in arguments]
        ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * len(integers))(self._addresses[name])(*integers)

    def unpacked(self, data):
        unpacked = np.empty(DEPTH // PANEL * self.kind.unpacked_bytes, np.uint8)
        self.call(f"unpack_{self.kind.name}", 0, 0, data, DEPTH, unpacked, 0, 0, data, data.nbytes, 0)
        return unpacked

    def tiles(self, data):
        """Each one's name, its rows, and the weights as it reads them."""
        for name in dict.fromkeys(self.kind.function_names()):
            if name.startswith(("tile_", "unpacked_")):
                is_unpacked = name.startswith("unpacked_") or self.kind.unpacked_from == 1
                yield name, int(name[-1]), self.unpacked(data) if is_unpacked else data


def check_tiles(compiled, packed, weights, inputs):
    kind, first_rows = compiled.kind, set()
    a, exact_inputs = encoded(inputs, kind.input_encoding)
    expected = exact_inputs.astype(float) @ weights.astype(float).T
    for name, rows, data in compiled.tiles(packed.data):
        c = np.full((rows + 1, PANEL), 7, np.int32 if kind.name == "int16" else np.float32)
        for accumulate in (0, 1):
            compiled.call(name, a, a.strides[0], data, DEPTH, c, c.strides[0], accumulate, data, data.nbytes, 0)
            np.testing.assert_allclose(c[:rows], (1 + accumulate) * expected[:rows], atol=4e-6 * np.abs(expected).max())
        assert (c[rows] == 7).all()
        first_rows.add(c[0].tobytes())
    assert len(first_rows) == 1
    return first_rows.pop()


def check_format(compiled):
    kind, rng = compiled.kind, np.random.default_rng(0)
    packed, weights = packed_weights(rng, kind)
    inputs = rng.normal(size=(TILE_ROWS, DEPTH)).astype("f")
    inputs[1] = 1  # every product at its largest
    if kind.is_rotated:  # and every run's sum
        inputs[2], inputs[3] = weights[0], -weights[1]
    first_row, found = check_tiles(compiled, packed, weights, inputs), np.zeros_like(weights)
    for output, square in np.ndindex(PANEL, DEPTH // PANEL):
        compiled.call(f"read_{kind.name}", packed.data, square, output, found[output, square * PANEL :])
    np.testing.assert_allclose(found, weights, rtol=1e-6, atol=1e-7 if kind.input_encoding == BLOCK_INT8 else 0)
    return first_row


@pytest.mark.parametrize(("processor", "name"), CASES)
def test_tiles_multiply_and_a_row_ignores_its_company(processor, name):
    target = HOST if processor == "host" else Target(HOST.triple, "generic", OLDER[processor])
    if processor != "host" and not all(HOST.has(feature[1:]) for feature in target.features.split(",")):
        pytest.skip(f"this processor cannot run {processor}")
    check_format(Compiled(formats_for(target)[name], target))


def spelled_out_vnni(module, target, words):
    """`vpdpbusd` as a function. In line at each of its thousands of uses, it would take LLVM a minute."""
    function = ir.Function(module, ir.FunctionType(words, [words] * 3), "spelled_out_vnni")
    e, (total, weights, inputs) = Emitter(ir.IRBuilder(function.append_basic_block()), target), function.args
    wide, narrow = vector(I32, 4 * words.count), vector(I8, 4 * words.count)
    products = e.b.mul(e.b.zext(e.b.bitcast(weights, narrow), wide), e.b.sext(e.b.bitcast(inputs, narrow), wide))
    for byte in range(4):
        total = e.b.add(total, e.shuffle(products, products, range(byte, wide.count, 4)))
    e.b.ret(total)
    return function


@pytest.mark.slow
@pytest.mark.parametrize("name", ["int8", "Q6_K", "Q2_K"])
def test_vnni_gives_the_same_bits_where_its_instruction_is_spelled_out(name, monkeypatch):
    def call(e, function, result, *arguments, compiled=Emitter.call):
        if "vpdpbusd" not in function:
            return compiled(e, function, result, *arguments)
        module = e.b.module
        return e.b.call(module.globals.get("spelled_out_vnni") or spelled_out_vnni(module, e.target, result), arguments)

    if not HOST.has("avx2"):
        pytest.skip("this processor cannot run AVX2")
    monkeypatch.setattr(Emitter, "call", call)
    avx2, vnni = (Target(HOST.triple, "generic", X86[each]) for each in ("avx2", "avx2 with vnni"))
    assert len({check_format(Compiled(formats_for(target)[name], avx2)) for target in (avx2, vnni)}) == 1


def test_twelve_bits_lose_nothing_of_any_bfloat16():
    formats, rng = formats_for(HOST), np.random.default_rng(0)
    compiled, usual = (
        Compiled(formats["bfloat12"], HOST),
        rng.normal(0, 0.02, (PANEL, DEPTH)).astype(ml_dtypes.bfloat16),
    )
    anything = rng.permutation(1 << 16).astype(np.uint16).view(ml_dtypes.bfloat16).reshape(2, PANEL, DEPTH)
    tiny = rng.integers(0, 1 << 10, usual.shape, np.uint16).view(ml_dtypes.bfloat16)
    for slab in (usual, np.where(usual > 0, usual, np.zeros_like(usual)), 0 * usual, tiny, *anything):
        packed = formats["bfloat12"].pack(slab)
        assert compiled.unpacked(packed.data).tobytes() == formats["bfloat16"].pack(slab).data.tobytes()
    assert len(formats["bfloat12"].pack(usual).referenced) < usual.size / 1000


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
    function = assembly.split(f"{formats_for(target)[name].function_names()[TILE_ROWS - 1]}:")[1].split(".Lfunc_end")[0]
    assert len(re.findall(rf"{instruction}\s+v\d+\.4s", function)) == count


def test_xeons_with_amx_widen_bfloat16():
    zen, xeon = (Target("x86_64", "generic", X86["avx512 with vnni and bf16"] + more) for more in ("", ",+amx-bf16"))
    assert formats_for(zen)["bfloat16"].input_encoding == BFLOAT16 != formats_for(xeon)["bfloat16"].input_encoding
