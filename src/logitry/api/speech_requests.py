"""From the arguments of `transcribe` to the requests that a window of a recording can take."""

import secrets
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, TypedDict, cast

import numpy as np

from logitry.api.defaults import BEAM_SEARCH
from logitry.api.runtime import Runtime
from logitry.contract import checks, limits
from logitry.contract.arrays import bit_mask
from logitry.contract.controls import Sequences
from logitry.contract.errors import InvalidRequest, unknown_name
from logitry.contract.features import FeaturePrompt, Features
from logitry.contract.fields import values
from logitry.contract.fields.marks import Cap
from logitry.contract.params import DRAWING_FIELDS, SamplingParams, constraint_field, given_fields, with_fields
from logitry.engine.feature_request import Alignment, FeatureRequest
from logitry.speech.spectrogram import FRAME_RATE, silence
from logitry.speech.tokenizer import TASKS, SpeechTokenizer
from logitry.text.words import key_of

_WIDTH, _CONSTRAINED_WIDTH = 5, 16
_OF_BEAMS = (*BEAM_SEARCH, "beam_sampling")
_KEYWORD_BIAS = 5.0
_TOKENS_A_SECOND = 32  # more than speech takes in any language, so that a loop is soon cut off
# These are about the whole text, or about `outputs`.
_FOR_ONE_WINDOW = ("required_strings", "required_words", "stop", "stop_token_ids", "min_tokens", "logprobs")


class SpeechOptions(TypedDict, total=False):
    """docs/speech.md describes each."""

    language: str | None
    task: Literal["transcribe", "translate"]
    prompt: str | None
    keywords: Sequence[str] | None
    timestamps: Literal["segment", "word"] | None


