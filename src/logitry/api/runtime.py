"""A loaded model with its engine: what LLM, the server and batch jobs are built on."""

import copy
import logging
import os
import weakref
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from logitry.api.adapters import Adapters, closing_on_failure
from logitry.api.admission import Admission, Prompt
from logitry.api.defaults import Defaults
from logitry.api.feed import Feed
from logitry.api.gallery import Gallery
from logitry.api.generation_config import GenerationConfig
from logitry.api.inputs import Inputs
from logitry.api.pooling_model import PoolingModel
from logitry.api.prompts import is_conversation
from logitry.api.sight import Sight, modalities, sight_of
from logitry.api.speculation import load_draft, make_speculator
from logitry.backends import load_backend
from logitry.backends.footprint import refuse_unless_it_fits
from logitry.backends.protocol import ModelSetup
from logitry.constraints.compiler import ConstraintCompiler
from logitry.contract import checks
from logitry.contract.adapters import LoadedAdapter
from logitry.contract.errors import InvalidRequest
from logitry.contract.features import FeaturePrompt
from logitry.contract.images import ImagePrompt
from logitry.contract.options import EngineOptions
from logitry.contract.params import SamplingParams, with_fields
from logitry.engine.core import Engine
from logitry.engine.request import Request
from logitry.engine.thread import EngineThread
from logitry.models import Checkpoint, open_checkpoint
from logitry.models.spec import Model
from logitry.speech.spectrogram import silence
from logitry.speech.tokenizer import SpeechTokenizer
from logitry.text.chat.prompt import ChatTemplate
from logitry.text.chat.reasoning import Markers
from logitry.text.tokenizers.tokenizer import Tokenizer
from logitry.text.tokenizers.two_sided import TwoSidedTokenizer
from logitry.text.tokenizers.whole_texts import WholeTextTokenizer

__all__ = ["Prompt", "Runtime"]
_WARM_UP_STEPS = 3  # a step that takes in prompts is never captured


