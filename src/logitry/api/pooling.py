"""`embed`, `rerank` and `classify`. A call tokenises and checks all its texts before any of them runs."""

import contextlib
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from typing import Any, Generic, TypeVar

import numpy as np

from logitry.api.framing import TextLimit
from logitry.api.layers import unit_length
from logitry.api.progress import progress_bar
from logitry.api.runtime import Runtime
from logitry.contract import checks
from logitry.contract.errors import InvalidRequest
from logitry.contract.outputs import Ranked

Result = TypeVar("Result")

# Every model takes these two, and means the first of its own that it has.
_USUAL_PROMPTS = {"query": ("query",), "document": ("document", "passage", "corpus")}
# Each step goes through all that is queued, and other calls wait behind it.
_MOST_PARTS_QUEUED = 4


class PoolingCall(ABC, Generic[Result]):
    """`run` it, or `submit` it and read `results` later."""

    def __init__(self, runtime: Runtime, task: str) -> None:
        runtime.require(task)
        assert runtime.pooling
        self._model, self._context, self._adapter = runtime.pooling, runtime.max_model_len, runtime.adapter
        self._futures: list[Future[np.ndarray]] = []

    def _take(
        self, texts: Any, name: str, limit: TextLimit, prompt: str | None = None, query: str | None = None
    ) -> None:
        given = [texts] if isinstance(texts, str) else checks.listed(name, texts)
        self._texts = _checked_texts(name, given)
        prompt = self._model.readout.default_prompt if prompt is None else prompt
        framing = self._model.framing if query is None else self._model.pair_framing
        self._parts = list(framing.parts(self._texts, name, limit, prompt, query))
        self.lengths = np.concatenate([np.zeros(0, np.int64), *(part.lengths for part in self._parts)])
        self.num_tokens = int(self.lengths.sum())

    def _limit(self, truncate: Any) -> TextLimit:
        if isinstance(truncate, bool | np.bool_):
            return TextLimit(self._context, bool(truncate))
        if type(truncate) is not int or not (truncate == -1 or truncate > 0):
            raise checks.refusal("truncate", "true, false or a number of tokens", truncate)
        return TextLimit(self._context if truncate == -1 else min(truncate, self._context), True)

    def submit(self, up_to: int | None = None) -> None:
        for part in self._parts[len(self._futures) : up_to]:
            self._futures.append(self._model.engine.submit(part, self._adapter))

    def cancel(self) -> None:
        for future in reversed(self._futures):
            future.cancel()

    def run(self, progress: bool | None = False) -> Result:
        with self._submitted(progress) as futures:
            for future in futures:
                future.result()
        return self.results()

    async def run_async(self, progress: bool | None = False) -> Result:
        import asyncio  # slow to import, and of no use to a blocking call

        with self._submitted(progress) as futures:
            for future in futures:
                await asyncio.wrap_future(future)
        return await asyncio.to_thread(self.results)

    def results(self) -> Result:
        """It waits for them."""
        rows, done = np.empty((len(self._texts), self._model.width), np.float32), 0
        for future in self._futures:
            part = self._model.finished(future.result(), self._adapter)
            rows[done : done + len(part)] = part
            done += len(part)
        return self._read(rows)

    @contextlib.contextmanager
    def _submitted(self, progress: bool | None) -> Iterator[Iterator[Future[np.ndarray]]]:
        """The futures to wait for, in turn."""

        def counted(show: Callable[[int], None]) -> Iterator[Future[np.ndarray]]:
            done = 0
            for place, part in enumerate(self._parts):
                self.submit(place + _MOST_PARTS_QUEUED)
                yield self._futures[place]
                show(done := done + len(part.lengths))

        try:
            with progress_bar("Reading", len(self._texts), progress) as show:
                yield counted(show)
        finally:
            self.cancel()

    @abstractmethod
    def _read(self, rows: np.ndarray) -> Result: ...


class Embeddings(PoolingCall[np.ndarray]):
    def __init__(
        self,
        runtime: Runtime,
        texts: str | Sequence[str],
        *,
        prompt_name: str | None = None,
        dimensions: int | None = None,
        truncate: bool | int = False,
        name: str = "texts",
    ) -> None:
        super().__init__(runtime, "embed")
        width = self._model.width
        self._dimensions = width if dimensions is None else checks.integer("dimensions", dimensions, 1, width)
        self._take(texts, name, self._limit(truncate), None if prompt_name is None else self._prompt(prompt_name))

    def _prompt(self, name: Any) -> str:
        prompts = self._model.readout.prompts
        checks.one_of("prompt_name", name, tuple({**prompts, **_USUAL_PROMPTS}))
        return next((prompts[each] for each in _USUAL_PROMPTS.get(name, (name,)) if prompts.get(each)), "")

    def _read(self, rows: np.ndarray) -> np.ndarray:
        if self._dimensions == self._model.width:
            return rows
        shorter = np.ascontiguousarray(rows[:, : self._dimensions])
        return unit_length(shorter) if self._model.normalises else shorter


class Reranking(PoolingCall[list[Ranked]]):
    def __init__(
        self,
        runtime: Runtime,
        query: str,
        documents: str | Sequence[str],
        *,
        top_n: int | None = None,
        truncate: bool | int = False,
        document_tokens: int | None = None,
    ) -> None:
        super().__init__(runtime, "rerank")
        self._top_n = None if top_n is None else checks.integer("top_n", top_n, low=1)
        limit = self._limit(truncate)._replace(document_tokens=document_tokens)
        self._take(documents, "documents", limit, query=checks.text("query", query))

    def _read(self, rows: np.ndarray) -> list[Ranked]:
        return _best_first(self._texts, rows[:, 0], _log_sigmoid(rows)[:, 0], self._top_n)


class Classifying(PoolingCall[list[list[Ranked]]]):
    def __init__(
        self, runtime: Runtime, texts: str | Sequence[str], *, truncate: bool | int = False, name: str = "texts"
    ) -> None:
        super().__init__(runtime, "classify")
        self._take(texts, name, self._limit(truncate))

    def _read(self, rows: np.ndarray) -> list[list[Ranked]]:
        labels, logits = self._model.readout.labels, rows.astype(np.float64)
        if self._model.readout.labels_compete and len(labels) > 1:
            logprobs = logits - np.logaddexp.reduce(logits, 1, keepdims=True)
        else:
            logprobs = _log_sigmoid(logits)
        return [_best_first(labels, *row) for row in zip(logits, logprobs, strict=True)]


def _checked_texts(name: str, texts: list[Any]) -> list[str]:
    for place, text in enumerate(texts):
        try:
            checks.text(f"{name}[{place}]", text)
        except InvalidRequest as error:
            raise InvalidRequest(str(error), name) from None
    return texts


def _log_sigmoid(logits: np.ndarray) -> np.ndarray:
    return np.asarray(-np.logaddexp(0, -logits.astype(np.float64)))


def _best_first(
    texts: Sequence[str], logits: np.ndarray, logprobs: np.ndarray, most: int | None = None
) -> list[Ranked]:
    order = np.argsort(-logits, kind="stable")[:most]
    found = zip(order.tolist(), logprobs[order].tolist(), logits[order].tolist(), strict=True)
    return [Ranked(index, texts[index], logprob, logit, math.exp(logprob)) for index, logprob, logit in found]
