"""POST /v1/audio/transcriptions and /v1/audio/translations."""

import asyncio
import contextlib
import re
import time
from collections.abc import AsyncGenerator, Callable, Iterator
from functools import partial
from typing import Any, Literal, cast

from logitry.api.transcription import Transcription, field_of_outputs
from logitry.contract import checks
from logitry.contract.errors import InvalidRequest, OutOfTime
from logitry.contract.outputs import CompletionOutput
from logitry.contract.params import DRAWING_FIELDS, SamplingParams, draws, with_fields
from logitry.contract.tenants import acting_for, current_tenant
from logitry.contract.transcripts import Segment, Transcript, Word
from logitry.media import subtitles
from logitry.media.audio import stated_seconds
from logitry.service import logprobs
from logitry.service.bodies import limits, wire
from logitry.service.bodies.fields import CONTROLS, cache_salt
from logitry.service.bodies.forms import FILE
from logitry.service.bodies.json_fields import Fields, Json
from logitry.service.generation import Served, output_report
from logitry.speech.languages import NAMES

TASKS: dict[str, Literal["transcribe", "translate"]] = {
    "/v1/audio/transcriptions": "transcribe",
    "/v1/audio/translations": "translate",
}
REFUSED_FIELDS = ("include", "known_speaker_names", "known_speaker_references")
FIELDS = frozenset(CONTROLS).union(
    (FILE, "language", "languages", "prompt", "keywords", "response_format", "timestamp_granularities", "stream"),
    ("chunking_strategy", "timeout", "user", "prompt_cache_key", *REFUSED_FIELDS),
)
# Each format's media type, and the times that it takes unless the request says.
FORMATS = {
    "json": (wire.JSON, None),
    "text": ("text/plain", None),
    "verbose_json": (wire.JSON, "segment"),
    "srt": ("text/plain", subtitles.TIMESTAMPS),
    "vtt": ("text/vtt", subtitles.TIMESTAMPS),
}
_AS_TEXT: dict[str, Callable[[Transcript], str]] = {
    "text": lambda transcript: transcript.text + "\n",
    "srt": subtitles.as_srt,
    "vtt": subtitles.as_vtt,
}
Timestamps = Literal["segment", "word"] | None
_FRAMES_PER_SECOND = 100  # the unit of `seek`


