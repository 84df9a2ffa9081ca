"""`transcribe` on a random model, which a logits processor often tells what to write."""

import asyncio
import time

import numpy as np
import pytest
import torch
import transformers

from logitry import LLM, AsyncLLM, InvalidRequest, SamplingParams
from logitry.api.transcription import Transcription
from logitry.engine.caches.slots import SlotAllocator
from tests.refusals import refused
from tests.speech.tiny import END, FIRST_TIMESTAMP, IDS, RATE, bursts, save_tiny, saying
from tests.tiers import slow

SHORT = SamplingParams(beam_width=2, max_tokens=6)


def at(seconds):
    return FIRST_TIMESTAMP + round(seconds * 50)


def scripted(*tokens, **fields):
    return SamplingParams(logits_processors=[saying(*tokens)], **fields)


def test_a_recording_gets_the_same_alone_and_among_others(llm):
    recordings = [bursts(11, 1), bursts(1, 2), (np.zeros(0), RATE), bursts(5, 3)]
    together = llm.transcribe(recordings, SHORT, timestamps="word")
    assert together == [llm.transcribe(each, SHORT, timestamps="word")[0] for each in recordings]
    assert [(each.duration, len(each.outputs)) for each in together] == [(11, 0), (1, 1), (0, 0), (5, 0)]
    assert list(llm.stream_segments(recordings[0], SHORT, timestamps="word")) == together[0].segments
    times = [time for word in together[0].words for time in (word.start, word.end)]
    assert times == sorted(times) and times[-1] > 8


@pytest.mark.parametrize("caching", [True, False])
def test_a_window_is_encoded_once_and_only_the_prefix_cache_serves_a_later_call(folder, caching, monkeypatch):
    encoded, add_source = [], SlotAllocator.add_source
    monkeypatch.setattr(SlotAllocator, "add_source", lambda *arguments: encoded.append(add_source(*arguments)))
    with LLM(folder, dtype="float32", threads=1, enable_prefix_caching=caching) as llm:
        first = llm.transcribe(bursts(1, 2), SHORT, timestamps="word")
        assert len(encoded) == 1
        assert llm.transcribe(bursts(1, 2), SHORT, timestamps="word") == first
        assert len(encoded) == (1 if caching else 2)


def test_the_model_is_told_its_task_and_a_prompt_stays_text(llm):
    seen = []
    params = SamplingParams(logits_processors=[lambda prompt, _, logits: seen.append(prompt) or logits], max_tokens=1)
    [transcript] = llm.transcribe(bursts(1), params, language="German", task="translate", prompt="<|en|>")
    told = [IDS[name] for name in ("startoftranscript", "de", "translate", "notimestamps")]
    assert transcript.language == "de" and seen[0][0] == IDS["startofprev"] and seen[0][-4:] == told
    assert max(seen[0][1:-4]) < END and llm.detokenize(seen[0][1:-4]) == " <|en|>"


def test_an_english_model_is_told_no_language(tmp_path):
    save_tiny(tmp_path, is_multilingual=False)
    with LLM(tmp_path, threads=1) as english:
        assert [english.transcribe(bursts(1), SHORT, language=it)[0].language for it in (None, "")] == ["en", "en"]
        for name, value in {"language": "de", "task": "translate"}.items():
            with refused(name):
                english.transcribe(bursts(1), **{name: value})


def test_suppressed_tokens_are_never_written(llm):
    assert "(" not in llm.transcribe(bursts(1), scripted(*llm.tokenize(" a("), max_tokens=4))[0].text
    assert len(llm.transcribe(bursts(1), scripted(temperature=0, max_tokens=4))[0].outputs[0].token_ids) > 1


def test_timestamps_give_segments_that_keep_to_the_sounds(llm):
    script = scripted(at(0), *llm.tokenize(" Ten"), at(0.8), at(0.8), *llm.tokenize(" 25."), at(2))
    [transcript] = llm.transcribe(bursts(2), script, timestamps="segment", language="en")
    assert transcript.text == transcript.outputs[0].text == "Ten 25."
    times = [time for segment in transcript.segments for time in (segment.start, segment.end)]
    assert times == pytest.approx([0, 0.6, 1, 1.6], abs=0.07)


