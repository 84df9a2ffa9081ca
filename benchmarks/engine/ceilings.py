"""What the machine can do at best, measured with loops that do nothing else, and how busy the kernels are kept."""

import ctypes
import os
import threading
import time
from collections.abc import Callable
from typing import Any

import llvmlite.binding as llvm
import numpy as np

from logitry.backends.native.compiler.target import host_target
from logitry.backends.native.memory import allocate
from logitry.backends.native.workers import Workers

_STREAMED_BYTES = 1 << 29  # far more than any cache
_ACCUMULATORS = 12  # of the widest vector: enough to hide the latency of two pipes


def _compiled(declarations: str, kind: str, count: int, body: Callable[[int], str]) -> Callable[[int, int], None]:
    """`run(address, steps)`, in which each step takes `%s0`, `%s1`... of type `kind` to `%n0`, `%n1`..."""
    lines = [declarations, "define void @run(ptr %p, i64 %steps) {", "entry:"]
    lines += [f"%f{i} = load volatile {kind}, ptr %p" for i in range(count)]
    lines += [f"%x = load volatile {kind}, ptr %p", "br label %loop", "loop:", "%i = phi i64 [0, %entry], [%j, %loop]"]
    lines += [f"%s{i} = phi {kind} [%f{i}, %entry], [%n{i}, %loop]" for i in range(count)]
    lines += [body(i) for i in range(count)]
    lines += ["%j = add i64 %i, 1", "%more = icmp slt i64 %j, %steps", "br i1 %more, label %loop, label %end", "end:"]
    lines += [f"store volatile {kind} %n{i}, ptr %p" for i in range(count)]
    code = llvm.create_mcjit_compiler(llvm.parse_assembly("\n".join([*lines, "ret void }"])), host_target().machine())
    code.finalize_object()
    function = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64)(code.get_function_address("run"))
    function.code = code
    return function


def _best_time(run: Callable[[int, int], None], buffers: np.ndarray, steps: int) -> float:
    """Of a few rounds with one thread on each buffer."""
    times = []
    for _ in range(8):
        threads = [threading.Thread(target=run, args=(buffer.ctypes.data, steps)) for buffer in buffers]
        start = time.perf_counter()
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        times.append(time.perf_counter() - start)
    return min(times)


def memory_bandwidth(threads: int = os.cpu_count() or 1) -> float:
    """Bytes read per second: the best of one, two and four streams per thread, with and without prefetching."""
    buffers = allocate((threads, _STREAMED_BYTES // threads // 4096 * 4096), np.uint8)
    buffers[:] = 1
    times = []
    for streams in (1, 2, 4):
        for distance in (0, 4096):

            def body(i: int, streams: int = streams, distance: int = distance) -> str:
                start = i % streams * (buffers.shape[1] // streams) + i // streams * 64
                fetch = f"call void @llvm.prefetch.p0(ptr %h{i}, i32 0, i32 2, i32 1)" if distance else ""
                return f"""%o{i} = mul i64 %i, {256 // streams}
                    %b{i} = getelementptr i8, ptr %p, i64 %o{i}
                    %a{i} = getelementptr i8, ptr %b{i}, i64 {start}
                    %h{i} = getelementptr i8, ptr %a{i}, i64 {distance}
                    {fetch}
                    %v{i} = load <16 x i32>, ptr %a{i}
                    %n{i} = add <16 x i32> %s{i}, %v{i}"""

            run = _compiled("declare void @llvm.prefetch.p0(ptr, i32, i32, i32)", "<16 x i32>", 4, body)
            times.append(_best_time(run, buffers, buffers.shape[1] // 256))
    return buffers.nbytes / min(times)


def peak_multiply_rate(threads: int = os.cpu_count() or 1) -> float:
    """Floating-point operations per second of the instruction that bfloat16 products use, on registers alone."""
    target, steps = host_target(), 5_000_000
    kind = f"<{target.lanes} x float>"
    if target.multiplies_bfloat16:
        name, operand, products = "llvm.x86.avx512bf16.dpbf16ps.512", "<32 x bfloat>", 32
        declaration = f"declare {kind} @{name}({kind}, {operand}, {operand})"
        call = f"%y{{0}} = bitcast {kind} %x to {operand}\n%n{{0}} = call {kind} @{name}({kind} %s{{0}}, "
        call += f"{operand} %y{{0}}, {operand} %y{{0}})"
    else:
        name, products = f"llvm.fmuladd.v{target.lanes}f32", target.lanes
        declaration = f"declare {kind} @{name}({kind}, {kind}, {kind})"
        call = f"%n{{0}} = call {kind} @{name}({kind} %x, {kind} %x, {kind} %s{{0}})"
    run = _compiled(declaration, kind, _ACCUMULATORS, call.format)
    return 2 * products * _ACCUMULATORS * steps * threads / _best_time(run, allocate((threads, 4096), np.uint8), steps)


def kernel_share(work: Callable[[], Any]) -> float:
    """The share of work()'s wall time that the engine's thread spends in the kernels.

    It is a lower bound, since the other threads go on with the next step while that one is in Python.
    """
    inside, wait = 0.0, Workers.wait

    def timed_wait(workers: Workers, mark: int) -> None:
        nonlocal inside
        start = time.perf_counter()
        wait(workers, mark)
        inside += time.perf_counter() - start

    Workers.wait = timed_wait
    try:
        start = time.perf_counter()
        work()
        return inside / (time.perf_counter() - start)
    finally:
        Workers.wait = wait
