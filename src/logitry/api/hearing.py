"""One window of a recording: the requests that it takes, one after another, and the segments that come of them."""

import math
import zlib
from collections.abc import Generator
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeVar

from logitry.api.speech_requests import SpeechRequests
from logitry.contract.errors import InvalidRequest
from logitry.contract.features import Features
from logitry.contract.outputs import CompletionOutput
from logitry.contract.params import with_fields
from logitry.contract.transcripts import Segment, Word
from logitry.engine.request import Request
from logitry.speech.languages import WITHOUT_SPACES
from logitry.speech.loops import is_repetitive, without_loop
from logitry.speech.spectrogram import log_mel, mel_power
from logitry.speech.spelling.matcher import SpokenConstraint
from logitry.speech.spelling.numbers import keeps_marks
from logitry.speech.times import Stretch, between_timestamps, is_spoken, token_starts, word_places
from logitry.speech.tokenizer import TIMESTAMP_SECONDS
from logitry.speech.windows import Sounds, Window

_Result = TypeVar("_Result")
Steps = Generator[Request, None, _Result]  # it is resumed once the request that it has yielded has its outputs

_DOUBT_OF_SPEECH, _NO_SPEECH = 0.1, 0.6  # as probabilities that nobody speaks
_POOR_LOGPROB, _WILD_LOGPROB = -1.0, -1.5  # for each token
_SLOWEST_SPEECH = 3  # tokens for a second of sound
_LOOP_COMPRESSION = 2.4
_TEMPERATURES = (0.2, 0.4, 0.6, 0.8, 1.0)
_SURE_OF_LANGUAGE = 0.5
_LEAST_SOUND_LEFT = 0.5  # the seconds of it, after the last timestamp, that are worth another hearing
_LONGEST_UNDIVIDED = 10  # seconds of a window that loops


@dataclass
class Language:
    """A recording's. Each window detects its own, until one is sure."""

    code: str | None = None


@dataclass
class Said:
    language: str | None = None
    text: str = ""  # with a space before it, if its language has them
    segments: list[Segment] = field(default_factory=list)
    outputs: list[CompletionOutput] = field(default_factory=list)
    confidence: float | None = None


class _Attempt(NamedTuple):
    request: Request
    outputs: list[CompletionOutput]  # best first


def hear(requests: SpeechRequests, window: Window, language: Language) -> Steps[Said]:
    said, unheard = Said(confidence=0.0 if requests.is_constrained else None), [window]
    while unheard:
        unheard[:1] = yield from _Hearing(requests, unheard[0], language).add_to(said)
        language = Language(said.language)
    return said


