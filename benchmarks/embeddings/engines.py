"""The engines, from texts to numbers. As a program, it runs the peer that its argument names."""

import sys
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numpy as np

from ..common.workloads import weight_options
from ..peers.worker import serve
from .work import QUESTION

Run = Callable[[dict[str, np.ndarray]], np.ndarray]


class Engine(ABC):
    def __init__(self, checkpoints: dict[str, str], converted: dict[str, str], dtype: str, threads: int) -> None:
        """The folders are by task."""
        self.checkpoints, self.converted, self.dtype, self.threads = checkpoints, converted, dtype, threads
        self.model = cache(self._load)

    @abstractmethod
    def _load(self, task: str, *settings: Any) -> Any: ...

    @abstractmethod
    def compute(self, task: str, query: str, texts: list[str], **settings: Any) -> np.ndarray:
        """Vectors or logits, in the texts' order."""

    def answer(self, task: str, calls: list[list[str]], **settings: Any) -> dict[str, Any]:
        """The median call's time, and the last one's numbers."""
        times = []
        for texts in calls:
            start = time.perf_counter()
            numbers = self.compute(task, QUESTION, texts, **settings)
            times.append(time.perf_counter() - start)
        return {"seconds": float(np.median(times)), "numbers": numbers.reshape(len(numbers), -1).tolist()}


class Logitry(Engine):
    def _load(self, task: str) -> Any:
        from logitry import LLM

        return LLM(self.checkpoints[task], device="cpu", threads=self.threads, **weight_options(self.dtype))

    def compute(self, task: str, query: str, texts: list[str]) -> np.ndarray:
        if task == "embed":
            return self.model(task).embed(texts)
        ranked = self.model(task).rerank(query, texts)
        return np.array([each.score for each in sorted(ranked, key=lambda each: each.index)])


class SentenceTransformers(Engine):
    """It sorts the texts by length itself."""

    def _load(self, task: str) -> Any:
        import torch
        from sentence_transformers import CrossEncoder, SentenceTransformer

        torch.set_num_threads(self.threads)
        if task == "embed":
            return SentenceTransformer(self.checkpoints[task], device="cpu")
        return CrossEncoder(self.checkpoints[task], device="cpu", activation_fn=torch.nn.Identity())

    def compute(self, task: str, query: str, texts: list[str], batch: int = 1) -> np.ndarray:
        if task == "embed":
            return self.model(task).encode(texts, batch_size=batch)
        return self.model(task).predict([(query, text) for text in texts], batch_size=batch)


class Graph(Engine):
    """It gets batches of like length. `in_streams` gives each core batches of its own."""

    def __init__(self, **setup: Any) -> None:
        from tokenizers import Tokenizer

        super().__init__(**setup)
        self._streams = ThreadPoolExecutor(self.threads)
        self._tokenizers = {task: Tokenizer.from_file(f"{at}/tokenizer.json") for task, at in self.checkpoints.items()}
        for tokenizer in self._tokenizers.values():
            tokenizer.no_padding()
            tokenizer.no_truncation()

    def compute(self, task: str, query: str, texts: list[str], batch: int = 1, in_streams: bool = False) -> np.ndarray:
        run = self.model(task, in_streams)
        encoded = self._tokenizers[task].encode_batch_fast(texts if task == "embed" else [(query, t) for t in texts])
        order = np.argsort([-len(each) for each in encoded])

        def computed(start: int) -> np.ndarray:
            rows = [encoded[index] for index in order[start : start + batch]]
            ids, mask, types = np.zeros((3, len(rows), len(rows[0])), np.int64)
            for place, row in enumerate(rows):
                ids[place, : len(row)], mask[place, : len(row)], types[place, : len(row)] = row.ids, 1, row.type_ids
            return run({"input_ids": ids, "attention_mask": mask, "token_type_ids": types})

        parts = (self._streams.map if in_streams else map)(computed, range(0, len(texts), batch))
        return np.concatenate(list(parts))[np.argsort(order)]


class OnnxRuntime(Graph):
    def _load(self, task: str, in_streams: bool) -> Run:
        from onnxruntime import InferenceSession, SessionOptions

        options = SessionOptions()
        options.intra_op_num_threads = 1 if in_streams else self.threads
        session = InferenceSession(f"{self.converted[task]}/{self.dtype}.onnx", options, ["CPUExecutionProvider"])
        return lambda inputs: session.run(None, inputs)[0]


class OpenVino(Graph):
    def _load(self, task: str, in_streams: bool) -> Run:
        import openvino

        config = {"INFERENCE_NUM_THREADS": self.threads, "NUM_STREAMS": str(self.threads if in_streams else 1)}
        config |= {"ENABLE_HYPER_THREADING": True}  # or it leaves out one of two cores that are siblings
        config |= {"INFERENCE_PRECISION_HINT": "f32"} if self.dtype == "float32" else {}
        model = openvino.compile_model(f"{self.converted[task]}/{self.dtype}.xml", "CPU", config)
        request = cache(lambda _: model.create_infer_request())  # for each thread
        return lambda inputs: request(threading.get_ident()).infer(list(inputs.values()))[0]


PEERS = {"sentence-transformers": SentenceTransformers, "onnxruntime": OnnxRuntime, "openvino": OpenVino}


if __name__ == "__main__":
    serve(lambda **setup: PEERS[sys.argv[1]](**setup).answer)
