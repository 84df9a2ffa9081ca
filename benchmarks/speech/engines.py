"""The engines, from files to texts. As a program, it runs the one that its argument names.

Each engine is told the language, asked for no times where it can do without, and otherwise left at its defaults.
"""

import itertools
import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from ..common.workloads import weight_options
from ..peers.worker import Answer, serve

Transcribe = Callable[..., list[str]]
_RATE, _WINDOW = 16_000, 30


def logitry(path: str, dtype: str, threads: int) -> Transcribe:
    from logitry import LLM, SamplingParams

    weights = weight_options(dtype)
    llm = LLM(path, device="cpu", threads=threads, enable_prefix_caching=False, speculation="off", **weights)

    def transcribe(
        files: list[str], width: int = 5, keywords: list[str] | None = None, choices: list[str] | None = None
    ) -> list[str]:
        params = SamplingParams(guided_choice=choices, **{"beam_width": width} if width > 1 else {"temperature": 0})
        return [each.text for each in llm.transcribe(files, params, language="en", keywords=keywords)]

    return transcribe


def faster_whisper(
    path: str, dtype: str, threads: int, batch: int = 0, in_replicas: bool = False, with_mkl: bool = False
) -> Transcribe:
    """`batch` is for its batched pipeline. `in_replicas` gives each core files of its own."""
    os.environ.update(CT2_USE_MKL=str(int(with_mkl)), CT2_USE_EXPERIMENTAL_PACKED_GEMM=str(int(with_mkl)))
    from faster_whisper import BatchedInferencePipeline, WhisperModel, decode_audio

    workers = threads if in_replicas else 1
    model = WhisperModel(path, "cpu", compute_type=dtype, cpu_threads=threads // workers, num_workers=workers)

    def in_turn(files: list[str], **options: object) -> list[str]:
        heard = (
            model.transcribe(sound, without_timestamps=_fits(sound), **options) for sound in map(decode_audio, files)
        )
        return ["".join(segment.text for segment in segments) for segments, _ in heard]

    def batched(files: list[str], **options: object) -> list[str]:
        """It takes one recording, so short ones are laid end to end, each as a clip. It cuts a long one itself."""
        sounds, pipeline = list(map(decode_audio, files)), BatchedInferencePipeline(model)
        starts = np.cumsum([0, *map(len, sounds)]) / _RATE
        clips = [{"start": start, "end": end} for start, end in itertools.pairwise(starts)]
        options |= {"batch_size": batch, "clip_timestamps": clips if all(map(_fits, sounds)) else None}
        texts = [""] * len(files)
        for segment in pipeline.transcribe(np.concatenate(sounds), **options)[0]:
            texts[np.searchsorted(starts[:-1], segment.start + 0.01) - 1] += segment.text
        return texts

    def transcribe(files: list[str], width: int = 5, keywords: list[str] | None = None) -> list[str]:
        options = {"language": "en", "beam_size": width, "hotwords": keywords and " ".join(keywords)}
        shares = [share.tolist() for share in np.array_split(files, min(workers, len(files)))]
        with ThreadPoolExecutor(workers) as pool:
            found = pool.map(lambda share: (batched if batch else in_turn)(share, **options), shares)
            return list(itertools.chain(*found))

    return transcribe


def whisper_cpp(path: str, dtype: str, threads: int, flash_attention: bool = True) -> Transcribe:
    from pywhispercpp.model import Model

    common = {"language": "en", "n_threads": threads, "print_progress": False, "redirect_whispercpp_logs_to": None}
    common["context_params"] = {"use_gpu": False, "flash_attn": flash_attention}
    greedy, beams = (Model(path, params_sampling_strategy=strategy, **common) for strategy in (0, 1))

    def transcribe(files: list[str], width: int = 5) -> list[str]:
        texts = []
        for file in files:
            options = {"no_timestamps": os.path.getsize(file) < 2 * _RATE * _WINDOW}
            options |= {"beam_search": {"beam_size": width, "patience": -1.0}} if width > 1 else {}
            texts.append(" ".join(each.text for each in (beams if width > 1 else greedy).transcribe(file, **options)))
        return texts

    return transcribe


def _fits(sound: np.ndarray) -> bool:
    return len(sound) <= _WINDOW * _RATE


def load(**setup: Any) -> Answer:
    engines = {"logitry": logitry, "faster-whisper": faster_whisper, "whisper.cpp": whisper_cpp}
    transcribe = engines[sys.argv[1]](**setup)
    return lambda **job: {"texts": transcribe(**job)}


if __name__ == "__main__":
    serve(load)
