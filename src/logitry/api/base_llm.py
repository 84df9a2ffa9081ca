"""What LLM and AsyncLLM share: all that does not wait for the engine."""

import contextlib
import dataclasses
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np

from logitry.api.defaults import IN_A_CHAT, Defaults
from logitry.api.detection import detect_watermark
from logitry.api.progress import progress_bar
from logitry.api.prompts import GivenPrompt, is_conversation, listed_prompts, one_of_many, plain_prompt
from logitry.api.ranking import Conversation
from logitry.api.runtime import Runtime
from logitry.contract import checks
from logitry.contract.errors import InvalidRequest, unknown_name
from logitry.contract.images import ImagePrompt
from logitry.contract.options import EngineOptions
from logitry.contract.outputs import Detection, RequestOutput
from logitry.contract.params import SamplingParams
from logitry.engine.request import Request, Update

Prompts = GivenPrompt | Sequence[GivenPrompt]
Candidates = Sequence[str] | Sequence[Sequence[str]]
Questions = Prompts | Conversation | Sequence[Conversation]
Texts = str | Sequence[str]
Objects = Sequence[Mapping[str, Any]]
Items = Sequence[str] | Sequence[Sequence[int]] | np.ndarray
Ids = Sequence[str | int] | np.ndarray
Tags = Sequence[Sequence[str]]
Params = SamplingParams | Sequence[SamplingParams] | None

_CONTROLS = frozenset(field.name for field in dataclasses.fields(SamplingParams))


def refuse_keywords(method: str, keywords: Mapping[str, Any], takes_template: bool) -> None:
    """transformers takes the controls as keywords, and Python's own TypeError does not say what to write instead."""
    shown = {name: "..." if name == "watermark_key" else f"{value!r:.40}" for name, value in keywords.items()}
    if controls := [f"{name}={value}" for name, value in shown.items() if name in _CONTROLS]:
        call = f"llm.{method}(..., SamplingParams({', '.join(controls)}))"
        raise TypeError(f"the controls go in a SamplingParams: write {call}")
    for name in () if takes_template else keywords:
        raise TypeError(str(unknown_name(f"keyword of {method} on a prompt", name, ("sampling_params", "progress"))))


@contextlib.contextmanager
def collecting(
    requests: list[Request], progress: bool | None
) -> Iterator[tuple[Callable[[list[Update]], None], dict[Request, RequestOutput]]]:
    """A function that files the results among some updates and moves the progress bar, and the results so far."""
    results: dict[Request, RequestOutput] = {}
    with progress_bar("Generating", len(requests), progress) as show:

        def collect(updates: list[Update]) -> None:
            results.update((update.request, update.result) for update in updates if update.result is not None)
            show(len(results))

        yield collect, results


