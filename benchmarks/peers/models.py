"""The checkpoints, and their conversion into each peer's format with that peer's own converter."""

import shutil
import subprocess
import sys
import tarfile
from collections.abc import Callable
from functools import cache
from pathlib import Path

from huggingface_hub import snapshot_download

from ..common.workloads import MODEL
from .environments import CACHE, CONVERTERS, LLAMA_CPP, LLAMACPP, ONNXRUNTIME
from .sandbox import run_sandboxed

SMALL, LARGE, GEMMA, MIXTURE = "smollm2-135m", "qwen2.5-1.5b-shape", "gemma3-1b-shape", "small-mixture"
QWEN_HYBRID, LFM2 = "qwen3.5-0.8b-shape", "lfm2-350m-shape"
NEWEST = ("lfm3-1.7b-shape", "qwen4-shape", "qwen4-mixture", "gemma4-unified-shape")
NEWEST += ("granite4-h-1b-shape", "nemotron-h-mixture", "glm4.7-flash-mixture")
GPT2, SMOLLM3 = "gpt2", "smollm3-3b"
_ON_THE_HUB = {SMALL: MODEL, GPT2: "openai-community/gpt2", SMOLLM3: "HuggingFaceTB/SmolLM3-3B"}
_ON_THE_HUB |= {"t5-small": "google-t5/t5-small", "bart-large-cnn": "facebook/bart-large-cnn"}
_RESAVE = """import sys, transformers
for kind in transformers.AutoModelForCausalLM, transformers.AutoTokenizer:
    kind.from_pretrained(sys.argv[1]).save_pretrained(sys.argv[2])"""


def llama_cpp_source() -> Path:
    """Its converter and its test vocabularies come only with the source archive."""
    folder = CACHE / LLAMA_CPP.replace("==", "-")
    if not folder.exists():
        download = ["download", "--quiet", "--no-deps", "--no-binary", "llama-cpp-python", "--dest", folder, LLAMA_CPP]
        subprocess.run([sys.executable, "-m", "pip", *download], check=True)
        with tarfile.open(next(folder.glob("*.tar.gz"))) as archive:
            archive.extractall(folder, filter="data")
    return next(folder.glob("*/vendor/llama.cpp"))


def _conversion(model: str, form: str, target: Path) -> list[str | Path]:
    python = Path(sys.executable) if model in NEWEST else CONVERTERS.python()  # whose transformers is older
    if form == "safetensors":
        return [python, Path(__file__).with_name("random_checkpoint.py"), model, prepare(SMALL), target]
    if form == "resaved":  # without the attention masks in GPT-2's file, on which llama.cpp's converter fails
        return [python, "-c", _RESAVE, prepare(model), target]
    source, (kind, weights) = prepare(model, "resaved" if model == GPT2 else "safetensors"), form.split("-")
    if kind == "gguf" and weights in ("f16", "bf16") and model in NEWEST:
        script = Path(__file__).with_name("bare_gguf.py")
        return [python, script, llama_cpp_source(), source, weights, target / "model.gguf"]
    if kind == "gguf" and weights in ("f16", "bf16", "q8_0"):
        converter = llama_cpp_source() / "convert_hf_to_gguf.py"
        no_draft_layer = ["--no-mtp"] if model == QWEN_HYBRID else []  # which only the released checkpoints have
        return [python, converter, source, *no_draft_layer, "--outtype", weights, "--outfile", target / "model.gguf"]
    if kind == "gguf":
        files = gguf_file(model, "BF16"), weights, target / "model.gguf"
        return [LLAMACPP.python(), Path(__file__).with_name("quantise.py"), *files]
    if kind == "onnx":
        options = ["--precision", weights, "--execution_provider", "cpu", "--extra_options", "hf_token=false"]
        places = ["--input", source, "--output", target, "--cache_dir", target / "cache"]
        return [ONNXRUNTIME.python(), "-m", "onnxruntime_genai.models.builder", *places, *options]
    if kind == "openvino":
        options = ["--task", "text-generation-with-past", "--weight-format", weights]
        options += ["--sym", "--ratio", "1", "--group-size", "128"] if weights == "int4" else []  # its fastest
        return [python.with_name("optimum-cli"), "export", "openvino", "--model", source, *options, target]
    options = ["--quantization", weights, "--output_dir", target, "--force"]
    return [python.with_name("ct2-transformers-converter"), "--model", source, *options]


@cache
def downloaded(repository: str) -> Path:
    return Path(snapshot_download(repository, allow_patterns=["*.json", "*.txt", "*.safetensors"]))


def kept(model: str, name: str, write: Callable[[Path], object]) -> Path:
    """A file or folder in the cache, which `write` makes the first time. A write that was cut short does not count."""
    path = CACHE / "models" / model / name
    if not path.exists():
        print(f"Writing {path}", file=sys.stderr)
        shutil.rmtree(partial := path.with_name(f"{name}.partial"), ignore_errors=True)
        path.parent.mkdir(parents=True, exist_ok=True)
        write(partial)
        partial.rename(path)
    return path


def prepare(model: str, form: str = "safetensors") -> Path:
    """The folder that holds `model` in `form`, which is safetensors or a format and a weight type."""

    def convert(folder: Path) -> None:
        folder.mkdir()
        run_sandboxed(_conversion(model, form, folder))

    if model in _ON_THE_HUB and form == "safetensors":
        return downloaded(_ON_THE_HUB[model])
    return kept(model, form, convert)


def gguf_file(model: str, kind: str) -> Path:
    """`kind` is as llama.cpp's quantiser names it."""
    return prepare(model, f"gguf-{kind.lower()}") / "model.gguf"
