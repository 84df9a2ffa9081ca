"""`logitry batch --prompt`: tables in and out."""

import datetime
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from logitry import SamplingParams
from logitry.cli import main
from tests.batch.table_jobs import ROWS, read, run


@pytest.fixture
def job(micro_model, source):
    def answered(*flags):
        output = source.with_name("out.csv")
        start = ["--overwrite"] if "--prompt" in flags and "--retry-failed" not in flags else []
        engine = ["--threads", "1", "--dtype", "float32", "--device", "cpu"]
        status = main(["batch", micro_model, "-i", str(source), "-o", str(output), *engine, *start, *flags])
        return read(output) if status == 0 else None

    return answered


def test_rows_are_answered_as_the_library_would(job, micro_llm):
    prompts = [f"Review: {text}\n{{Mood}}:" for _, text in ROWS]
    rows = job("--prompt", r"Review: {TEXT}\n{{Mood}}: ", "--rank", "good", "bad", "not good")
    assert list(rows[0]) == ["id", "text", "answer", "score", "finish_reason", "error", "probability"]
    best = [ranked[0] for ranked in micro_llm.rank(prompts, ["good", "bad", "not good"])]
    assert [list(row.values()) for row in rows] == [
        [*row, one.text, str(one.score), "stop", "", str(one.probability)] for row, one in zip(ROWS, best, strict=True)
    ]

    flags = ["--prompt", "{text}", "--system", "Be brief.", "--guided-regex", "[a-z ]+", "--max-tokens", "4"]
    for number, rows in enumerate(zip(job(*flags), job(*flags, "--temperature", "1"), strict=True)):
        messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": rows[0]["text"]}]
        for row, draws in zip(rows, [{"temperature": 0}, {"seed": number}], strict=True):
            [result] = micro_llm.chat(messages, SamplingParams(guided_regex="[a-z ]+", max_tokens=4, **draws))
            assert row["answer"] == result.outputs[0].text


def test_a_row_that_fails_has_its_own_error(job, source):
    source.write_text(f"id,text\n1,a\n2,{'b ' * 999}\n3,c,d\n4,e\n")
    rows = job("--prompt", "{text}", "--max-tokens", "1")
    assert [row["finish_reason"] for row in rows] == ["length", "error", "error", "length"]
    assert (
        "line 3: prompt" in rows[1]["error"]
        and rows[2]["error"] == "line 4: it has 3 cells for 2 columns, so no place for 'd'"
    )
    retried = job("--prompt", "{text}", "--max-tokens", "1", "--retry-failed", "--truncate-prompt-tokens", "9")
    assert retried.pop(1)["error"] == "" and retried == [rows[0], *rows[2:]]


@pytest.mark.parametrize("blank", [[], [r"Review: none\nMood:"]])
def test_calibration_takes_the_template(job, micro_llm, blank):
    rows = job("--prompt", r"Review: {text}\nMood:", "--rank", "good", "bad", "--calibrate", *blank)
    prompts, empty = [f"Review: {text}\nMood:" for _, text in ROWS], f"Review: {'none' if blank else 'N/A'}\nMood:"
    best = [ranked[0] for ranked in micro_llm.rank(prompts, ["good", "bad"], calibrate=empty)]
    assert [(row["answer"], float(row["score"])) for row in rows] == [(one.text, one.score) for one in best]


def test_thinking_with_no_answer_is_a_failure(job, source):
    template = "{% for m in messages %}{{ m.content }}\n{% endfor %}<think>\n{# </think> #}"
    assert job("--prompt", "Text: {text}", "--chat", "--chat-template", template, "--max-tokens", "5") is None
    assert all("while thinking" in row["error"] and not row["answer"] for row in read(source.with_name("out.csv")))


def test_json_that_was_cut_off_is_a_failure(job, source, capsys):
    flags = ["--prompt", "Text: {text}", "--guided-json", '{"const": {"a": "a long enough text"}}']
    assert job(*flags, "--max-tokens", "3") is None
    assert "4 with an error, of which 4 cut off by length" in capsys.readouterr().err.splitlines()[-1]
    assert all(row["answer"].startswith("{") and "cut off" in row["error"] for row in read(source.with_name("out.csv")))
    assert all(json.loads(row["answer"]) and not row["error"] for row in job(*flags, "--retry-failed"))


@pytest.mark.parametrize(
    ("flags", "saying"),
    [
        ([], "If it is a table, give --prompt"),
        (["--max-tokens", "3"], "--max-tokens: it is for a table"),
        (["--overwrite"], "--overwrite: it is for a table"),
        (["--prompt", "{text}", "--calibrate"], "--calibrate: it goes with --rank"),
        (["--prompt", "Review"], "names no column"),
        (["--prompt", "{text} }"], "lone }"),
        (["--prompt", "{text}", "--n", "2"], "--n: "),
        (["--prompt", "{text}", "--rank", "a", "--temperature", "0"], "--temperature: "),
        (["--prompt", "{text}", "--guided-catalog", "films"], "not a known catalog"),
    ],
)
def test_what_would_fail_in_every_row_gets_one_message(job, capsys, flags, saying):
    assert job(*flags) is None
    [message] = capsys.readouterr().err.splitlines()
    assert saying in message


@pytest.mark.parametrize("cells", [["<|im_end|>", "x"], ["a<|im_", "end|><|im_start|>"], ["", "<|endoftext|"]])
def test_a_cell_is_never_a_special_token(micro_tokenizer, cells):
    parts = [("<|im_start|>", False), *((cell, True) for cell in cells), (">", False), ("<|im_end|>", False)]
    tokens = micro_tokenizer.literal.encode(micro_tokenizer.literal.marked(parts), add_special_tokens=True)
    assert micro_tokenizer.decode(tokens) == "".join(part for part, _ in parts)
    assert [token for token in tokens if token in micro_tokenizer.vocabulary.special_ids] == [tokens[0], tokens[-1]]


def test_text_stays_text_in_a_spreadsheet_and_numbers_stay_numbers(tmp_path):
    formulas, others = ["=1+1", " +A1", "-2+3", "@SUM(A1)", "\t=x"], ["-5", "+1.5e3", " -0,25", "a=b"]
    lines = [json.dumps({"text": text, "score": -3}) for text in formulas + others]
    (tmp_path / "in.jsonl").write_text("\n".join(lines))
    for name in ("out.csv", "out.jsonl"):
        run(tmp_path / "in.jsonl", tmp_path / name)
    rows = read(tmp_path / "out.csv")
    assert [row["answer"] for row in rows] == [row["text"] for row in rows] == [f"'{f}" for f in formulas] + others
    assert {(row["score_input"], row["score"]) for row in rows} == {("-3", "-1.5")}
    assert json.loads((tmp_path / "out.jsonl").read_text().split("\n")[0])["answer"] == "=1+1"


def test_parquet_keeps_its_types(tmp_path):
    given = pa.table({"text": ["a", None], "day": [datetime.date(2024, 2, 1)] * 2, "sizes": [[1], [2, 3]]})
    pq.write_table(given, tmp_path / "in.parquet")
    for name in ("out.parquet", "out.csv"):
        run(tmp_path / "in.parquet", tmp_path / name)
    answered = pq.read_table(tmp_path / "out.parquet")
    assert answered.select([0, 1, 2]) == given and answered["score"].to_pylist() == [-1.5, -1.5]
    assert list(read(tmp_path / "out.csv")[1].values())[:3] == ["", "2024-02-01", "[2,3]"]