class SpeechRequests:
    def __init__(self, runtime: Runtime, params: SamplingParams | None, options: SpeechOptions) -> None:
        runtime.require("transcribe")
        assert isinstance(runtime.tokenizer, SpeechTokenizer) and runtime.features
        if not isinstance(params, SamplingParams | None):
            raise checks.refusal("sampling_params", "a SamplingParams", params)
        for name in options.keys() - SpeechOptions.__optional_keys__:
            if hasattr(SamplingParams, name):
                raise TypeError(
                    f"the controls go in a SamplingParams: write transcribe(..., SamplingParams({name}=...))"
                )
            raise TypeError(str(unknown_name("keyword of transcribe", name, SpeechOptions.__optional_keys__)))
        self.tokenizer, self.frames = runtime.tokenizer, runtime.features
        self._runtime = runtime.with_adapter(params.adapter if params else None)
        self.tokenizer.require("transcribe")
        self.language = self.tokenizer.language(options.get("language"))
        tasks = TASKS if self.tokenizer.language_ids else TASKS[:1]
        self.task = checks.one_of("task", options.get("task", "transcribe"), tasks)
        self.timestamps = checks.one_of("timestamps", options.get("timestamps"), (None, "segment", "word"))
        prompt = "" if (given := options.get("prompt")) is None else checks.text("prompt", given)
        self._context = self.tokenizer.context(prompt, runtime.max_model_len // 2)
        opening = self.tokenizer.opening(self.language or "en", self.task, is_timed=False)
        self.most_aligned = runtime.max_model_len - len(opening) - 1  # tokens, before the one that ends them

        params = _with_keywords(params or SamplingParams(), options.get("keywords"))
        if params.prompt_logprobs is not None:
            raise InvalidRequest("prompt_logprobs cannot be had: a recording has no tokens", "prompt_logprobs")
        if not runtime.shares_prefixes:
            params = with_fields(params, {"cache_salt": secrets.token_hex()})
        self._given, self.is_constrained = given_fields(params), constraint_field(params) is not None
        self.params = runtime.defaults.settle(params, self._defaults(params))
        self._is_free_text = not (self.is_constrained or params.required_strings or params.required_words)
        self.is_length_free = self._is_free_text and not self._given.keys() & {"max_tokens", "ignore_eos"}
        self.may_divide = self.is_length_free and not (params.stop or params.stop_token_ids or params.min_tokens)
        self.may_retry = self._is_free_text and "temperature" not in self._given
        # To refuse now what would be refused later.
        self.search(silence(self.frames.frames, self.frames.bands), self.language or "en", 0, is_timed=False)

    def _defaults(self, params: SamplingParams) -> dict[str, Any]:
        defaults: dict[str, Any] = {"length_penalty": 0} if self.is_constrained else {}
        if not self._given.keys() & {"beam_width", "best_of", *DRAWING_FIELDS - {"seed"}}:
            usual = self._runtime.defaults.of_model.get("beam_width", _WIDTH)
            defaults["beam_width"] = max(_CONSTRAINED_WIDTH, 2 * params.n) if self.is_constrained else usual
        return defaults

    def check_for_long_recording(self, name: str) -> None:
        given = (field for field in _FOR_ONE_WINDOW if self._given.get(field) not in (None, ()))
        for field in filter(None, [constraint_field(self.params), "n" if self._given.get("n", 1) > 1 else "", *given]):
            most = self.frames.frames / FRAME_RATE
            raise InvalidRequest(f"{name:.300}: {field} is for recordings of at most {most:g} seconds", field)

    def probe(self, features: Features) -> FeatureRequest:
        """The first token, which is a language, with its rivals."""
        languages = list(self.tokenizer.language_ids.values()) or None
        fields = {"max_tokens": 1, "logprobs": limits.MAX_LOGPROBS, "allowed_token_ids": languages}
        return self._admit(features, [self.tokenizer.start], self._greedy(**fields))

    def unsteered(self, features: Features, language: str, seconds: float) -> FeatureRequest:
        """What the model hears with no prompt and no control."""
        opening = self.tokenizer.opening(language, self.task, is_timed=False)
        request = self._admit(features, opening, self._greedy(max_tokens=_most_tokens(seconds)))
        return self._with_rules(request, is_timed=False)

    def search(
        self, features: Features, language: str, seconds: float, is_timed: bool, temperature: float | None = None
    ) -> FeatureRequest:
        """With a `temperature`, samples take the place of the caller's search."""
        params = self.params if temperature is None else self._drawing(temperature)
        if params.max_tokens is None and self.is_length_free:
            params = with_fields(params, {"max_tokens": Cap(_most_tokens(seconds) + params.min_tokens)})
        is_timed = self._is_free_text and not params.allowed_token_ids and is_timed
        opening = self._context + self.tokenizer.opening(language, self.task, is_timed)
        request = self._admit(features, opening, params)
        if request.constraint and (spoken := self.tokenizer.speller.spoken(request.constraint, params)):
            request.constraint, request.controls = spoken, replace(request.controls, trie=None, has_grammar=True)
            request.answer_of = lambda matcher: matcher.answer()[0]
        return self._with_rules(request, is_timed)

    def alignment(self, features: Features, language: str, tokens: list[int]) -> FeatureRequest:
        prompt = [*self.tokenizer.opening(language, self.task, is_timed=False), *tokens, self.tokenizer.end]
        request = self._admit(features, prompt, self._greedy(max_tokens=0, prompt_logprobs=0))
        request.alignment = Alignment()
        return request

    def _greedy(self, **fields: Any) -> SamplingParams:
        return SamplingParams(temperature=0, cache_salt=self.params.cache_salt, **fields)

    def _drawing(self, temperature: float) -> SamplingParams:
        kept = {name: value for name, value in given_fields(self.params).items() if name not in _OF_BEAMS}
        drawing = {"temperature": temperature, "best_of": max(_WIDTH, self.params.n)}
        kept.setdefault("seed", 0)
        return with_fields(SamplingParams(**kept), drawing)

    def _admit(self, features: Features, prompt: list[int], params: SamplingParams) -> FeatureRequest:
        return cast(FeatureRequest, self._runtime.admit([FeaturePrompt(features, prompt)], params)[0])

    def _with_rules(self, request: FeatureRequest, is_timed: bool) -> FeatureRequest:
        """Whisper's own. What it would not write by itself, a caller's constraint or list of tokens may ask for."""
        tokenizer, controls = self.tokenizer, request.controls
        allowed, bad_words = tokenizer.vocabulary.known.copy(), controls.bad_words
        allowed[tokenizer.end + 1 : tokenizer.timestamps.first if is_timed else None] = False
        if not (request.constraint or controls.required or request.params.allowed_token_ids):
            allowed[tokenizer.suppressed] = False
            given = np.split(bad_words.tokens, bad_words.starts[1:-1]) if bad_words else []
            at_first = ([request.prompt[-1], token] for token in tokenizer.suppressed_at_first)
            bad_words = Sequences.of(listed) if (listed := [*(word.tolist() for word in given), *at_first]) else None
        request.hides_space, request.controls = True, replace(
            controls,
            allowed=bit_mask(allowed) & (-1 if controls.allowed is None else controls.allowed),
            bad_words=bad_words,
            timestamps=tokenizer.timestamps if is_timed else None,
            normalise=True,
        )  # fmt: skip
        return request


def _with_keywords(params: SamplingParams, keywords: Any) -> SamplingParams:
    """A phrase that phrase_bias has too keeps its bias from there."""
    if keywords is None:
        return params
    listed = checks.texts("keywords", [keywords] if isinstance(keywords, str) else keywords, limits.MAX_BIASED_PHRASES)
    own = set(map(key_of, params.phrase_bias or ()))
    biases = {phrase: _KEYWORD_BIAS for phrase in map(str.strip, listed) if phrase and key_of(phrase) not in own}
    try:
        return with_fields(params, {"phrase_bias": values.PhraseBias(biases | dict(params.phrase_bias or {}))})
    except InvalidRequest as error:
        raise InvalidRequest(str(error).replace("phrase_bias", "keywords"), "keywords") from None


def _most_tokens(seconds: float) -> Cap:
    return Cap(_TOKENS_A_SECOND * (1 + int(seconds)))
