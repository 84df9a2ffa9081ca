"""`logitry batch --prompt`: tables in and out."""

import csv
import datetime
import json
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from logitry import SamplingParams
from logitry.batch.questions import Answer, Question
from logitry.batch.table_job import run_table_job
from logitry.cli import main
from logitry.contract.errors import LogitryError
from logitry.tables import open_table

STORED = Path(__file__).with_name("stored")
ROWS = [["1", "Good, cheap"], ["2", 'Two\nlines, "quoted"'], ["3", "{id} café"], ["4", ""]]
CLEAN = 'id,text\n1,"Good, cheap"\n2,"Two\nlines, ""quoted"""\n3,{id} café\n4,\n'
QUESTION = Question.checked("{text}", False, None, None, {})


def read(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def echo(lines):
    """Stands for the engine. It answers with the cell, and backwards."""
    for line in reversed(list(lines)):
        [cell], fault = json.loads(line.content)
        yield json.dumps([line.number, *(Answer.failed(fault) if fault else Answer(cell, -1.5, "stop"))]).encode()


def stopping_after(count):
    def answer(lines):
        yield from sorted(echo(lines))[:count]
        raise KeyboardInterrupt

    return answer


@pytest.fixture
def source(tmp_path):
    (tmp_path / "in.csv").write_text(CLEAN)
    return tmp_path / "in.csv"


@pytest.fixture
def job(micro_model, source):
    def run(*flags):
        output = source.with_name("out.csv")
        output.unlink(missing_ok=True)
        engine = ["--threads", "1", "--dtype", "float32", "--device", "cpu"]
        status = main(["batch", micro_model, "-i", str(source), "-o", str(output), *engine, *flags])
        return read(output) if status == 0 else None

    return run


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "\ufeff" + CLEAN),
        ("a.CSV", 'id;text\r1;Good, cheap\r2;"Two\nlines, ""quoted"""\r3;{id} café\r4;'),
        ("a.csv", "Reviews, by id\nText\n\n" + CLEAN.replace("\n3", "\n\n,\n3")),
        ("a.csv", "Text,\n" + CLEAN.replace("id,text", " id , TEXT ,")),
        ("a.csv", CLEAN.replace("id,", "id, ").replace("1,", "1, ").replace("2,", "2, ").replace("3,", "3, ")),
        ("a.tsv", 'id\ttext\n1\tGood, cheap\n2\t"Two\nlines, ""quoted"""\n3\t{id} café\n4\n'),
        ("a.jsonl", "\ufeff" + "\r\r".join(json.dumps({"id": id_, "Text": text}) for id_, text in ROWS)),
    ],
)
def test_a_table_gives_the_same_rows_however_it_was_saved(tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode())
    table = open_table(tmp_path / name, ["text"])
    assert table.column("text") == 1 and [row.cells for row in table.rows()] == ROWS


def test_in_a_table_of_one_column_a_comma_is_text(tmp_path):
    (tmp_path / "a.csv").write_text('text\nGood, cheap; new\n"a\nb"\n')
    assert [row.cells for row in open_table(tmp_path / "a.csv", ["text"]).rows()] == [["Good, cheap; new"], ["a\nb"]]


@pytest.mark.parametrize(
    ("name", "content", "saying"),
    [
        ("a.csv", b"id,body\n1,a\n", "no column named 'text': its columns are 'id', 'body'"),
        ("a.csv", b"Text,TEXT\n1,a\n", "several columns"),
        ("a.csv", b'id,text\n1,a\n2,"b\n3,c\n', "line 3: a cell that begins with a quote"),
        ("a.csv", b"id,text\n1,K\xf6ln\n", "line 2: it is not UTF-8"),
        ("a.parquet", b"id,text\n", "as Parquet"),
        ("a.xlsx", b"", "must end with"),
    ],
)
def test_a_bad_file_gets_a_message_and_no_output(tmp_path, name, content, saying):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(LogitryError, match=saying):
        run_table_job(tmp_path / name, tmp_path / "out.csv", QUESTION, echo)
    assert not (tmp_path / "out.csv").exists()


