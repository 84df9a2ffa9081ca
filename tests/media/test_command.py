"""`logitry transcribe` on a random Whisper."""

import io
import json
import shutil
import sys
from pathlib import Path

import pytest

from logitry import SamplingParams
from logitry.batch.job_record import model_identity
from logitry.batch.transcript_folder import find_recordings
from logitry.cli import main
from logitry.media.subtitles import as_srt
from tests.media.recordings import wav
from tests.speech.tiny import bursts

PARAMS = SamplingParams(beam_width=2, max_tokens=6, allowed_token_ids=range(64, 90))
FLAGS = ["--beam-width", 2, "--max-tokens", 6, "--allowed-token-ids", *range(64, 90)]
FILES = {"in/long.wav": (8, 0), "in/may/short.WAV": (2, 1)}


@pytest.fixture
def run(folder, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("in/may").mkdir(parents=True)
    for name, sound in FILES.items():
        Path(name).write_bytes(wav(*bursts(*sound)))
    for name in ("in/notes.txt", "in/._long.wav"):
        Path(name).write_text("no sound")

    def run(*arguments, flags=FLAGS):
        status = main(list(map(str, ["transcribe", folder, *arguments, "--dtype", "float32", "--threads", 1, *flags])))
        return status, *capsys.readouterr()

    return run


def test_standard_output_has_the_librarys_text_in_order_and_a_bad_file_fails_alone(run, llm, monkeypatch):
    transcripts = llm.transcribe(list(FILES), PARAMS)
    status, out, err = run("in/notes.txt", "in", "missing.wav")
    lines = [f"{name}: {each.text}" for name, found in zip(FILES, transcripts, strict=True) for each in found.segments]
    assert (status, out.splitlines()) == (1, lines) and len(lines) > 2
    assert "in/notes.txt: it is damaged" in err and "missing.wav: No such file" in err and "2 of 4 recordings" in err
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(Path("in/long.wav").read_bytes())))
    assert run("-") == (0, "".join(f"{each.text}\n" for each in transcripts[0].segments), "")


def test_a_catalogue_with_the_best_two_as_json_and_a_recording_too_long_for_it(run):
    Path("cards.txt").write_text("ten\ntwo\nace\n")
    flags = ["--catalog", "cards=cards.txt", "--guided-catalog", "cards", "--n", 2]
    status, out, err = run("in", "--format", "json", flags=flags)
    found = json.loads(out)
    assert (status, found["file"], found["duration"]) == (1, "in/may/short.WAV", 2) and "in/long.wav: guided_cat" in err
    assert len({each["text"] for each in found["outputs"]} & {"ten", "two", "ace"}) == 2


def test_a_folder_resumes_and_replaces_nothing_unasked(run, llm):
    job, long, short = ("in", "--format", "srt", "--output-dir", "out"), Path("out/long.srt"), Path("out/may/short.srt")
    expected = list(map(as_srt, llm.transcribe(list(FILES), PARAMS, timestamps="word")))
    assert run(*job)[0] == 0 and [long.read_text(), short.read_text()] == expected
    short.unlink()
    long.write_text("corrected")
    with Path("out/.transcribe.job").open("a") as record:
        record.write('\n{"transcript": "may/sh')  # as a kill leaves it
    assert "1 new, 1 from an earlier run" in run(*job)[2] and short.read_text() == expected[1]
    status, _, err = run(*job, "--keywords", "ten")
    assert status == 1 and '--keywords was left out, and is now ["ten"]' in err
    Path("in/may/short.WAV").write_bytes(wav(*bursts(2, 2)))
    status, _, err = run(*job)
    assert status == 1 and "short.srt is the transcript of another recording" in err and long.read_text() == "corrected"
    assert run(*job, "--overwrite")[0] == 0 and long.read_text() == expected[0]
    assert "0 new, 2 from an earlier run" in run(*job)[2]


def test_a_folder_of_format_1_resumes(run, folder):
    shutil.copytree(Path(__file__).with_name("stored") / "format_1", "out")
    record = Path("out/.transcribe.job")
    record.write_text(record.read_text().replace('"MODEL"', json.dumps(model_identity(str(folder)))))
    assert "1 new, 1 from an earlier run" in run("in", "--output-dir", "out")[2]
    assert "--keywords was left out" in run("in/long.wav", "--output-dir", "out", "--keywords", "ten")[2]


def test_a_transcript_that_cannot_be_named_fails_alone(run):
    Path("in/long.wav").rename(f"in/{'a' * 250}.wav")
    status, _, err = run("in", "--output-dir", "out")
    assert status == 1 and "its name is too long" in err and Path("out/may/short.txt").exists()


def test_flags_that_cannot_be_honoured(run):
    assert "--n: srt files have no place" in run("in/long.wav", "--format", "srt", "--n", 2)[2]
    assert "--logprobs: txt files have no place" in run("in", "--output-dir", "out", "--logprobs", 1)[2]
    assert "--format: the subtitles of several recordings need --output-dir" in run("in", "--format", "vtt")[2]
    assert "--overwrite: it goes with --output-dir" in run("in", "--overwrite")[2]
    assert "is not a regular file" in run("-", "--output-dir", "out")[2]


def test_namesakes_get_transcripts_of_their_own():
    given = ["x/a.wav", "x/A.mp3", "x/b.1.wav", "x/c.wav", "y/c.wav", "x/c.wav"]
    names = ["a.wav", "A.mp3", "b.1", "x/c.wav", "y/c.wav"]
    assert list(map(str, find_recordings(list(map(Path, given))).values())) == names