def test_what_the_model_has_not_reached_is_heard_again(llm):
    """Each hearing covers one burst. With timestamps, it leaves a second unfinished."""
    timed = saying(at(0), *llm.tokenize(" Ten"), at(1), at(1), *llm.tokenize(" 25"))

    def script(prompt, own, logits):
        return (saying(*llm.tokenize(" Ten")) if prompt[-1] == IDS["notimestamps"] else timed)(prompt, own, logits)

    [transcript] = llm.transcribe(bursts(5), SamplingParams(logits_processors=[script], temperature=0), language="en")
    assert [round(each.start) for each in transcript.segments if each.text == "Ten"] == list(range(5))


@pytest.mark.parametrize("ending, text", [([at(1)], "Ten"), ([at(1), at(1)], "Ten 25")])
def test_a_lone_window_goes_on_if_the_model_says_that_more_follows(llm, ending, text):
    scripts, hearings = [(at(0), *llm.tokenize(" Ten"), *ending), (at(0), *llm.tokenize(" 25"), at(1))], []

    def script(prompt, own, logits):
        hearings.extend([None] * (not own))
        return saying(*scripts[len(hearings) - 1])(prompt, own, logits)

    params = SamplingParams(logits_processors=[script], temperature=0)
    [transcript] = llm.transcribe(bursts(2), params, timestamps="segment", language="en")
    assert (transcript.text, transcript.outputs[0].text) == (text, "Ten")


def test_words_that_fill_the_context_all_have_times(llm):
    script = scripted(at(0), *llm.tokenize(" Ten" * 100), temperature=0, ignore_eos=True)
    [transcript] = llm.transcribe(bursts(2), script, timestamps="word", language="en")
    assert [word.text for word in transcript.words] == transcript.text.split() == ["Ten"] * 60


def test_a_constraint_with_no_room_has_no_text(llm):
    assert llm.transcribe(bursts(1), SamplingParams(guided_choice=["a"], max_tokens=0))[0].text == ""


def test_a_window_that_loops_is_drawn_again(llm):
    searches = []

    def looping_at_first(prompt, own, logits):
        searches.extend([None] * (not own))
        return saying(*llm.tokenize(" Ten" * 100 if len(searches) == 1 else " 25"))(prompt, own, logits)

    [transcript] = llm.transcribe(bursts(2), SamplingParams(logits_processors=[looping_at_first]), language="en")
    assert transcript.text == "25" and transcript.segments[0].temperature > 0


@pytest.mark.parametrize("fields", [slow({}), {"temperature": 0}])
def test_a_loop_that_never_ends_is_cut_to_once(llm, fields):
    script = scripted(*llm.tokenize(" 25" + " Ten 10" * 100), **fields)
    assert llm.transcribe(bursts(1), script, language="en")[0].text == "25 Ten 10"


@pytest.mark.parametrize("repeats", [40, 100])
def test_a_long_window_that_loops_is_heard_in_two(llm, monkeypatch, repeats):
    monkeypatch.setattr("logitry.api.hearing._LONGEST_UNDIVIDED", 2.5)
    texts, hearings = [" 10" * repeats, " Ten" * 7, " 25" * 7], []

    def script(prompt, own, logits):
        hearings.extend([None] * (not own))
        return saying(*llm.tokenize(texts[len(hearings) - 1]))(prompt, own, logits)

    [transcript] = llm.transcribe(bursts(3), SamplingParams(logits_processors=[script], temperature=0), language="en")
    assert transcript.text.split() == ["Ten"] * 7 + ["25"] * 7
    times = [time for segment in transcript.segments for time in (segment.start, segment.end)]
    assert times == pytest.approx([0, 1.6, 2, 2.6], abs=0.07)


