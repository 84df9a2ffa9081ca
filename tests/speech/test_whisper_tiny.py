"""Real weights, on CMU's recordings of playing cards and LibriVox's of a novel."""

import zlib
from pathlib import Path

import numpy as np
import pytest
import transformers

from logitry import LLM, SamplingParams
from logitry.media.audio import read_audio
from logitry.speech.loops import is_repetitive
from tests.needs import lacking
from tests.speech.tiny import RATE

WHISPER, DATA = "openai/whisper-tiny", Path("/usr/share/pocketsphinx/test/data")
CARDS, AMIABLE = DATA / "cards/002.wav", DATA / "librivox/sense_and_sensibility_01_austen_64kb-0920.wav"

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def whisper():
    if not DATA.exists():
        lacking("Debian's pocketsphinx-testdata")
    with LLM(WHISPER, dtype="float32") as llm:
        yield llm


@pytest.mark.parametrize("width, timestamps", [(5, None), (1, "segment")])
def test_the_tokens_are_transformers(whisper, width, timestamps):
    samples, model = (
        np.concatenate([*read_audio(AMIABLE)]),
        transformers.AutoModelForSpeechSeq2Seq.from_pretrained(WHISPER),
    )
    features = transformers.WhisperFeatureExtractor()(samples, sampling_rate=RATE, return_tensors="pt").input_features
    [expected] = model.generate(features, num_beams=width, return_timestamps=bool(timestamps)).tolist()
    params = SamplingParams(beam_width=width) if width > 1 else SamplingParams(temperature=0)
    assert whisper.transcribe(AMIABLE, params, timestamps=timestamps)[0].outputs[0].token_ids[:-1] == expected


def test_a_keyword_mends_its_word_which_has_its_time(whisper):
    [transcript] = whisper.transcribe(AMIABLE, keywords=["amiable", "Norland Park"], timestamps="word")
    assert [word.start for word in transcript.words if word.text == "amiable"] == pytest.approx([1.45], abs=0.2)


def test_a_list_mends_a_command_and_tells_when_none_was_said(whisper):
    params = SamplingParams(guided_choice=["four queen of clubs", "queen of clubs", "four queen of hearts"], n=2)
    said, unsaid = whisper.transcribe([CARDS, AMIABLE], params)
    assert said.text == "four queen of clubs" and len(said.outputs) == 2 and said.confidence > 0.5 > unsaid.confidence


def test_beeps_have_no_words(whisper):
    time = np.arange(5 * RATE) / RATE
    assert whisper.transcribe((np.sin(6000 * time) * (time % 1 < 0.5) / 5, RATE))[0].text == ""


def test_a_script_of_three_bytes_a_letter_is_no_loop(whisper):
    hindi = (
        " आज सुबह मैं अपने परिवार के साथ बाज़ार गया था। वहाँ बहुत भीड़ थी और सब्ज़ियों के दाम भी काफ़ी बढ़ गए थे।"
        " हमने कुछ फल खरीदे और फिर पास की दुकान पर चाय पीने के लिए रुक गए। दुकानदार ने बताया कि इस साल बारिश कम"
        " होने के कारण किसानों को बहुत नुकसान हुआ है। उसके बाद हम घर लौट आए और खाना बनाने लगे।"
        " शाम को बच्चों ने अपना काम पूरा किया और दादी से एक पुरानी कहानी सुनी।"
    )
    tokens = whisper._loaded.tokenize(hindi, add_special_tokens=False)
    assert len(hindi.encode()) > 2.4 * len(zlib.compress(hindi.encode()))
    assert not is_repetitive(tokens) and is_repetitive(tokens[:100] * 2)
