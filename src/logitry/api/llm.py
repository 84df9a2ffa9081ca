"""LLM: the library behind blocking calls."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Never, Unpack

import numpy as np

from logitry.api.base_llm import (
    BaseLLM,
    Candidates,
    Objects,
    Params,
    Prompts,
    Questions,
    Texts,
    collecting,
    refuse_keywords,
)
from logitry.api.decisions import openai_format
from logitry.api.feed import Feed
from logitry.api.pooling import Classifying, Embeddings, Reranking
from logitry.api.prompts import GivenPrompt
from logitry.api.ranking import Conversation, Ranking, given_prompts
from logitry.api.retrieval import Retrieval
from logitry.api.speech_requests import SpeechOptions
from logitry.api.transcribing import Transcribing, unless_failed
from logitry.api.transcription import Transcription
from logitry.contract.outputs import Delta, Ranked, RequestOutput
from logitry.contract.params import SamplingParams
from logitry.contract.transcripts import Segment, Transcript
from logitry.engine.request import Request
from logitry.media.audio import Audio


class LLM(BaseLLM):
    """An engine behind blocking calls, which are safe from any number of threads."""

    def generate(
        self, prompts: Prompts, sampling_params: Params = None, *, progress: bool | None = None, **refused: Never
    ) -> list[RequestOutput]:
        """One result per prompt, in order. `progress=None` shows a bar on a terminal only."""
        refuse_keywords("generate", refused, takes_template=False)
        return self._run(self._requests(prompts, sampling_params), progress)

    def _run(self, requests: list[Request], progress: bool | None = False) -> list[RequestOutput]:
        with Feed(self._runtime.engine, requests) as feed, collecting(requests, progress) as (collect, results):
            for updates in feed:
                collect(updates)
        return [results[request] for request in requests]

    def chat(
        self,
        conversations: Conversation | Sequence[Conversation],
        sampling_params: Params = None,
        *,
        progress: bool | None = None,
        **template: Any,
    ) -> list[RequestOutput]:
        return self._run(self._chat_requests(conversations, sampling_params, template), progress)

    def rank(
        self,
        prompts: Questions,
        candidates: Candidates,
        *,
        length_penalty: float = 0,
        calibrate: bool | str = False,
        adapter: str | None = None,
        cache_salt: str | None = None,
        **template: Any,
    ) -> list[list[Ranked]]:
        """For each prompt, every candidate with its exact score, best first. Write "sport", not " sport\\n"."""
        arguments = given_prompts(prompts), candidates, length_penalty, calibrate, template, cache_salt
        ranking = Ranking(self._runtime.with_adapter(adapter), *arguments)
        self._run(ranking.requests)
        return ranking.results()

    def decide(
        self, input: str | Objects, questions: Objects, *, adapter: str | None = None, cache_salt: str | None = None
    ) -> list[dict[str, Any]]:
        """An answer with probabilities for each predicate, choice or score, as in OpenAI's Decisions API."""
        decision = openai_format.decision(self._runtime.with_adapter(adapter), input, questions, cache_salt)
        self._run(decision.requests)
        return openai_format.answers(decision)

    def retrieve(
        self,
        prompts: Questions,
        catalog: str,
        *,
        k: int = 10,
        beam_width: int | None = None,
        filter: Mapping[str, Any] | None = None,
        adapter: str | None = None,
        cache_salt: str | None = None,
    ) -> list[list[Ranked]]:
        """For each prompt, the best `k` items that a beam search finds in the catalogue."""
        runtime = self._runtime.with_adapter(adapter)
        retrieval = Retrieval(runtime, given_prompts(prompts), catalog, k, beam_width, filter, cache_salt)
        self._run(retrieval.requests)
        return retrieval.results()

    def embed(
        self,
        texts: Texts,
        *,
        prompt_name: str | None = None,
        dimensions: int | None = None,
        truncate: bool | int = False,
        adapter: str | None = None,
        progress: bool | None = None,
    ) -> np.ndarray:
        """float32 [texts, width]. A text that is too long is refused, unless `truncate`."""
        runtime = self._loaded.with_adapter(adapter)
        call = Embeddings(runtime, texts, prompt_name=prompt_name, dimensions=dimensions, truncate=truncate)
        return call.run(progress)

    def rerank(
        self,
        query: str,
        documents: Texts,
        *,
        top_n: int | None = None,
        truncate: bool | int = False,
        adapter: str | None = None,
        progress: bool | None = None,
    ) -> list[Ranked]:
        """The documents, best first."""
        runtime = self._loaded.with_adapter(adapter)
        return Reranking(runtime, query, documents, top_n=top_n, truncate=truncate).run(progress)

    def classify(
        self, texts: Texts, *, truncate: bool | int = False, adapter: str | None = None, progress: bool | None = None
    ) -> list[list[Ranked]]:
        """For each text, the model's labels, best first."""
        return Classifying(self._loaded.with_adapter(adapter), texts, truncate=truncate).run(progress)

    def transcribe(
        self,
        audio: Audio | Sequence[Audio],
        sampling_params: SamplingParams | None = None,
        *,
        progress: bool | None = None,
        **options: Unpack[SpeechOptions],
    ) -> list[Transcript]:
        """One for each recording, in order. The options are language, task, prompt, keywords and timestamps."""
        return Transcribing(self._loaded, audio, sampling_params, options).run(progress)

    def stream_segments(
        self, audio: Audio, sampling_params: SamplingParams | None = None, **options: Unpack[SpeechOptions]
    ) -> Iterator[Segment]:
        """One recording's, in order, as its windows are done. Closing the iterator stops the work."""
        return _segments(Transcription(self._loaded, [audio], sampling_params, **options))

    def stream(
        self, prompt: GivenPrompt | Conversation, sampling_params: SamplingParams | None = None, **template: Any
    ) -> Iterator[Delta]:
        """The outputs piece by piece. Closing the iterator frees the request."""
        return self._deltas(self._streamed(prompt, sampling_params, template))

    def _deltas(self, requests: list[Request]) -> Iterator[Delta]:
        with Feed(self._runtime.engine, requests) as feed:
            for updates in feed:
                for update in updates:
                    yield from update.deltas


def _segments(job: Transcription) -> Iterator[Segment]:
    with contextlib.closing(iter(job)) as news:
        for heard in news:
            yield from unless_failed(heard).segments