def test_repeats_that_the_model_ends_itself_are_kept(llm):
    script = scripted(*llm.tokenize(" Ten" * 30), temperature=0)
    assert llm.transcribe(bursts(2), script, language="en")[0].text.split() == ["Ten"] * 30


@pytest.mark.parametrize("backend", ["native", slow("torch")])
def test_guidance_sets_the_recording_against_silence(tmp_path, backend):
    model, (samples, _), seen = save_tiny(tmp_path), bursts(2), []
    spy = [lambda prompt, own, logits: seen.append((prompt + own, np.array(logits))) or logits]
    with LLM(tmp_path, dtype="float32", threads=1, backend=backend, device="cpu") as llm:
        llm.transcribe((samples, RATE), SamplingParams(guidance_scale=3, max_tokens=3, logits_processors=spy))
        frames = llm._loaded.features
        with refused("negative_prompt"):
            llm.transcribe(bursts(1), SamplingParams(guidance_scale=3, negative_prompt="a"))
    extract = transformers.WhisperFeatureExtractor(feature_size=frames.bands, chunk_length=3)
    features = extract([samples, np.zeros(1)], sampling_rate=RATE, return_tensors="pt").input_features
    assert len(seen) > 3
    for tokens, logits in seen:
        heard, silent = model(features, decoder_input_ids=torch.tensor([tokens] * 2)).logits[:, -1].log_softmax(-1)
        assert logits == pytest.approx((silent + 3 * (heard - silent)).detach().numpy(), abs=2e-3)


def test_a_stop_string_cuts_the_segments_too(llm):
    script = scripted(at(0), *llm.tokenize(" a"), at(1), at(1), *llm.tokenize(" Ten 10"), at(2), stop="en")
    [transcript] = llm.transcribe(bursts(2), script, timestamps="segment", language="en")
    assert [segment.text for segment in transcript.segments] == ["a", "T"]


@pytest.mark.parametrize(
    "field, value", [("guided_regex", "a"), ("n", 2), ("logprobs", 0), ("required_strings", ["a"])]
)
def test_what_describes_a_whole_text_is_refused_on_a_long_recording(llm, field, value):
    assert llm.transcribe(bursts(3), SamplingParams(max_tokens=4, **{field: value}))[0].outputs
    with refused(field):
        llm.transcribe(bursts(3.1), SamplingParams(**{field: value}))


@pytest.mark.parametrize("name, value", [("language", "xx"), ("timestamps", True), ("keywords", [1]), ("prompt", 1)])
def test_bad_options_are_refused_by_name(llm, name, value):
    with refused(name):
        llm.transcribe(bursts(1), **{name: value})


def test_a_speech_model_says_what_it_does_in_place_of_text(llm):
    with pytest.raises(InvalidRequest, match="it can transcribe"):
        llm.chat([{"role": "user", "content": "Hi"}])
    with pytest.raises(InvalidRequest, match="call transcribe"):
        llm.generate("Hi")


def test_a_recording_that_breaks_off_fails_alone(llm):
    broken = np.append(bursts(8)[0], np.nan), RATE
    news = list(Transcription(llm._loaded, [broken, bursts(1)], SHORT))
    assert [(each.index, bool(each.error)) for each in news if each.error or each.transcript] == [(0, True), (1, False)]


def test_a_long_recording_lets_a_short_one_in_and_stops_when_cancelled(folder):
    async def main():
        async with AsyncLLM(folder, threads=1) as llm:
            long = asyncio.create_task(llm.transcribe(bursts(300), SHORT))
            while not llm.stats()["steps_total"]:
                await asyncio.sleep(0.001)
            assert [segment async for segment in llm.stream_segments(bursts(1), SHORT)] and not long.done()
            long.cancel()
            await asyncio.wait([long])
            deadline = time.monotonic() + 10
            while (stats := llm.stats())["requests_running"] + stats["requests_waiting"]:
                assert time.monotonic() < deadline
                await asyncio.sleep(0.001)
            assert stats["steps_total"] < 300

    asyncio.run(main())
