"""AsyncLLM: the methods of LLM, for an event loop."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any, Never, Self, Unpack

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
from logitry.api.feed import AsyncFeed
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


class AsyncLLM(BaseLLM):
    """An engine for an event loop. Cancelling a call frees its requests."""

    async def generate(
        self, prompts: Prompts, sampling_params: Params = None, *, progress: bool | None = None, **refused: Never
    ) -> list[RequestOutput]:
        refuse_keywords("generate", refused, takes_template=False)
        return await self._run(await asyncio.to_thread(self._requests, prompts, sampling_params), progress)

    async def _run(self, requests: list[Request], progress: bool | None = False) -> list[RequestOutput]:
        with AsyncFeed(self._runtime.engine, requests) as feed, collecting(requests, progress) as (collect, results):
            async for updates in feed:
                collect(updates)
        return [results[request] for request in requests]

    async def chat(
        self,
        conversations: Conversation | Sequence[Conversation],
        sampling_params: Params = None,
        *,
        progress: bool | None = None,
        **template: Any,
    ) -> list[RequestOutput]:
        requests = await asyncio.to_thread(self._chat_requests, conversations, sampling_params, template)
        return await self._run(requests, progress)

    async def rank(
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
        arguments = given_prompts(prompts), candidates, length_penalty, calibrate, template, cache_salt
        ranking = await asyncio.to_thread(Ranking, self._runtime.with_adapter(adapter), *arguments)
        await self._run(ranking.requests)
        return await asyncio.to_thread(ranking.results)

    async def decide(
        self, input: str | Objects, questions: Objects, *, adapter: str | None = None, cache_salt: str | None = None
    ) -> list[dict[str, Any]]:
        runtime = self._runtime.with_adapter(adapter)
        decision = await asyncio.to_thread(openai_format.decision, runtime, input, questions, cache_salt)
        await self._run(decision.requests)
        return await asyncio.to_thread(openai_format.answers, decision)

    async def retrieve(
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
        runtime, given = self._runtime.with_adapter(adapter), given_prompts(prompts)
        retrieval = await asyncio.to_thread(Retrieval, runtime, given, catalog, k, beam_width, filter, cache_salt)
        await self._run(retrieval.requests)
        return retrieval.results()

    async def embed(
        self,
        texts: Texts,
        *,
        prompt_name: str | None = None,
        dimensions: int | None = None,
        truncate: bool | int = False,
        adapter: str | None = None,
        progress: bool | None = None,
    ) -> np.ndarray:
        runtime = self._loaded.with_adapter(adapter)
        call = await asyncio.to_thread(
            Embeddings, runtime, texts, prompt_name=prompt_name, dimensions=dimensions, truncate=truncate
        )
        return await call.run_async(progress)

    async def rerank(
        self,
        query: str,
        documents: Texts,
        *,
        top_n: int | None = None,
        truncate: bool | int = False,
        adapter: str | None = None,
        progress: bool | None = None,
    ) -> list[Ranked]:
        runtime = self._loaded.with_adapter(adapter)
        call = await asyncio.to_thread(Reranking, runtime, query, documents, top_n=top_n, truncate=truncate)
        return await call.run_async(progress)

    async def classify(
        self, texts: Texts, *, truncate: bool | int = False, adapter: str | None = None, progress: bool | None = None
    ) -> list[list[Ranked]]:
        call = await asyncio.to_thread(Classifying, self._loaded.with_adapter(adapter), texts, truncate=truncate)
        return await call.run_async(progress)

    async def transcribe(
        self,
        audio: Audio | Sequence[Audio],
        sampling_params: SamplingParams | None = None,
        *,
        progress: bool | None = None,
        **options: Unpack[SpeechOptions],
    ) -> list[Transcript]:
        call = await asyncio.to_thread(Transcribing, self._loaded, audio, sampling_params, options)
        return await call.run_async(progress)

    async def stream_segments(
        self, audio: Audio, sampling_params: SamplingParams | None = None, **options: Unpack[SpeechOptions]
    ) -> AsyncIterator[Segment]:
        job = await asyncio.to_thread(Transcription, self._loaded, [audio], sampling_params, **options)
        async with contextlib.aclosing(aiter(job)) as news:
            async for heard in news:
                for segment in unless_failed(heard).segments:
                    yield segment

    async def stream(
        self, prompt: GivenPrompt | Conversation, sampling_params: SamplingParams | None = None, **template: Any
    ) -> AsyncIterator[Delta]:
        requests = await asyncio.to_thread(self._streamed, prompt, sampling_params, template)
        with AsyncFeed(self._runtime.engine, requests) as feed:
            async for updates in feed:
                for update in updates:
                    for delta in update.deltas:
                        yield delta

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.to_thread(self.close)
