"""Quantises a GGUF file with llama.cpp's own quantiser: `quantise.py SOURCE TYPE TARGET`."""

import ctypes
import sys

import llama_cpp as llama


def main(source: str, kind: str, target: str) -> int:
    params = llama.llama_model_quantize_default_params()
    params.ftype = getattr(llama, f"LLAMA_FTYPE_MOSTLY_{kind.upper()}")
    return llama.llama_model_quantize(source.encode(), target.encode(), ctypes.byref(params))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
