"""`transcribe`: the windows of any number of recordings, of which a few at a time are in the engine."""

import os
from collections import deque
from collections.abc import AsyncGenerator, Generator, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Unpack

from logitry.api.feed import AsyncFeed, Feed
from logitry.api.hearing import Language, Said, Steps, hear
from logitry.api.runtime import Runtime
from logitry.api.speech_requests import SpeechOptions, SpeechRequests
from logitry.contract.deadlines import check_wanted
from logitry.contract.errors import InvalidRequest
from logitry.contract.params import SamplingParams
from logitry.contract.transcripts import Segment, Transcript
from logitry.engine.request import Request, Update
from logitry.media.audio import read_audio
from logitry.speech.windows import Window, cut_into_windows

_MOST_WINDOWS = 64
_SHARE_OF_CACHE = 3  # a job takes one part in so many, and leaves the others to those that come after it
_MOST_TO_ENCODE = 2  # one for the engine to work on, and the next. So a short job waits for no more of a long one
_WAIT_SECONDS = 0.1  # between checks that the job is still wanted


class Heard(NamedTuple):
    """News of recording `index`, which is done up to `seconds`. Its last has a `transcript`, or else an `error`."""

    index: int  # type: ignore[assignment]
    segments: list[Segment]
    seconds: float
    text: str  # what the segments add to the transcript's
    transcript: Transcript | None = None
    error: InvalidRequest | None = None


@dataclass(eq=False)
class _Recording:
    index: int
    name: str
    unread: Iterator[Window]
    language: Language
    parts: deque["_Part"] = field(default_factory=deque)  # those not yet reported, in order
    texts: list[str] = field(default_factory=list)
    segments: list[Segment] = field(default_factory=list)
    seconds: float = 0
    first_language: str | None = None  # in which something was said


@dataclass(eq=False)
class _Part:
    """A window that has been begun."""

    recording: _Recording
    steps: Steps[Said]
    end: float
    is_last: bool
    is_whole: bool
    said: Said | None = None


class Transcription:
    """Iterate over it once, on a thread or in an event loop. Closing the iterator frees its requests."""

    def __init__(
        self,
        runtime: Runtime,
        recordings: Iterable[Any],
        params: SamplingParams | None = None,
        **options: Unpack[SpeechOptions],
    ) -> None:
        """A recording is opened when its turn comes."""
        self._requests, self._engine = SpeechRequests(runtime, params, options), runtime.engine
        self._is_lone = isinstance(recordings, list) and len(recordings) == 1
        self._unopened: Iterator[tuple[int, Any]] | None = enumerate(recordings)
        self._reading: _Recording | None = None
        in_cache = runtime.num_slots // (self._requests.frames.length + runtime.max_model_len) // _SHARE_OF_CACHE
        in_rows = runtime.max_num_seqs // (self._requests.params.beam_width or 1)
        self._most_running = max(min(in_cache, in_rows, _MOST_WINDOWS), 1)
        self._running: dict[Request, _Part] = {}
        self._encoding: set[_Part] = set()  # those whose first request is running
        self._new: list[Request] = []
        self._heard: list[Heard] = []

    def __iter__(self) -> Generator[Heard, None, None]:
        with Feed(self._engine, []) as feed:
            while self._running or self._unopened:
                requests, heard = self._advance(feed.take(0 if self._may_begin() else _WAIT_SECONDS))
                if requests:
                    feed.add(requests)
                yield from heard

    async def __aiter__(self) -> AsyncGenerator[Heard, None]:
        import asyncio  # slow to import, and of no use to a blocking call

        with AsyncFeed(self._engine, []) as feed:
            while self._running or self._unopened:
                updates = await feed.take(waits=not self._may_begin())
                requests, heard = await asyncio.to_thread(self._advance, updates)
                if requests:
                    feed.add(requests)
                for each in heard:
                    yield each

    def _advance(self, updates: list[Update]) -> tuple[list[Request], list[Heard]]:
        """The requests to submit next, and the news. A window is begun only if no request is ready to go."""
        check_wanted()
        for update in updates:
            if update.result is not None and (part := self._running.pop(update.request, None)):
                self._encoding.discard(part)
                self._resume(part)
        if not self._new and self._may_begin():
            self._begin_window()
        new, heard, self._new, self._heard = self._new, self._heard, [], []
        return new, heard

    def _may_begin(self) -> bool:
        if not self._unopened or len(self._running) >= self._most_running or len(self._encoding) >= _MOST_TO_ENCODE:
            return False
        # Which window settles the language must not depend on timing.
        reading = self._reading
        return reading is None or bool(reading.language.code) or self._encoding.isdisjoint(reading.parts)

    def _begin_window(self) -> None:
        if (recording := self._reading or self._open_next()) is None:
            return
        try:
            window = next(recording.unread)
            if not window.is_last:
                self._requests.check_for_long_recording(recording.name)
        except InvalidRequest as error:
            self._fail(recording, error)
            return
        self._reading = None if window.is_last else recording
        steps = hear(self._requests, window, recording.language)
        recording.parts.append(part := _Part(recording, steps, window.end, window.is_last, window.is_whole))
        if self._resume(part):
            self._encoding.add(part)

    def _open_next(self) -> _Recording | None:
        if not (self._unopened and (entry := next(self._unopened, None))):
            self._unopened = None
            return None
        index, audio = entry
        name, language = recording_name(audio, index, self._is_lone), self._requests.language
        windows = cut_into_windows(read_audio(audio, name), self._requests.frames.frames)
        return _Recording(index, name, windows, Language(language))

    def _resume(self, part: _Part) -> bool:
        """Whether it has another request."""
        try:
            request = next(part.steps)
        except StopIteration as stop:
            part.said = stop.value
            self._report(part.recording)
            return False
        except InvalidRequest as error:
            self._fail(part.recording, InvalidRequest(f"{part.recording.name:.300}: {error}", error.param))
            return False
        self._running[request] = part
        self._new.append(request)
        return True

    def _report(self, recording: _Recording) -> None:
        while recording.parts and (said := recording.parts[0].said):
            part, transcript = recording.parts.popleft(), None
            text = said.text if recording.segments else said.text.lstrip(" ")
            recording.texts.append(text)
            recording.segments += said.segments
            recording.seconds, recording.first_language = part.end, recording.first_language or said.language
            if part.is_last:
                transcript = Transcript(
                    text="".join(recording.texts),
                    language=recording.language.code or recording.first_language,
                    duration=part.end,
                    segments=recording.segments,
                    words=[word for segment in recording.segments for word in segment.words],
                    outputs=said.outputs if part.is_whole else [],
                    confidence=said.confidence,
                )
            self._heard.append(Heard(recording.index, said.segments, part.end, text, transcript))

    def _fail(self, recording: _Recording, error: InvalidRequest) -> None:
        """What it still has in the engine runs on unheeded."""
        self._running = {request: part for request, part in self._running.items() if part.recording is not recording}
        self._encoding.difference_update(recording.parts)
        self._reading = None if self._reading is recording else self._reading
        self._heard.append(Heard(recording.index, [], recording.seconds, "", error=error))


def field_of_outputs(params: SamplingParams) -> str | None:
    """One whose result is only in a transcript's `outputs`."""
    return "logprobs" if params.logprobs is not None else "n" if params.n > 1 else None


def recording_name(audio: Any, index: int, is_lone: bool) -> str:
    return os.fspath(audio) if isinstance(audio, str | os.PathLike) else "audio" if is_lone else f"audio[{index}]"