class _Hearing:
    def __init__(self, requests: SpeechRequests, window: Window, language: Language) -> None:
        self._requests, self._tokenizer, self._window, self._language = requests, requests.tokenizer, window, language
        self._seconds, self._is_whole = window.end - window.start, window.is_whole
        power = mel_power(window.samples, requests.frames.frames, requests.frames.bands)
        self._sounds = Sounds(power, len(window.samples))
        self._features = Features(log_mel(power, requests.frames.frames))

    def add_to(self, said: Said) -> Steps[list[Window]]:
        """Returns the parts of the window that are to be heard anew."""
        if not self._sounds.seconds():
            return []
        yield from self._probe()
        if self._no_speech > _DOUBT_OF_SPEECH or self._requests.is_constrained:
            [free] = yield from _outputs(self._requests.unsteered(self._features, self._code, self._seconds))
            if self._is_invented(free):
                return []
        attempt = yield from self._best_attempt()
        if self._requests.is_constrained:
            written = attempt.outputs[0].text
            _respell(*attempt)
            yield from _add_runners_up(*attempt)
            said.confidence = _confidence(attempt.outputs[0], free) * keeps_marks(attempt.outputs[0].text, written)
        said.language, said.outputs, best = self._code, said.outputs or attempt.outputs, attempt.outputs[0]
        if self._requests.may_divide and self._seconds > _LONGEST_UNDIVIDED and self._loops(best):
            return self._window.divided()
        stretches = self._stretches(best)
        if reached := self._reached(stretches, best):
            stretches = [it._replace(end=min(it.end, max(reached, it.start))) for it in stretches if it.end is not None]
        segments = yield from self._segments(stretches, best, attempt.request.controls.temperature)
        said.text += "".join(" " * self._has_spaces + segment.text for segment in segments)
        said.segments += segments
        return [self._window.after(reached)] if reached else []

    def _probe(self) -> Steps[None]:
        """The model's first token tells the language, or that nobody speaks."""
        [output] = yield from _outputs(self._requests.probe(self._features))
        [token], [top], language = output.token_ids, output.logprobs or [], self._language
        self._no_speech = math.exp(found.logprob) if (found := top.get(self._tokenizer.no_speech)) else 0.0
        detected = (code for code, tag in self._tokenizer.language_ids.items() if tag == token)
        self._code: str = language.code or next(detected)
        # Music and noise often pass for English.
        if self._no_speech < _DOUBT_OF_SPEECH and math.exp(top[token].logprob) > _SURE_OF_LANGUAGE:
            language.code = self._code
        self._has_spaces = self._requests.task == "translate" or self._code not in WITHOUT_SPACES

    def _is_invented(self, free: CompletionOutput) -> bool:
        """Whisper's own test, and one for noises that pass it: a wild guess that is too short for them."""
        if self._no_speech > _NO_SPEECH:
            return _mean_logprob(free) < _POOR_LOGPROB
        return self._no_speech > _DOUBT_OF_SPEECH and self._is_sparse(free) and _mean_logprob(free) < _WILD_LOGPROB

    def _is_sparse(self, output: CompletionOutput) -> bool:
        return len(output.token_ids) < _SLOWEST_SPEECH * self._sounds.seconds()

    def _has_run_on(self, output: CompletionOutput) -> bool:
        """To a limit that the caller did not set: it loops, or its language takes very many tokens."""
        return output.finish_reason == "length" and self._requests.is_length_free

    def _loops(self, output: CompletionOutput) -> bool:
        """Whisper's own test is the compression alone, which a full window of ordinary Hindi fails."""
        tokens = [token for token in output.token_ids if token < self._tokenizer.end]
        is_compressible = _compression_ratio(output.text) > _LOOP_COMPRESSION
        return self._has_run_on(output) or (is_compressible and is_repetitive(tokens))

    def _reached(self, stretches: list[Stretch], output: CompletionOutput) -> float:
        """The time from which the window is to be heard anew, or 0."""
        if not stretches or output.stop_reason is not None or self._requests.params.min_tokens:
            return 0
        # By ending with the start of a segment, the model says that more follows.
        last = [token for token in output.token_ids if token != self._tokenizer.end][-2:]
        if self._is_whole and min(last) < self._tokenizer.timestamps.first:
            return 0
        reached = stretches[-1].end or stretches[-1].start
        if not reached or self._sounds.seconds(reached) <= _LEAST_SOUND_LEFT:
            return 0
        return self._sounds.onset(reached)  # a timestamp that is a little late would cost a syllable

    def _best_attempt(self) -> Steps[_Attempt]:
        """Timestamps cost time and errors, but only they tell where the model has stopped."""
        attempt = yield from self._search(is_timed := self._requests.timestamps is not None)
        if is_timed or self._is_whole or not self._is_sparse(attempt.outputs[0]):
            return attempt
        timed = yield from self._search(is_timed=True)
        return timed if timed.outputs[0].text else attempt

    def _search(self, is_timed: bool) -> Steps[_Attempt]:
        requests, tried = self._requests, []
        for temperature in (None, *_TEMPERATURES) if requests.may_retry else (None,):
            request = requests.search(self._features, self._code, self._seconds, is_timed, temperature)
            tried.append(_Attempt(request, (yield from _outputs(request))))
            best = tried[-1].outputs[0]
            if not self._loops(best) and (temperature is None or _mean_logprob(best) >= _POOR_LOGPROB):
                return tried[-1]
        return min(tried, key=lambda it: (it.outputs[0].finish_reason == "length", -_mean_logprob(it.outputs[0])))

    def _stretches(self, output: CompletionOutput) -> list[Stretch]:
        """Of the text that the caller gets, which a constraint may have respelled, or a stop string or a loop cut."""
        tokens = [token for token in output.token_ids if token != self._tokenizer.end]
        stretches = between_timestamps(tokens, self._tokenizer.timestamps.first)
        if self._has_run_on(output):  # people repeat themselves too, but then the model comes to an end
            stretches = without_loop(stretches, self._tokenizer.vocabulary.visible_pieces)
        elif self._requests.is_constrained or output.stop_reason is not None:
            kept = stretches[:-1] if not self._requests.is_constrained else []
            before = self._text([token for stretch in kept for token in stretch.tokens])
            if not output.text.startswith(before):
                kept, before = [], ""
            [rest] = self._tokenizer.spell([f" {output.text[len(before) :].lstrip()}"], "transcribe")
            stretches = [*kept, Stretch(stretches[-1].start if kept else 0, None, rest)]
        return [stretch for stretch in stretches if self._text(stretch.tokens)]

    def _segments(self, stretches: list[Stretch], output: CompletionOutput, temperature: float) -> Steps[list[Segment]]:
        tokens = [token for stretch in stretches for token in stretch.tokens]
        times = (yield from self._align(tokens)) if tokens and self._requests.timestamps == "word" else []
        segments = []
        for stretch in stretches:
            own, times = self._words(stretch.tokens, times) if times else [], times[len(stretch.tokens) :]
            start, end = self._in_recording(*self._sounds.tightened(stretch.start, stretch.end or self._seconds))
            segment = Segment(
                start=own[0].start if own else start,
                end=own[-1].end if own else end,
                text=self._text(stretch.tokens),
                token_ids=stretch.tokens,
                words=own,
                avg_logprob=_mean_logprob(output),
                no_speech_prob=self._no_speech,
                compression_ratio=_compression_ratio(output.text),
                temperature=temperature,
            )
            segments.append(segment)
        return segments

    def _align(self, tokens: list[int]) -> Steps[list[float]]:
        """When each token starts, and when the last ends. Those that overflow the context get no time of their own."""
        fitting = tokens[: self._requests.most_aligned]
        yield (request := self._requests.alignment(self._features, self._code, fitting))
        assert request.alignment is not None
        weights = request.alignment.weights(math.ceil(self._seconds / TIMESTAMP_SECONDS))
        times: list[float] = token_starts(weights, weights.shape[1] - len(fitting) - 1).tolist()
        return times + times[-1:] * (len(tokens) - len(fitting))

    def _words(self, tokens: list[int], times: list[float]) -> list[Word]:
        pieces, words = [self._tokenizer.vocabulary.visible_pieces[token] for token in tokens], []
        for places in word_places(pieces, self._has_spaces):
            spoken = [place for place in places if is_spoken(pieces[place])] or places
            start, end = self._in_recording(*self._sounds.longest(times[spoken[0]], times[spoken[-1] + 1]))
            words.append(Word(start, end, self._text(tokens[places.start : places.stop])))
        return words

    def _text(self, tokens: list[int]) -> str:
        pieces = self._tokenizer.vocabulary.visible_pieces
        return b"".join(pieces[token] for token in tokens).decode(errors="replace").strip()

    def _in_recording(self, start: float, end: float) -> tuple[float, float]:
        first, last = self._window.start, self._window.end
        return min(round(first + start, 2), last), min(round(first + end, 2), last)