def test_rows_are_answered_as_the_library_would(job, micro_llm):
    prompts = [f"Review: {text}\n{{Mood}}:" for _, text in ROWS]
    rows = job("--prompt", r"Review: {TEXT}\n{{Mood}}: ", "--rank", "good", "bad", "not good")
    assert list(rows[0]) == ["id", "text", "answer", "score", "finish_reason", "error"]
    best = [ranked[0] for ranked in micro_llm.rank(prompts, ["good", "bad", "not good"])]
    assert [list(row.values()) for row in rows] == [
        [*row, one.text, str(one.score), "stop", ""] for row, one in zip(ROWS, best, strict=True)
    ]

    rows = job("--prompt", "{text}", "--system", "Be brief.", "--guided-regex", "[a-z ]+", "--max-tokens", "4")
    for number, row in enumerate(rows):
        messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": row["text"]}]
        [result] = micro_llm.chat(messages, SamplingParams(guided_regex="[a-z ]+", max_tokens=4, seed=number))
        assert row["answer"] == result.outputs[0].text


def test_a_row_that_fails_has_its_own_error(job, source):
    source.write_text(f"id,text\n1,a\n2,{'b ' * 999}\n3,c,d\n4,e\n")
    rows = job("--prompt", "{text}", "--max-tokens", "1")
    assert [row["finish_reason"] for row in rows] == ["length", "error", "error", "length"]
    assert "line 3: prompt" in rows[1]["error"] and rows[2]["error"] == "line 4: it has 3 cells for 2 columns"


@pytest.mark.parametrize(
    ("flags", "saying"),
    [
        ([], "If it is a table, give --prompt"),
        (["--max-tokens", "3"], "--max-tokens: it is for a table"),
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
        run_table_job(tmp_path / "in.jsonl", tmp_path / name, QUESTION, echo)
    rows = read(tmp_path / "out.csv")
    assert [row["answer"] for row in rows] == [row["text"] for row in rows] == [f"'{f}" for f in formulas] + others
    assert {(row["score_input"], row["score"]) for row in rows} == {("-3", "-1.5")}
    assert json.loads((tmp_path / "out.jsonl").read_text().split("\n")[0])["answer"] == "=1+1"


def test_parquet_keeps_its_types(tmp_path):
    given = pa.table({"text": ["a", None], "day": [datetime.date(2024, 2, 1)] * 2, "sizes": [[1], [2, 3]]})
    pq.write_table(given, tmp_path / "in.parquet")
    for name in ("out.parquet", "out.csv"):
        run_table_job(tmp_path / "in.parquet", tmp_path / name, QUESTION, echo)
    answered = pq.read_table(tmp_path / "out.parquet")
    assert answered.select([0, 1, 2]) == given and answered["score"].to_pylist() == [-1.5, -1.5]
    assert list(read(tmp_path / "out.csv")[1].values())[:3] == ["", "2024-02-01", "[2,3]"]


@pytest.mark.parametrize("name", ["out.csv", "out.tsv", "out.jsonl", "out.parquet"])
def test_a_job_stopped_at_any_byte_ends_with_the_same_file(source, name):
    output, state = source.with_name(name), source.with_name(name.replace(".parquet", ".parquet.partial"))
    with pytest.raises(KeyboardInterrupt):
        run_table_job(source, output, QUESTION, stopping_after(len(ROWS)))
    records = state.read_bytes()
    run_table_job(source, output, QUESTION, None)
    whole = output.read_bytes()
    for size in range(0, len(records), 1 if name == "out.csv" else 7):
        output.unlink()
        state.write_bytes(records[:size])
        run_table_job(source, output, QUESTION, echo)
        assert output.read_bytes() == whole
    assert sorted(path.name for path in source.parent.iterdir()) == ["in.csv", name]

    source.write_text(CLEAN + "5,more\n")
    run_table_job(source, output, QUESTION, lambda lines: echo([line for line in lines if line.number == 4]))
    assert [row.cells[2] or "" for row in open_table(output, ["text"]).rows()] == [text for _, text in ROWS] + ["more"]

    source.write_text(CLEAN.replace("cheap", "dear"))
    before = output.read_bytes()
    with pytest.raises(LogitryError, match="not this job's output"):
        run_table_job(source, output, QUESTION, echo)
    assert output.read_bytes() == before


@pytest.mark.parametrize("name", ["answers.csv", "answers.jsonl", "answers.parquet.partial"])
def test_stored_partial_output_resumes(tmp_path, name):
    shutil.copy(STORED / name, tmp_path)
    output = tmp_path / name.removesuffix(".partial")
    run_table_job(STORED / "reviews.csv", output, QUESTION, echo)
    assert [row.cells[2] for row in open_table(output, ["text"]).rows()] == ["good", "bad", "{id} café"]
