"""Compiles what the backend launches in bfloat16 for the GPU named on the command line, and runs none of it.

Prints each kernel's name, with the size of its cubin and of its shared memory.
"""

import json
import sys
from dataclasses import replace
from unittest.mock import Mock, patch

import triton
from triton.backends.compiler import GPUTarget

from logitry.backends.torch.backend import TorchBackend
from logitry.contract.options import EngineOptions
from logitry.models.weights import DummyWeights
from tests.backends.cases import beams
from tests.backends.driver import Driver
from tests.backends.subjects import table_subject, tied_table

# Between them, these take every branch that is settled at compile time.
SHAPES = [
    {"heads": 12, "kv_heads": 2, "head_width": 128, "qk_norm": True, "rope_frequencies": (1.0,) * 64},
    {"head_width": 64, "norm": "layer", "mlp": "gelu", "rope_frequencies": (), "biased": frozenset({"mlp_norm"})},
]


def main(capability):
    target = GPUTarget("cuda", capability, 32)
    triton.runtime.driver.set_active(Mock(get_current_target=lambda: target, get_current_device=lambda: 0))
    compiled, launch = {}, triton.JITFunction.run

    def compile_only(kernel, *arguments, warmup, **options):
        binary = launch(kernel, *arguments, warmup=True, **options)
        compiled[binary.hash] = kernel.__name__, len(binary.asm["cubin"]), binary.metadata.shared

    subject = table_subject(tied_table(151_936))
    with (
        patch.object(triton.JITFunction, "run", compile_only),
        patch("logitry.backends.torch.backend.runs_triton", return_value=True),
    ):
        for fields, width in zip(SHAPES, (2, 20), strict=True):
            shape = replace(subject.setup.checkpoint.architecture, **fields)
            checkpoint = replace(subject.setup.checkpoint, architecture=shape, weights=DummyWeights(shape))
            options = EngineOptions(dtype="bfloat16", kv_cache_tokens=100, threads=1)
            backend = TorchBackend(subject.setup._replace(checkpoint=checkpoint), options, "cpu")
            Driver(backend, subject, check=False).run(beams([1, 2], width), steps=1)
    print(json.dumps(list(compiled.values())))


if __name__ == "__main__":
    main(int(sys.argv[1]))