def _outputs(request: Request) -> Steps[list[CompletionOutput]]:
    yield request
    outputs = sorted(request.outputs, key=lambda output: output.index)
    if outputs[0].finish_reason == "error":
        raise InvalidRequest(str(outputs[0].stop_reason))
    return outputs


def _respell(request: Request, outputs: list[CompletionOutput]) -> None:
    if isinstance(request.constraint, SpokenConstraint):
        for output in outputs:
            tokens = output.token_ids[: -1 if output.finish_reason == "stop" else None]
            output.text, (output.item_index, output.item_ids) = request.constraint.result(tokens, output.text)


def _add_runners_up(request: Request, outputs: list[CompletionOutput]) -> Steps[None]:
    """The spellings of a clear winner crowd other items out of a search, so those are searched for without it."""
    if not (isinstance(request.constraint, SpokenConstraint) and request.controls.beams):
        return
    while (missing := request.params.n - len(outputs)) > 0:
        if not (rest := request.constraint.without({output.text for output in outputs})):
            break
        again = replace(request, constraint=rest, params=with_fields(request.params, {"n": missing}), outputs=[])
        yield again
        if not (found := [output for output in again.outputs if output.finish_reason == "stop"]):
            break
        _respell(again, found)
        outputs += found
    outputs.sort(key=lambda output: -(output.score or 0))
    for index, output in enumerate(outputs):
        output.index = index


def _confidence(constrained: CompletionOutput, free: CompletionOutput) -> float:
    """How much of its probability each token keeps, on average, against the text that the model would write freely."""
    loss = (free.cumulative_logprob or 0) - (constrained.cumulative_logprob or 0)
    return math.exp(-max(loss, 0) / (min(len(constrained.token_ids), len(free.token_ids)) or 1))


def _mean_logprob(output: CompletionOutput) -> float:
    return (output.cumulative_logprob or 0) / max(len(output.token_ids), 1)


def _compression_ratio(text: str) -> float:
    return len(text.encode()) / len(zlib.compress(text.encode()))