class AudioCall:
    """One call of either route. Iterate `events` if it is streamed, and else await `reply`."""

    def __init__(self, served: Served, route: str, fields: Fields, deadline: float | None) -> None:
        fields.refuse(REFUSED_FIELDS)
        fields.only("chunking_strategy", "auto")
        self._format = fields.get("response_format", partial(checks.one_of, allowed=(*FORMATS,)), "json")
        self.stream, self._task, self._deadline = fields.flag("stream"), TASKS[route], deadline
        if self.stream and self._format in ("srt", "vtt"):
            raise InvalidRequest(f"{self._format} cannot be streamed; verbose_json can, with its times", "stream")
        self.media_type, usual_timestamps = FORMATS[self._format]
        self._timestamps = cast(Timestamps, fields.get("timestamp_granularities", _finest) or usual_timestamps)
        self._params, self._pieces = _params(fields, served.defaults), served.runtime.tokenizer.vocabulary.pieces
        if self._format in _AS_TEXT and not self.stream and (field := field_of_outputs(self._params)):
            raise InvalidRequest(f"{self._format} has no place for {field}; json has", field)
        recording = fields.required(FILE)
        with _as_in_the_form():
            stated_seconds(recording)  # so that a bad file does not wait for its turn to be refused
            self._job = Transcription(
                served.runtime,
                [recording],
                self._params,
                language=_language(fields),
                task=self._task,
                prompt=fields.given.get("prompt"),
                keywords=fields.given.get("keywords"),
                timestamps=self._timestamps,
            )
        self._tenant, self.note = current_tenant(), ""

    async def reply(self) -> bytes:
        transcript = await self._transcript(lambda _: None)
        return await asyncio.to_thread(self._document, transcript)

    async def events(self) -> AsyncGenerator[bytes, None]:
        deltas: asyncio.Queue[Json | None] = asyncio.Queue()
        running = asyncio.create_task(self._transcript(deltas.put_nowait))
        running.add_done_callback(lambda _: deltas.put_nowait(None))
        try:
            while True:
                try:
                    delta = await asyncio.wait_for(deltas.get(), limits.MAX_SILENT_SECONDS)
                except TimeoutError:
                    yield wire.KEEP_ALIVE
                    continue
                if delta is None:
                    break
                yield wire.event({"type": "transcript.text.delta"} | delta)
            report = await asyncio.to_thread(self._report, running.result())
            del report["usage"]  # here the clients know only counts of tokens
            yield await asyncio.to_thread(wire.event, {"type": "transcript.text.done"} | report) + b"data: [DONE]\n\n"
        finally:
            running.cancel()

    async def _transcript(self, send: Callable[[Json], None]) -> Transcript:
        count, patience = 0, self._deadline and self._deadline - time.monotonic()
        try:
            with acting_for(self._tenant), _as_in_the_form():
                async with asyncio.timeout(patience), contextlib.aclosing(aiter(self._job)) as news:
                    async for heard in news:
                        if heard.error is not None:
                            raise heard.error
                        if self.stream and heard.segments:
                            send({"delta": heard.text} | self._times(heard.segments, count))
                        count += len(heard.segments)
        except TimeoutError:
            raise OutOfTime("timeout passed before the whole recording was transcribed") from None
        assert heard.transcript is not None
        self.note = f"audio_seconds={heard.transcript.duration:.1f}"
        return heard.transcript

    def _document(self, transcript: Transcript) -> bytes:
        if self._format in _AS_TEXT:
            return _AS_TEXT[self._format](transcript).encode()
        return b"".join(wire.in_parts(self._report(transcript)))

    def _report(self, transcript: Transcript) -> Json:
        code = transcript.language
        report: Json = {"text": transcript.text, "languages": [{"code": code}] if code else []}
        if self._format == "verbose_json":
            language = "english" if self._task == "translate" else NAMES.get(code or "", "")
            report |= {"task": self._task, "language": language, "duration": transcript.duration}
        if transcript.confidence is not None:
            report["confidence"] = transcript.confidence
        if field_of_outputs(self._params) or transcript.confidence is not None:
            report["outputs"] = list(map(self._output, transcript.outputs))
        usage = {"type": "duration", "seconds": transcript.duration}
        return report | self._times(transcript.segments, 0) | {"usage": usage}

    def _times(self, segments: list[Segment], first: int) -> Json:
        times = {"segments": [_segment(*each) for each in enumerate(segments, first)]} if self._timestamps else {}
        if self._timestamps == "word":
            times["words"] = [_word(word) for segment in segments for word in segment.words]
        return times

    def _output(self, output: CompletionOutput) -> Json:
        report = {"text": output.text, "finish_reason": output.finish_reason} | output_report(output)
        if output.logprobs is not None:
            count = self._params.logprobs or 0
            described = logprobs.chat_logprobs(output.logprobs, output.token_ids, count, self._pieces)
            report["logprobs"] = described["content"]
        return report


def _params(fields: Fields, flags: Json) -> SamplingParams:
    """The model's defaults are left to the transcription, whose search is not that of other requests."""
    values: Json = {name: flags[name] for name in flags.keys() & {"disable_additional_properties"}}
    values |= {name: fields.given[name] for name in CONTROLS if name in fields.given}
    if values.get("temperature") == 0 and values.keys() & {"best_of", *DRAWING_FIELDS} <= {"temperature", "seed"}:
        del values["temperature"]  # in OpenAI's form it is the default, under which a window that loops is drawn again
    params = SamplingParams(**dict[str, Any](values, cache_salt=cache_salt(fields)))
    if key := flags.get("watermark_key"):
        fields.refuse(["watermark_key"])
        if values.keys() & DRAWING_FIELDS and draws(params):
            return with_fields(params, {"watermark_key": key})
    return params


def _finest(name: str, value: Any) -> str | None:
    asked = [checks.one_of(name, each, ("segment", "word")) for each in checks.listed(name, value)]
    return "word" if "word" in asked else "segment" if asked else None


def _language(fields: Fields) -> str | None:
    listed = fields.get("languages", partial(checks.texts, most=1), ())
    if listed and "language" in fields.given:
        raise InvalidRequest("give either language or languages", "languages")
    return fields.get("language", checks.text, listed[0] if listed else None)


def _segment(number: int, segment: Segment) -> Json:
    place = {"id": number, "seek": round(segment.start * _FRAMES_PER_SECOND), "start": segment.start}
    measures = ("temperature", "avg_logprob", "compression_ratio", "no_speech_prob")
    said = {"end": segment.end, "text": segment.text, "tokens": segment.token_ids}
    return place | said | {name: wire.finite(getattr(segment, name)) for name in measures}


def _word(word: Word) -> Json:
    return {"word": word.text, "start": word.start, "end": word.end}


@contextlib.contextmanager
def _as_in_the_form() -> Iterator[None]:
    """Make an error name the field that the client wrote."""
    try:
        yield
    except InvalidRequest as error:
        error.args = (re.sub("^audio:", f"{FILE}:", str(error)),)
        error.param = FILE if error.param == "audio" else error.param
        raise
