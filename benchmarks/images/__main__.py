"""SmolVLM on one photograph, from the JPEG file to the first token: Logitry, transformers and llama.cpp.

llama.cpp is its `llama-server`, which --llama-server names.
"""

import argparse
import base64
import itertools
import random
import shutil
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image

from ..common import report
from ..common.timing import Estimate
from ..peers.llama_server import llama_server
from ..peers.models import downloaded, kept, llama_cpp_source
from ..peers.process import Process
from ..peers.sandbox import run_sandboxed
from ..peers.worker import Answer
from .engines import asking

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
OURS, TRANSFORMERS, LLAMA_CPP = ENGINES = "logitry", "transformers", "llama.cpp"
FIRST, SECOND = "What is in this photograph?", "Which colours does it have?"
_GGUF_TYPES = {"float32": "f32", "bfloat16": "bf16", "int8": "q8_0"}
_NEW_TOKENS, _WIDTH = 16, 5


def llama_cpp(stack: ExitStack, folder: Path, arguments: argparse.Namespace) -> Answer:
    kind = _GGUF_TYPES[arguments.dtype]
    files = ["--model", _gguf_file(folder, "model", kind), "--mmproj", _gguf_file(folder, "mmproj", kind, "--mmproj")]
    flags = ["--flash-attn", arguments.flash_attention, "--parallel", 1]
    client = stack.enter_context(llama_server(arguments.llama_server, *files, *flags))

    def ask(file: str, question: str) -> dict[str, float]:
        start = time.perf_counter()
        url = f"data:image/jpeg;base64,{base64.b64encode(Path(file).read_bytes()).decode()}"
        messages = asking({"type": "image_url", "image_url": {"url": url}}, question)
        reply = client.post("/v1/chat/completions", json={"messages": messages, "max_tokens": 1, "temperature": 0})
        return {"seconds": time.perf_counter() - start, **reply.raise_for_status().json()["usage"]}

    return ask


def _gguf_file(folder: Path, part: str, kind: str, *flags: str) -> Path:
    """By llama.cpp's own converter."""
    command = [sys.executable, llama_cpp_source() / "convert_hf_to_gguf.py", folder, *flags, "--outtype", kind]
    return kept("smolvlm-256m", f"{part}-{kind}.gguf", lambda file: run_sandboxed([*command, "--outfile", file]))


def started(stack: ExitStack, name: str, arguments: argparse.Namespace) -> Answer:
    folder = downloaded(MODEL)
    if name == LLAMA_CPP:
        return llama_cpp(stack, folder, arguments)
    return Process(stack, f"{__package__}.engines", name, {"folder": str(folder), "dtype": arguments.dtype}).ask


def _save_variant(photograph: Image.Image, number: int, file: str) -> None:
    """One that no engine has cached."""
    image = photograph.convert("RGB")
    image.paste(tuple(np.random.default_rng(number).integers(256, size=3).tolist()), (0, 0, 16, 16))
    image.save(file, "JPEG", quality=90)


def measure(arguments: argparse.Namespace) -> None:
    photograph, numbers, order = Image.open(arguments.image), itertools.count(), random.Random(0)
    times: dict[tuple[str, str], list[float]] = defaultdict(list)
    lengths = {}
    with ExitStack() as stack:
        file = f"{stack.enter_context(tempfile.TemporaryDirectory())}/photograph.jpg"
        engines = {name: started(stack, name, arguments) for name in arguments.engines}
        for ask in engines.values():
            _save_variant(photograph.resize((2048, 256)), next(numbers), file)  # a strip has few tiles
            ask(file=file, question=FIRST)
        for _ in range(arguments.rounds):
            _save_variant(photograph, next(numbers), file)
            for name in order.sample(list(engines), len(engines)):
                reply = engines[name](file=file, question=FIRST)
                lengths[name] = reply["prompt_tokens"]
                times[name, "first"].append(reply["seconds"])
                if name != TRANSFORMERS:  # which keeps nothing between calls
                    times[name, "second"].append(engines[name](file=file, question=SECOND)["seconds"])
            for width in (1, _WIDTH) if OURS in engines else ():
                reply = engines[OURS](file=file, question=FIRST, tokens=_NEW_TOKENS, width=width)
                times[OURS, f"width {width}"].append(reply["seconds"])
    _report(arguments, {key: np.array(each) for key, each in times.items()}, lengths)


def _report(arguments: argparse.Namespace, times: dict[tuple[str, str], np.ndarray], lengths: dict[str, int]) -> None:
    """The beams' cost is measured on the cached image, and set against the time of a whole greedy request."""
    lines = []
    for name in arguments.engines:
        first, second, beams, lead = times[name, "first"], "", "", ""
        if (name, "second") in times:
            second = f"{Estimate.of(100 * times[name, 'second'] / first):.1f}%"
        if name == OURS:
            greedy, wide = times[OURS, "width 1"], times[OURS, f"width {_WIDTH}"]
            beams = f"{Estimate.of(100 * (wide - greedy) / (first + greedy)):.1f}%"
        elif OURS in arguments.engines:
            lead = f"{Estimate.of(first / times[OURS, 'first']):.2f}"
        lines.append([name, arguments.dtype, lengths[name], f"{Estimate.of(first):.2f} s", lead, second, beams])
    header = ["Engine", "Weights", "Prompt tokens", "First token", "Logitry's lead", "A second question"]
    header.append(f"Width {_WIDTH} over greedy, for {_NEW_TOKENS} tokens")
    report.save(f"images-{arguments.dtype}", report.table(header, lines), lines)


def main() -> None:
    parser = report.command_line(rounds=3)
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=ENGINES)
    parser.add_argument("--dtype", choices=list(_GGUF_TYPES), default="bfloat16")
    parser.add_argument("--image", type=Path, help="Default: china.jpg, which comes with scikit-learn.")
    parser.add_argument("--llama-server", default=shutil.which("llama-server"), metavar="PATH")
    parser.add_argument("--flash-attention", choices=["on", "off"], default="on", help="For llama.cpp.")
    arguments = parser.parse_args()
    if LLAMA_CPP in arguments.engines and not arguments.llama_server:
        parser.error("give --llama-server, or leave llama.cpp out of --engines")
    arguments.image = arguments.image or Path(find_spec("sklearn").origin).parent / "datasets/images/china.jpg"
    measure(arguments)


if __name__ == "__main__":
    main()