class BaseLLM:
    def __init__(self, model: str | os.PathLike[str], **options: Any) -> None:
        """Load `model`, a hub name or a folder. docs/reference.md lists the options."""
        self._loaded = Runtime(model, EngineOptions.checked(options), opens_paths=True)

    @property
    def _runtime(self) -> Runtime:
        """For whatever needs a model that generates."""
        self._loaded.require("generate")
        return self._loaded

    def default_params(self, **fields: Any) -> SamplingParams:
        """What transformers' `generate` would do on this model, with `fields` on top: greedy, unless it samples."""
        runtime, config = self._runtime, self._runtime.generation_config
        greedy = {} if config.samples else {"temperature": 0}
        return Defaults(config, runtime.inputs, runtime.max_num_seqs).settle(SamplingParams(**fields), greedy)

    def render_chat(self, conversation: Conversation, **template: Any) -> list[int] | ImagePrompt:
        """The conversation's token ids, ready for `generate` or `stream`. With images, they are its `tokens`."""
        return self._runtime.render_chat(conversation, **template)

    def tokenize(self, text: str) -> list[int]:
        """The token ids that `text` has as a prompt."""
        return self._loaded.tokenize(text)

    def detokenize(self, ids: Sequence[int]) -> str:
        return self._loaded.detokenize(ids)

    def detect_watermark(self, text: str | Sequence[int], key: str) -> Detection:
        """Test an output, or any part of one, for the watermark of `watermark_key=key`."""
        return detect_watermark(self._runtime.tokenizer, text, key)

    def add_catalog(self, name: str, items: Items, *, ids: Ids | None = None, tags: Tags | None = None) -> None:
        """Index `items` for `retrieve`, `guided_catalog` and `x-catalog`. Adding a name again replaces it."""
        self._runtime.catalogs.add(name, items, ids, tags)

    def update_catalog(
        self,
        name: str,
        *,
        add: Items | None = None,
        ids: Ids | None = None,
        tags: Tags | None = None,
        remove_ids: Ids | None = None,
    ) -> None:
        """`ids` and `tags` are those of `add`. Requests under way keep the catalogue that they began with."""
        self._runtime.catalogs.named(name, "name").update(add, ids, tags, remove_ids, param="add")

    def remove_catalog(self, name: str) -> None:
        self._runtime.catalogs.remove(name)

    def add_adapter(self, name: str, source: str | os.PathLike[str]) -> None:
        """Load a LoRA adapter from a PEFT folder, a hub name or a GGUF file. Adding a name again replaces it."""
        self._loaded.adapters.add(name, source)

    def remove_adapter(self, name: str) -> None:
        """Requests under way keep the adapter that they began with."""
        self._loaded.adapters.remove(name)

    def stats(self) -> dict[str, Any]:
        return self._loaded.any_engine.stats()

    def close(self) -> None:
        """Stop the engine and free its memory. Unfinished requests raise LogitryError."""
        self._loaded.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _requests(
        self, prompts: Any, sampling_params: Params, defaults: Mapping[str, Any] | None = None
    ) -> list[Request]:
        prompts = listed_prompts(prompts)
        if not isinstance(sampling_params, Sequence):
            return self._runtime.prepare(prompts, sampling_params, defaults=defaults)
        if len(sampling_params) != len(prompts):
            message = f"sampling_params has {len(sampling_params)} entries for {len(prompts)} prompts"
            raise InvalidRequest(message, "sampling_params")
        requests = []
        for place, (prompt, params) in enumerate(zip(prompts, sampling_params, strict=True)):
            with one_of_many("prompt", place, len(prompts)):
                requests += self._runtime.prepare([prompt], params, defaults=defaults)
        return requests

    def _chat_prompts(self, conversations: Any, params: Params, template: Mapping[str, Any]) -> list[Any]:
        listed = params if isinstance(params, Sequence) else [params]
        will_truncate = any(isinstance(each, SamplingParams) and each.truncate_prompt_tokens for each in listed)
        conversations = [conversations] if isinstance(conversations, str) else checks.listed("messages", conversations)
        if conversations and isinstance(conversations[0], Mapping):
            conversations = [conversations]
        prompts = []
        for place, conversation in enumerate(conversations):
            with one_of_many("conversation", place, len(conversations)):
                prompts.append(self._runtime.render_chat(conversation, will_truncate, **template))
        return prompts

    def _chat_requests(self, conversations: Any, params: Params, template: Mapping[str, Any]) -> list[Request]:
        refuse_keywords("chat", template, takes_template=True)
        prompts = self._chat_prompts(conversations, params, template)
        return self._requests(prompts, self._chat_params(params, template), IN_A_CHAT)

    def _chat_params(self, params: Any, template: Mapping[str, Any]) -> Any:
        if isinstance(params, list | tuple):
            return [self._chat_params(each, template) for each in params]
        return self._runtime.with_negative_ids(params, template) if isinstance(params, SamplingParams) else params

    def _streamed(self, prompt: Any, params: SamplingParams | None, template: Mapping[str, Any]) -> list[Request]:
        refuse_keywords("stream", template, takes_template=is_conversation(prompt))
        if not is_conversation(prompt):
            return self._runtime.prepare([plain_prompt(prompt)], params, stream=True)
        prompts = self._chat_prompts(prompt, params, template)
        return self._runtime.prepare(prompts, self._chat_params(params, template), stream=True, defaults=IN_A_CHAT)