class Runtime:
    """Every method is thread-safe. All but `close` may take a while on large input, so keep them off an event loop."""

    def __init__(self, model: str | os.PathLike[str], options: EngineOptions, opens_paths: bool = False) -> None:
        """`opens_paths` lets a string in a message name an image's file, so it is not for a server."""
        self._reach = options.allowed_media_domains, opens_paths
        self._chosen: tuple[LoadedAdapter, Runtime] | None = None  # and the Runtime that this is a copy of
        checkpoint = open_model(model, options)
        self.max_model_len = context_length(checkpoint, options)
        self.decoder_tokens = checkpoint.decoder_tokens
        self.features = checkpoint.model.features if isinstance(checkpoint.model, Model) else None
        self.max_num_seqs, self.folder = options.max_num_seqs, checkpoint.folder
        refuse_unless_it_fits(checkpoint.model, options)
        self.tokenizer = tokenizer_of(checkpoint)
        self.chat_template = ChatTemplate(checkpoint, options.chat_template, self.tokenizer)
        for note in checkpoint.notes:
            logging.getLogger("logitry").warning("%s", note)
        self.pooling: PoolingModel | None = None
        if isinstance(self.tokenizer, WholeTextTokenizer):
            template = self.chat_template.chosen(with_tools=False)
            self.pooling = PoolingModel(checkpoint, self.tokenizer, template, self.max_model_len, options)
            self.adapters = self.pooling.adapters
        else:
            self._load_generator(checkpoint, options)
        self.takes, self.gives = modalities(checkpoint, not self.pooling and isinstance(self.sight, Sight))
        self.any_engine = self.pooling.engine if self.pooling else self.engine
        held: list[EngineThread | ConstraintCompiler | Adapters] = (
            [self.any_engine] if self.pooling else [self.engine, self._constraints]
        )
        self.close = weakref.finalize(self, _close, *held, self.adapters)  # also when dropped, and at exit

    def _load_generator(self, checkpoint: Checkpoint, options: EngineOptions) -> None:
        """What only a model that generates has."""
        self.generation_config = GenerationConfig(checkpoint, self.max_model_len)
        config = self.generation_config if options.generation_config == "auto" else None
        if config and config.skipped:
            logging.getLogger("logitry").warning("Of the model's own settings, skipped: %s.", ", ".join(config.skipped))
        setup = ModelSetup(*checkpoint.fetch_weights(), self.max_model_len, self.tokenizer.vocabulary.known)
        self.sight = sight_of(checkpoint, setup.model, self.tokenizer, self.chat_template)
        # First, so that the KV cache is sized by what the draft model leaves.
        draft = load_draft(options, checkpoint, self.tokenizer.vocabulary, self.max_model_len)
        backend = load_backend(setup, options, draft.backend if draft else None)
        with closing_on_failure(backend):
            self.adapters = Adapters(checkpoint, setup.model, setup.weights, backend)
        self._constraints = ConstraintCompiler(self.tokenizer)
        self.inputs = Inputs(self.tokenizer, self.max_model_len, backend.capacity, checkpoint.bos_id, self.features)
        self.defaults = Defaults(config, self.inputs, options.max_num_seqs)
        convention = self.chat_template.reasoning
        self.markers = Markers(convention, self.tokenizer) if convention else None
        self._admission = Admission(
            self.tokenizer, self._constraints, self.inputs, self.markers, options.max_num_seqs, backend.capacity.states
        )
        self.catalogs = self._constraints.catalogs
        self.capacity, self.num_slots = backend.capacity, backend.capacity.slots
        self._captured_rows = backend.captured_rows
        self.is_recurrent = not backend.capacity.rows_can_branch
        self.shares_prefixes = options.enable_prefix_caching
        if self.features:  # a window's requests find its encoding in the cache. SpeechRequests keeps calls apart
            options = replace(options, enable_prefix_caching=True)
        self.engine = Engine(backend, options, make_speculator(options, draft))

    @property
    def adapter(self) -> LoadedAdapter | None:
        """For the requests that name none."""
        return self._chosen[0] if self._chosen else self.adapters.own

    def with_adapter(self, name: str | None) -> "Runtime":
        """The same engine, for a call whose requests all have this adapter, as it is now."""
        if name is None or (self._chosen and self._chosen[0].name == name):
            return self
        chosen = copy.copy(self)
        chosen._chosen = self.adapters.named(name), self  # which would close if it were dropped
        return chosen

    def can(self, task: str) -> bool:
        """The task is generate, transcribe, embed, rerank or classify."""
        return task in self._tasks

    def require(self, task: str) -> None:
        """A speech model passes for generate, since its windows are such requests. Admission refuses it a text."""
        if not (self.can(task) or (self.features and task == "generate")):
            raise self._inability(task)

    def _inability(self, task: str) -> InvalidRequest:
        wanted, *offered = (each.replace("generate", "generate text") for each in (task, *self._tasks))
        has_stand_in = task in ("rerank", "classify") and self.can("generate")
        advice = ", and choose among answers with rank" if has_stand_in else ""
        return InvalidRequest(f"this model cannot {wanted}: it can {' and '.join(offered)}{advice}", "model")

    @property
    def _tasks(self) -> tuple[str, ...]:
        return self.pooling.readout.tasks if self.pooling else ("transcribe" if self.features else "generate",)

    def prepare(
        self,
        prompts: Sequence[Prompt],
        params: SamplingParams | None,
        *,
        stream: bool = False,
        add_special_tokens: bool = True,
        defaults: Mapping[str, Any] | None = None,
    ) -> list[Request]:
        """As `admit`, once the fields that are left out have been filled: from `defaults`, or else the model's."""
        self.require("generate")
        if not isinstance(params, SamplingParams | None):
            raise checks.refusal("sampling_params", "a SamplingParams", params)
        settled = self.defaults.settle(params or SamplingParams(), defaults)
        return self.admit(prompts, settled, stream=stream, add_special_tokens=add_special_tokens)

    def admit(
        self,
        prompts: Sequence[Prompt],
        params: SamplingParams,
        *,
        stream: bool = False,
        add_special_tokens: bool = True,
    ) -> list[Request]:
        """One request per prompt, checked and compiled, for a Feed to run. Only `stream` requests get deltas."""
        self.require("generate")
        if is_conversation(params.negative_prompt):
            params = self.with_negative_ids(params, {})
        adapter = self.with_adapter(params.adapter).adapter
        requests = self._admission.requests(prompts, params, stream, add_special_tokens)
        for request in requests:
            for side in filter(None, (request, request.negative)):
                side.adapter = adapter
        return requests

    def warm_up(self) -> None:
        """Have the backend compile and capture now. The largest graph goes first, so the others reuse its memory."""
        if self.pooling:
            return
        steps = min(_WARM_UP_STEPS, self.max_model_len - 1)
        prompt: Prompt = [0]
        if self.features:
            prompt = FeaturePrompt(silence(self.features.frames, self.features.bands), [0])
        for rows in self._captured_rows:
            params = SamplingParams(max_tokens=steps, temperature=0, ignore_eos=True)
            with Feed(self.engine, self.admit([prompt] * rows, params)) as feed:
                deque(feed, maxlen=0)
        self.engine.reset_stats()

    def render_chat(
        self, conversation: Any, will_truncate: bool = False, /, **template: Any
    ) -> list[int] | ImagePrompt:
        gallery = self.gallery()
        text = self.chat_template.render(gallery.tagged(conversation), template, images=gallery.markup)
        return self.chat_prompt(text, gallery, will_truncate)

    def render_message(
        self, text: str, images: Sequence[tuple[str, str]], system: str | None, will_truncate: bool
    ) -> list[int] | ImagePrompt:
        """A user's lone message from the command line. Each image is its name in an error, and a path or a URL."""
        gallery = self.gallery()
        opening = [] if system is None else [{"role": "system", "content": system}]
        rendered = self.chat_template.render([*opening, gallery.user_message(text, images)], {}, images=gallery.markup)
        return self.chat_prompt(rendered, gallery, will_truncate)

    def gallery(self) -> Gallery:
        """For one conversation, which only a model that reads and writes text can have."""
        if not self.can("generate"):
            raise self._inability("generate")
        return Gallery(self.sight, *self._reach)

    def chat_prompt(
        self, text: str, gallery: Gallery, will_truncate: bool, add_special_tokens: bool = False
    ) -> list[int] | ImagePrompt:
        """From a rendered conversation. One that is too long is refused before any image is decoded."""
        if will_truncate:
            ids = self.tokenizer.encode(checks.text("messages", gallery.spelled(text)), add_special_tokens, "messages")
        else:
            ids = self.inputs.tokens(
                gallery.spelled(text), add_special_tokens=add_special_tokens, name="messages"
            ).tolist()
        return gallery.prompt(text, ids)

    def with_negative_ids(self, params: SamplingParams, template: Mapping[str, Any]) -> SamplingParams:
        """For a chat, whose negative prompt goes through the same template if it is messages."""
        if (given := params.negative_prompt) is None:
            return params
        try:
            ids = self.render_chat(list(given), **template) if is_conversation(given) else given
        except InvalidRequest as error:
            raise type(error)(f"negative_prompt: {error}", "negative_prompt") from None
        return with_fields(params, {"negative_prompt": self.tokenize(ids) if isinstance(ids, str) and ids else ids})

    def tokenize(self, text: str, add_special_tokens: bool = True) -> list[int]:
        return self.tokenizer.encode(checks.text("prompt", text), add_special_tokens)

    def detokenize(self, ids: Sequence[int]) -> str:
        size = self.tokenizer.vocabulary.size
        return self.tokenizer.decode(checks.in_vocabulary("tokens", checks.token_ids("tokens", ids), size).tolist())

    def token_bytes(self, token: int) -> bytes:
        """What the token adds to a text, special or not. It may be a part of a character."""
        return self.tokenizer.vocabulary.pieces[token]


def _close(*parts: EngineThread | ConstraintCompiler | Adapters) -> None:
    for part in parts:
        part.close()


def tokenizer_of(checkpoint: Checkpoint) -> Tokenizer:
    if tokens := checkpoint.decoder_tokens:
        hears = isinstance(checkpoint.model, Model) and checkpoint.model.features
        return (SpeechTokenizer if hears else TwoSidedTokenizer)(checkpoint, tokens)
    return WholeTextTokenizer(checkpoint) if checkpoint.readout else Tokenizer(checkpoint)


def open_model(model: str | os.PathLike[str], options: EngineOptions) -> Checkpoint:
    dummy, impl, length = options.load_format == "dummy", options.model_impl, options.max_model_len
    return open_checkpoint(
        model,
        options.revision,
        dummy=dummy,
        model_impl=impl,
        max_model_len=length,
        tokenizer=options.tokenizer,
        mmproj=options.mmproj,
    )


def context_length(checkpoint: Checkpoint, options: EngineOptions) -> int:
    requested, supported = options.max_model_len, checkpoint.model.max_positions
    if requested is not None and requested > supported:
        raise InvalidRequest(f"max_model_len ({requested}) exceeds the model's {supported} positions", "max_model_len")
    return requested or supported
