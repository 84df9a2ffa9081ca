"""From a caller's prompt to the tokens that the model reads, and how many it may write after them."""

from typing import NamedTuple, cast

import numpy as np

from logitry.api.prompts import Prompt
from logitry.backends.capacity import Capacity
from logitry.contract import checks
from logitry.contract.controls import NO_TOKEN
from logitry.contract.errors import ContextOverflow, InvalidRequest
from logitry.contract.features import FeaturePrompt, Features
from logitry.contract.fields.marks import Cap
from logitry.contract.images import ImagePrompt, PlacedCrop
from logitry.contract.params import SamplingParams, constraint_field, is_guided
from logitry.models.spec import Frames
from logitry.text.tokenizers.tokenizer import Tokenizer
from logitry.text.tokenizers.two_sided import TwoSidedTokenizer

_NO_SOURCE = np.zeros(0, np.int32)
_ADVICE = "; truncate_prompt_tokens=-1 keeps as much as fits"


class Input(NamedTuple):
    source: np.ndarray  # the encoder's, or empty
    prompt: np.ndarray  # the decoder's
    max_tokens: int
    features: Features | None = None
    crops: tuple[PlacedCrop, ...] = ()


class Inputs:
    """An encoder and its decoder have `max_model_len` positions each, unless the encoder reads `frames`."""

    def __init__(
        self, tokenizer: Tokenizer, max_model_len: int, capacity: Capacity, bos_id: int | None, frames: Frames | None
    ) -> None:
        self._tokenizer, self._bos_id, self._frames = tokenizer, bos_id, frames
        self.max_model_len = max_model_len
        self._capacity, self._num_slots = capacity, capacity.slots
        self._two_sided = tokenizer if isinstance(tokenizer, TwoSidedTokenizer) else None
        self.has_encoder = self._two_sided is not None

    def decoder_prompt(self, params: SamplingParams) -> np.ndarray | None:
        """With its start token. None on a model that has no encoder, or whose prompts bring their own."""
        given, name = params.decoder_prompt, "decoder_prompt"
        if self._frames and given is not None:
            raise InvalidRequest(f"{name} is for models that read text: give transcribe a prompt instead", name)
        if self._two_sided is None or self._frames:
            if given is not None:
                raise InvalidRequest(f"{name} is for encoder-decoder models: add it to the prompt instead", name)
            return None
        if params.prompt_logprobs is not None:
            raise InvalidRequest("prompt_logprobs cannot be had: an encoder predicts no tokens", "prompt_logprobs")
        if isinstance(given, str):
            self._refuse_if_plainly_long(given, name)
            given = self._two_sided.encode_output(given, name)
        return self._checked(name, [self._two_sided.decoder_tokens.start, *(given or ())])

    def forced_tokens(self, params: SamplingParams) -> tuple[int, int]:
        """An output's first and last, or NO_TOKEN. As in transformers, a decoder_prompt takes the first one's place."""
        _, first, last = self._two_sided.decoder_tokens if self._two_sided else (None, None, None)
        return NO_TOKEN if first is None or params.decoder_prompt else first, NO_TOKEN if last is None else last

    def hides_space(self, opening: np.ndarray | None, params: SamplingParams) -> bool:
        """Whether a space before an output's first word is left out of its text, as it is unless the output continues
        the text of a decoder_prompt.
        """
        if opening is None or not self._tokenizer.opening_space:
            return False
        pieces = self._tokenizer.vocabulary.visible_pieces
        return constraint_field(params) is not None or not any(pieces[token] for token in opening[1:])

    def negative_prompt(self, params: SamplingParams, add_special_tokens: bool) -> np.ndarray | None:
        """Its messages must have been rendered."""
        if (given := params.negative_prompt) is None:
            return None
        if self._frames:
            message = "negative_prompt is for models that read text: guidance_scale alone sets speech against silence"
            raise InvalidRequest(message, "negative_prompt")
        return self.tokens(cast(Prompt, given), add_special_tokens=add_special_tokens, name="negative_prompt")

    def fit(
        self,
        given: Prompt,
        opening: np.ndarray | None,
        negative: np.ndarray | None,
        params: SamplingParams,
        add_special_tokens: bool,
    ) -> Input:
        """`opening` is the result of `decoder_prompt`, and `negative` that of `negative_prompt`."""
        negative_length = (1 if negative is None else len(negative)) * is_guided(params)
        if self._frames or isinstance(given, FeaturePrompt):
            return self._with_features(given, params)
        most = params.truncate_prompt_tokens
        if most == -1:
            wanted, beside = params.max_tokens, 0 if opening is None else len(opening)
            wanted = max(params.min_tokens, 1) if wanted is None else wanted
            wanted = min(wanted, self.max_model_len // 2) if isinstance(wanted, Cap) else wanted
            in_context = self.max_model_len - (wanted if opening is None else 0)
            rest = (beside + wanted * (params.beam_width or 1)) * (1 + is_guided(params)) + negative_length
            most = max(min(in_context, self._num_slots - rest), 1)
        if isinstance(given, ImagePrompt) and most is not None:
            given = _last_of(given, most)
        tokens = self.tokens(given, add_special_tokens=add_special_tokens, most=most)
        source, prompt = (_NO_SOURCE, tokens) if opening is None else (tokens, opening)
        max_tokens = self._max_tokens(len(source), len(prompt), params, negative_length)
        return Input(source, prompt, max_tokens, crops=crops_of(given))

    def _with_features(self, given: Prompt, params: SamplingParams) -> Input:
        if not (frames := self._frames):
            raise InvalidRequest("this model reads text, and not recordings", "prompt")
        if not isinstance(given, FeaturePrompt):
            raise InvalidRequest("this model hears recordings, and reads no text: call transcribe", "prompt")
        if params.truncate_prompt_tokens is not None:
            raise InvalidRequest("truncate_prompt_tokens is for models that read text", "truncate_prompt_tokens")
        values, shape = given.features.values, (frames.frames, frames.bands)
        if values.shape != shape or not np.isfinite(values).all():
            raise InvalidRequest(f"features must be finite numbers of the shape {shape}", "prompt")
        prompt = self._checked("decoder_prompt", checks.listed("decoder_prompt", given.tokens))
        source = np.zeros(frames.length, np.int32)
        max_tokens = self._max_tokens(len(source), len(prompt), params, len(source) * is_guided(params))
        return Input(source, prompt, max_tokens, given.features)

    def tokens(
        self, prompt: Prompt, *, add_special_tokens: bool, name: str = "prompt", most: int | None = None
    ) -> np.ndarray:
        """Truncated to `most`, if that is given."""
        if isinstance(prompt, str):
            checks.text(name, prompt)
            if most is None:
                self._refuse_if_plainly_long(prompt, name)
            ids = self._tokenizer.encode(prompt, add_special_tokens, name)
            if not ids and self._bos_id is not None and not self.has_encoder:  # a new document
                ids = [self._bos_id]
        else:
            ids = checks.listed(name, prompt.tokens if isinstance(prompt, ImagePrompt) else prompt)
        if most is not None and len(ids) > most:
            ids = self._truncated(checks.token_ids(name, ids), most)
        return self._checked(name, ids)

    def _truncated(self, ids: list[int], most: int) -> list[int]:
        if self._two_sided is None:
            return ids[-most:]
        closing = min(self._two_sided.closing_length(ids), most)
        return ids[: most - closing] + ids[len(ids) - closing :]

    def _refuse_if_plainly_long(self, text: str, name: str) -> None:
        if self._tokenizer.plainly_exceeds(text, self.max_model_len, name):
            message = f"{name} is longer than the maximum context length of {self.max_model_len} tokens"
            raise ContextOverflow(message + _advice(name), name)

    def _checked(self, name: str, ids: list[int]) -> np.ndarray:
        if len(ids) > self.max_model_len:
            message = f"{name} has {len(ids)} tokens, and the maximum context length is {self.max_model_len}"
            raise ContextOverflow(message + _advice(name), name)
        if not ids:
            raise InvalidRequest(f"{name} may not be empty", name)
        return checks.in_vocabulary(name, checks.token_ids(name, ids), self._tokenizer.vocabulary.size)

    def _max_tokens(self, source_length: int, length: int, params: SamplingParams, negative_length: int = 0) -> int:
        sides, held = 2 if negative_length else 1, source_length + length
        width = sides * (params.beam_width or 1)
        in_context = self.max_model_len - (length if source_length else max(length, negative_length))
        both = held + (negative_length + (length if source_length else 0) if negative_length else 0)
        in_cache = self._capacity.most_tokens(both, width, sides)
        room, wanted = max(min(in_context, in_cache), 1), params.max_tokens
        param = "prompt" if wanted is None or isinstance(wanted, Cap) else "max_tokens"
        if wanted is None or (isinstance(wanted, Cap) and wanted > room):
            wanted = room
        asked = f"the prompt's {held} tokens plus max_tokens ({wanted})"
        if wanted > in_context:
            if source_length:
                asked = f"the start token, {length - 1} of decoder_prompt and max_tokens ({wanted})"
                param = "decoder_prompt" if param == "prompt" else param
            elif negative_length > length:
                asked = f"negative_prompt's {negative_length} tokens plus max_tokens ({wanted})"
                param = "negative_prompt" if param == "prompt" else param
            raise ContextOverflow(f"{asked} exceed the maximum context length of {self.max_model_len}", param)
        if wanted > in_cache:
            cause = f"can never fit the KV cache: kv_cache_tokens is {self._num_slots}"
            if both + wanted * width <= self._num_slots:
                cause = f"can never fit the sliding layers' cache, where max_tokens may be at most {in_cache}"
            if negative_length:
                raise ContextOverflow(f"{asked}, with the negative prompt, in {width} rows {cause}", param)
            if width > 1 and held + wanted <= self._num_slots:
                raise InvalidRequest(f"{asked} times beam_width ({width}) {cause}", "beam_width")
            raise ContextOverflow(f"{asked} {cause}", param)
        if params.min_tokens > wanted and not isinstance(params.min_tokens, Cap):
            message = f"min_tokens ({params.min_tokens}) exceeds the {wanted} tokens that fit after the prompt"
            raise InvalidRequest(message, "min_tokens")
        return wanted


def crops_of(prompt: object) -> tuple[PlacedCrop, ...]:
    return prompt.crops if isinstance(prompt, ImagePrompt) else ()


def _last_of(prompt: ImagePrompt, most: int) -> ImagePrompt:
    """A crop that the cut would split goes whole."""
    cut = max(len(prompt.tokens) - most, 0)
    cut = max([cut, *(placed.stop for placed in prompt.crops if placed.start < cut)])
    kept = (PlacedCrop(start - cut, crop) for start, crop in prompt.crops if start >= cut)
    return ImagePrompt(prompt.tokens[cut:], tuple(kept))


def _advice(name: str) -> str:
    return "" if name in ("decoder_prompt", "negative_prompt") else _ADVICE
