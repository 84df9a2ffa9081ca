"""The engines' environments and weights, and a handle on the process in which one runs."""

import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from ..common import report
from ..peers.environments import Environment
from ..peers.models import downloaded, kept
from ..peers.process import Process
from ..peers.sandbox import run_sandboxed
from . import ggml_file

OURS, FASTER_WHISPER, WHISPER_CPP = "logitry", "faster-whisper", "whisper.cpp"
_ENVIRONMENTS = {
    FASTER_WHISPER: Environment("faster-whisper", ("faster-whisper==1.2.1", "ctranslate2==4.9.4")),
    WHISPER_CPP: Environment("whispercpp", ("--only-binary=pywhispercpp", "pywhispercpp==1.5.1")),
}
# CTranslate2's converter, with this environment's torch and transformers.
_CONVERT = """import sys
sys.path.append(sys.argv[1])
from ctranslate2.converters import TransformersConverter
TransformersConverter(sys.argv[2], copy_files=["tokenizer.json", "preprocessor_config.json"]).convert(sys.argv[3])"""


def checkpoint(size: str) -> Path:
    return downloaded(f"openai/whisper-{size}")


def weights(engine: str, size: str, dtype: str) -> Path:
    """faster-whisper rounds float32 weights as it loads them. whisper.cpp's widest type in use is float16."""
    if engine == OURS:
        return checkpoint(size)
    stored = "float32" if engine == FASTER_WHISPER else dtype.replace("32", "16")

    def convert(target: Path) -> None:
        if engine == WHISPER_CPP:
            ggml_file.write(checkpoint(size), stored, target)
        else:
            packages = next(_ENVIRONMENTS[engine].python().parents[1].glob("lib/*/site-packages"))
            run_sandboxed([sys.executable, "-c", _CONVERT, packages, checkpoint(size), target])

    return kept(f"whisper-{size}", f"{_ENVIRONMENTS[engine].name}-{stored}", convert)


class Engine(Process):
    """`ways` are the peer's settings, as engines.py takes them."""

    def __init__(self, stack: ExitStack, name: str, size: str, dtype: str, **ways: Any) -> None:
        setup = {"path": str(weights(name, size, dtype)), "dtype": dtype, "threads": report.THREADS}
        super().__init__(stack, f"{__package__}.engines", name, setup | ways, _ENVIRONMENTS.get(name))
        self.texts: list[str] = []

    def seconds(self, files: list[str], **options: Any) -> float:
        reply = self.ask(files=files, **options)
        self.texts = reply["texts"]
        return reply["seconds"]

    def transcribe(self, files: list[str], **options: Any) -> list[str]:
        return self.ask(files=files, **options)["texts"]
