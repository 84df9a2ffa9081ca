"""Embeddings and reranking against sentence-transformers, ONNX Runtime and OpenVINO, each at its best settings."""

import random
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from ..common import report
from ..common.timing import fastest_settings
from ..peers.environments import Environment
from ..peers.models import downloaded, kept
from ..peers.process import Process
from ..peers.sandbox import run_sandboxed
from ..peers.worker import Answer
from .engines import PEERS, Logitry
from .work import MODELS, QUERIES, paragraphs

# With an older transformers, whose attention ONNX Runtime's optimiser recognises.
_GRAPHS = Environment(
    "embedding-peers",
    (
        *("--no-compile", "torch==2.13.0+cpu", "transformers==4.55.4"),
        *("onnx==1.23.2", "onnxruntime==1.31.1", "openvino==2026.4.1", "nncf==3.4.0"),
    ),
)
_ROWS, _DTYPES = ("embed", "rerank", "query"), ("float32", "int8")
_GRAPH_CHOICES = {"in_streams": (True, False), "batch": (4, 1, 16)}
_CHOICES = {"sentence-transformers": {"batch": (16, 32)}, "onnxruntime": _GRAPH_CHOICES, "openvino": _GRAPH_CHOICES}
_TRIAL_TEXTS = 32
_FAR_BEHIND = 1.4  # a peer that takes so much longer than the fastest one runs only the first round

Key = tuple[str, str]  # an engine and its weights


def checkpoint(task: str) -> str:
    return str(downloaded(MODELS[task]))


def converted(task: str) -> str:
    def convert(folder: Path) -> None:
        folder.mkdir()
        run_sandboxed([_GRAPHS.python(), "-m", f"{__package__}.convert", task, checkpoint(task), folder])

    return str(kept(MODELS[task].partition("/")[2], "graphs", convert))


def started(stack: ExitStack, names: list[str], dtypes: list[str]) -> dict[Key, Answer]:
    """Logitry runs in this process, where a profiler sees it."""
    setup = {"checkpoints": {task: checkpoint(task) for task in MODELS}, "threads": report.THREADS}
    setup["converted"] = {task: converted(task) for task in MODELS if {"onnxruntime", "openvino"}.intersection(names)}

    def start(name: str, dtype: str) -> Answer:
        if name not in PEERS:
            return Logitry(dtype=dtype, **setup).answer
        environment = None if name == "sentence-transformers" else _GRAPHS
        return Process(stack, f"{__package__}.engines", name, setup | {"dtype": dtype}, environment).ask

    keys = [(name, dtype) for dtype in dtypes for name in names if (name, dtype) != ("sentence-transformers", "int8")]
    return {key: start(*key) for key in keys}


def best_settings(answer: Answer, choices: dict[str, tuple[Any, ...]], texts: list[str]) -> dict[str, Any]:
    """On texts of middling length, which need as little padding as a full run's."""
    middling = sorted(texts, key=len)[max(len(texts) - _TRIAL_TEXTS, 0) // 2 :][:_TRIAL_TEXTS]

    def trial(**settings: Any) -> float:
        answer(task="embed", calls=[middling[:4]], **settings)
        return answer(task="embed", calls=[middling], **settings)["seconds"]

    return fastest_settings(trial, choices)


def measure(row: str, engines: dict[Key, Answer], settings: dict[Key, Any], texts: list[str], rounds: int) -> list[Any]:
    task, calls = ("embed", [[query] for query in QUERIES[:40]]) if row == "query" else (row, [texts])
    settings = {key: {} for key in engines} if row == "query" else settings
    times: dict[Key, list[float]] = {key: [] for key in engines}
    numbers, running, order = {}, list(engines), random.Random(0)

    def fastest_peer(dtype: str) -> float:
        return min((np.median(each) for key, each in times.items() if key[0] in PEERS and key[1] == dtype), default=0)

    for key, answer in engines.items():
        answer(task=task, calls=[calls[0][:8]] * 2, **settings[key])
    for _ in range(rounds):
        for key in order.sample(running, len(running)):
            reply = engines[key](task=task, calls=calls, **settings[key])
            times[key].append(reply["seconds"])
            numbers[key] = np.array(reply["numbers"])
        running = [key for key in running if key[0] not in PEERS or times[key][0] < _FAR_BEHIND * fastest_peer(key[1])]
    reference = numbers.get(("sentence-transformers", "float32"), numbers[next(iter(engines))])
    unit, scale = ("ms", 1000) if row == "query" else ("s", 1)
    lines = []
    for (name, dtype), each in times.items():
        spread = f"{scale * min(each):.2f} to {scale * max(each):.2f}" if len(each) > 1 else "one round"
        ours = times.get(("logitry", dtype))
        lead = f"{np.median(each) / np.median(ours):.2f}" if ours and name in PEERS else ""
        chosen = ", ".join(f"{setting}={value}" for setting, value in settings[name, dtype].items())
        time = f"{scale * np.median(each):.2f} {unit} ({spread})"
        lines.append([row, name, dtype, chosen, time, agreement(task, numbers[name, dtype], reference), lead])
    return lines


def agreement(task: str, numbers: np.ndarray, reference: np.ndarray) -> str:
    """Means, against sentence-transformers or else the first engine. The vectors have length 1."""
    if task == "embed":
        return f"cosine {(numbers * reference).sum(1).mean():.5f}"
    return f"logits differ by {np.abs(numbers - reference).mean():.4f}"


def main() -> None:
    parser = report.command_line(_ROWS, rounds=3)
    for flag, choices in {"--engines": ("logitry", *PEERS), "--weights": _DTYPES}.items():
        parser.add_argument(flag, nargs="+", choices=choices, default=list(choices))
    parser.add_argument("--paragraphs", type=int, default=512)
    asked = parser.parse_args()
    texts = paragraphs(asked.paragraphs)
    with ExitStack() as stack:
        engines = started(stack, asked.engines, asked.weights)
        settings = {key: best_settings(engine, _CHOICES.get(key[0], {}), texts) for key, engine in engines.items()}
        lines = [line for row in asked.rows for line in measure(row, engines, settings, texts, asked.rounds)]
    tokens = sum(map(len, Tokenizer.from_file(f"{checkpoint('rerank')}/tokenizer.json").encode_batch(texts)))
    header = ["Work", "Engine", "Weights", "Settings", "Time", "Against float32", "Logitry's lead"]
    title = f"{len(texts)} paragraphs, of {tokens / len(texts):.1f} tokens on average.\n\n"
    report.save("embeddings", title + report.table(header, lines), lines)


if __name__ == "__main__":
    main()
