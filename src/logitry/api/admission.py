"""From prompts and SamplingParams to requests. Kernels check no bounds, so every index is checked here."""

import functools
import itertools
import secrets
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from logitry.api.inputs import Input, Inputs
from logitry.api.prompts import Prompt, one_of_many
from logitry.backends.controls import NO_TOKEN, BadWords, Bias, Controls, Trie
from logitry.constraints.compiler import ConstraintCompiler
from logitry.contract import checks
from logitry.contract.bias import LogitBias, bias_arrays
from logitry.contract.errors import InvalidRequest
from logitry.contract.params import SamplingParams, constraint_field
from logitry.engine.request import Request
from logitry.resources.lru import ByteLimitedCache
from logitry.text.stops import StopStrings
from logitry.text.tokenizer import Tokenizer

_BIAS_CACHE_BYTES = 64 << 20
_LEAST_TEMPERATURE = 2 / float(np.finfo(np.float32).max)


class Admission:
    def __init__(
        self,
        tokenizer: Tokenizer,
        constraints: ConstraintCompiler,
        inputs: Inputs,
        max_num_seqs: int,
        num_states: int = 0,
    ) -> None:
        self._tokenizer = tokenizer
        self._vocabulary = tokenizer.vocabulary
        self._constraints = constraints
        self._inputs = inputs
        self._max_num_seqs = max_num_seqs
        self._num_states = num_states
        self._biases: ByteLimitedCache[Bias] = ByteLimitedCache(_BIAS_CACHE_BYTES)

    def requests(
        self, prompts: Sequence[Prompt], params: SamplingParams, stream: bool, add_special_tokens: bool
    ) -> list[Request]:
        if (params.beam_width or 0) > self._max_num_seqs:
            message = f"beam_width ({params.beam_width}) exceeds max_num_seqs ({self._max_num_seqs})"
            raise InvalidRequest(message, "beam_width")
        if 0 < self._num_states <= (params.beam_width or 0):  # the prompt keeps one as well
            message = (
                f"the states of beam_width ({params.beam_width}) beams can never fit: recurrent_states is "
                f"{self._num_states}, so beam_width may be at most {self._num_states - 1}"
            )
            raise InvalidRequest(message, "beam_width")
        inputs: list[Input] = []
        opening = self._inputs.decoder_prompt(params)
        for place, prompt in enumerate(prompts):
            with one_of_many("prompt", place, len(prompts)):
                inputs.append(self._inputs.fit(prompt, opening, params, add_special_tokens))
        if not inputs:
            return []
        if params.stop:
            self._tokenizer.require("stop")
        stops = StopStrings(tuple(params.stop)) if params.stop else None
        constraints = self._constraints.compile(params, len(inputs))
        shared = self._controls(params, stops, constraints[0].trie if constraints[0] else None)
        hides_space = self._inputs.hides_space(opening, params)
        if hides_space and " " in params.stop:  # which must not stop at the hidden one
            shared = replace(shared, min_tokens=max(shared.min_tokens, 1 if shared.first_token == NO_TOKEN else 2))
        controls = functools.cache(lambda max_tokens, seed: replace(shared, max_tokens=max_tokens, seed=seed))
        unseeded = params.seed is None and shared.temperature > 0
        return [
            Request(
                prompt=prompt,
                source=source,
                params=params,
                controls=_without_ngrams(
                    controls(budget, secrets.randbits(64) if unseeded else shared.seed),
                    source if len(source) else prompt,
                    params.encoder_no_repeat_ngram_size,
                ),
                constraint=constraint,
                stops=stops,
                vocabulary=self._vocabulary,
                stream=stream,
                hides_space=hides_space,
            )
            for (source, prompt, budget), constraint in zip(inputs, constraints, strict=True)
        ]

    def _controls(self, params: SamplingParams, stops: StopStrings | None, trie: Trie | None) -> Controls:
        """All but max_tokens and an unset seed, which depend on the prompt."""
        vocabulary, width = self._vocabulary, params.beam_width
        stop_ids = self._checked("stop_token_ids", params.stop_token_ids)
        eos_ids = np.array(vocabulary.eos_ids, np.int32)
        end_ids = np.array(sorted({*stop_ids, *(() if params.ignore_eos else eos_ids)}), np.int32)
        constrained = constraint_field(params) is not None
        table = None
        if stops and width and not constrained:
            table = stops.table(vocabulary.token_bytes(params.skip_special_tokens))
        first_token, last_token = self._inputs.forced_tokens(params)
        greedy = bool(width) or params.temperature < _LEAST_TEMPERATURE or params.top_k == 1
        return Controls(
            max_tokens=0,
            min_tokens=params.min_tokens,
            end_ids=end_ids,
            eos_ids=eos_ids,
            stops=table,
            bias=self._bias(params.logit_bias) if isinstance(params.logit_bias, LogitBias) else None,
            repetition_penalty=params.repetition_penalty,
            frequency_penalty=params.frequency_penalty,
            presence_penalty=params.presence_penalty,
            allowed=self._allowed(params.allowed_token_ids) if params.allowed_token_ids else None,
            bad_words=self._bad_words(params.bad_words) if params.bad_words else None,
            no_repeat_ngram_size=params.no_repeat_ngram_size,
            trie=trie,
            has_grammar=constrained and trie is None,
            temperature=0.0 if greedy else params.temperature,
            top_k=params.top_k if 0 < params.top_k < vocabulary.size else 0,
            top_p=params.top_p,
            min_p=params.min_p,
            seed=(params.seed or 0) % 2**64,
            beams=bool(width),
            candidates=max(2, 1 + len(end_ids)) * width if width else 1,
            normalise=bool(width) or params.logprobs is not None or (params.best_of or 0) > params.n,
            logprobs=-1 if params.logprobs is None else min(params.logprobs, vocabulary.size),
            prompt_logprobs=min(params.prompt_logprobs or 0, vocabulary.size),
            first_token=first_token,
            last_token=NO_TOKEN if constrained else last_token,
        )

    def _checked(self, name: str, ids: Sequence[int] | np.ndarray) -> np.ndarray:
        return checks.in_vocabulary(name, ids, self._vocabulary.size)

    def _bias(self, bias: LogitBias) -> Bias | None:
        if not bias:
            return None
        digest, ids, values = bias_arrays(bias)
        return self._biases.get(digest, lambda: Bias(self._checked("logit_bias", ids), values.astype(np.float32)))

    def _allowed(self, ids: Sequence[int]) -> np.ndarray:
        tokens = self._checked("allowed_token_ids", ids)
        bits = np.zeros(-(-self._vocabulary.size // 32) * 32, bool)
        bits[tokens] = self._vocabulary.known[tokens]
        return np.packbits(bits, bitorder="little").view(np.int32)

    def _bad_words(self, words: Sequence[str]) -> BadWords:
        bare = [word.lstrip(" ") for word in words if word.strip(" ")]
        forms = list({*words, *bare, *(f" {word}" for word in bare)})
        # A word that no prompt and output could hold bans nothing.
        forms = [
            form for form in forms if not self._tokenizer.plainly_exceeds(form, self._inputs.max_model_len, "bad_words")
        ]
        spelled = sorted(filter(None, self._tokenizer.spell(forms, "bad_words")))
        tokens = self._checked("bad_words", list(itertools.chain.from_iterable(spelled)))
        return BadWords(tokens, np.cumsum([0, *map(len, spelled)], dtype=np.int32))


def _without_ngrams(controls: Controls, tokens: np.ndarray, size: int) -> Controls:
    """Each n-gram of the tokens becomes a bad word."""
    if not 0 < size <= len(tokens):
        return controls
    words = controls.bad_words or BadWords(np.zeros(0, np.int32), np.zeros(1, np.int32))
    ngrams = np.lib.stride_tricks.sliding_window_view(tokens, size)
    ends = len(words.tokens) + size * np.arange(1, len(ngrams) + 1, dtype=np.int32)
    return replace(controls, bad_words=BadWords(np.append(words.tokens, ngrams), np.append(words.starts, ends)))
