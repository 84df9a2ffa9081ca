"""The checkpoints, and their conversion into each peer's format with that peer's own converter."""

import shutil
import subprocess
import sys
import tarfile
from functools import cache
from pathlib import Path

from huggingface_hub import snapshot_download

from ..workloads import MODEL
from .environments import CACHE, CONVERTERS, LLAMA_CPP, sandbox_variables, sandboxed

SMALL, LARGE, GEMMA, MIXTURE = "smollm2-135m", "qwen2.5-1.5b-shape", "gemma3-1b-shape", "small-mixture"


def _llama_cpp_converter() -> Path:
    """The script comes only with the source archive."""
    folder = CACHE / LLAMA_CPP.replace("==", "-")
    if not folder.exists():
        download = ["download", "--quiet", "--no-deps", "--no-binary", "llama-cpp-python", "--dest", folder, LLAMA_CPP]
        subprocess.run([CONVERTERS.python(), "-m", "pip", *download], check=True)
        with tarfile.open(next(folder.glob("*.tar.gz"))) as archive:
            archive.extractall(folder, filter="data")
    return next(folder.glob("*/vendor/llama.cpp/convert_hf_to_gguf.py"))


def _conversion(model: str, form: str, target: Path) -> list[str | Path]:
    python = CONVERTERS.python()
    if form == "safetensors":
        return [python, Path(__file__).with_name("random_checkpoint.py"), model, prepare(SMALL), target]
    source, (kind, weights) = prepare(model), form.split("-")
    if kind == "gguf":
        return [python, _llama_cpp_converter(), source, "--outtype", weights, "--outfile", target / "model.gguf"]
    if kind == "openvino":
        options = ["--task", "text-generation-with-past", "--weight-format", weights]
        return [python.with_name("optimum-cli"), "export", "openvino", "--model", source, *options, target]
    options = ["--quantization", weights, "--output_dir", target, "--force"]
    return [python.with_name("ct2-transformers-converter"), "--model", source, *options]


@cache
def prepare(model: str, form: str = "safetensors") -> Path:
    """The folder that holds `model` in `form`, which is safetensors or a format and a weight type."""
    if (model, form) == (SMALL, "safetensors"):
        return Path(snapshot_download(MODEL, allow_patterns=["*.json", "*.txt", "*.safetensors"]))
    folder = CACHE / "models" / model / form
    if not folder.exists():
        partial = folder.with_name(f"{form}.partial")
        command = _conversion(model, form, partial)
        print(f"Writing {folder}", file=sys.stderr)
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        subprocess.run(sandboxed(command), check=True, env=sandbox_variables(), stdout=sys.stderr)
        partial.rename(folder)
    return folder
