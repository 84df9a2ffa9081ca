"""A call of `transcribe`: its recordings, its progress bar and its transcripts."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from logitry.api.progress import progress_bar
from logitry.api.runtime import Runtime
from logitry.api.speech_requests import SpeechOptions
from logitry.api.transcription import Heard, Transcription, recording_name
from logitry.contract import checks
from logitry.contract.params import SamplingParams
from logitry.contract.transcripts import Transcript
from logitry.media.audio import is_recording, stated_seconds


class Transcribing:
    def __init__(self, runtime: Runtime, audio: Any, params: SamplingParams | None, options: SpeechOptions) -> None:
        """A file that is missing, or is no recording, is refused before any work is done on the others."""
        if not (is_recording(audio) or isinstance(audio, list | tuple | Iterator)):
            raise checks.refusal("audio", "a path, a file's bytes, (samples, rate), or a list of those", audio)
        listed = [audio] if is_recording(audio) else list(audio)
        self._job = Transcription(runtime, listed, params, **options)
        named = ((each, recording_name(each, index, len(listed) == 1)) for index, each in enumerate(listed))
        self._seconds = sum(stated_seconds(*pair) or 0 for pair in named)
        self._reached = [0.0] * len(listed)
        self._transcripts: dict[int, Transcript] = {}

    def run(self, progress: bool | None) -> list[Transcript]:
        with self._collecting(progress) as collect, contextlib.closing(iter(self._job)) as news:
            for heard in news:
                collect(heard)
        return self._results()

    async def run_async(self, progress: bool | None) -> list[Transcript]:
        with self._collecting(progress) as collect:
            async with contextlib.aclosing(aiter(self._job)) as news:
                async for heard in news:
                    collect(heard)
        return self._results()

    @contextlib.contextmanager
    def _collecting(self, progress: bool | None) -> Iterator[Callable[[Heard], None]]:
        done = 0.0
        with progress_bar("Transcribing", round(self._seconds), progress) as show:

            def collect(heard: Heard) -> None:
                nonlocal done
                if transcript := unless_failed(heard).transcript:
                    self._transcripts[heard.index] = transcript
                done += heard.seconds - self._reached[heard.index]
                self._reached[heard.index] = heard.seconds
                show(round(done))

            yield collect

    def _results(self) -> list[Transcript]:
        return [transcript for _, transcript in sorted(self._transcripts.items())]


def unless_failed(heard: Heard) -> Heard:
    if heard.error:
        raise heard.error
    return heard
