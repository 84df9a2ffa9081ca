"""A table job that is run again: as it was, with other settings, or on what an earlier release left."""

import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from logitry.batch.questions import Answer
from logitry.batch.table_job import Start
from logitry.contract.errors import LogitryError
from logitry.tables import open_table
from tests.batch.table_jobs import CLEAN, OUTPUTS, ROWS, answering, column, contents, echo, run, stopping_after

STORED = Path(__file__).with_name("stored")
TEXTS = [text for _, text in ROWS]
each_output = pytest.mark.parametrize("name", OUTPUTS)
failing_on_commas = answering(lambda cell: Answer.failed("a comma") if "," in cell else Answer("old", -1.0, "stop"))
anew = answering(lambda _: Answer("new", -1.0, "stop"))


@each_output
@pytest.mark.parametrize("rank", [None, ["a", "b"]])
def test_a_job_stopped_at_any_byte_ends_with_the_same_file(source, name, rank):
    output, state = source.with_name(name), source.with_name(name.replace(".parquet", ".parquet.partial"))
    with pytest.raises(KeyboardInterrupt):
        run(source, output, stopping_after(len(ROWS)), rank=rank)
    records = state.read_bytes()
    run(source, output, None, rank=rank)
    whole = output.read_bytes()
    for size in range(0, len(records), 1 if name == "out.csv" else 7):
        output.unlink()
        state.write_bytes(records[:size] + b"\0" * (size % 3))
        run(source, output, rank=rank)
        assert output.read_bytes() == whole
    assert sorted(contents(source.parent)) == ["in.csv", name, f"{name}.job"]

    source.write_text(CLEAN + "5,more\n")
    run(source, output, anew, rank=rank)
    assert column(output, "answer") == [*TEXTS, "new"]

    source.write_text(CLEAN.replace("cheap", "dear"))
    before = contents(source.parent)
    with pytest.raises(LogitryError, match="not this job's output"):
        run(source, output, rank=rank)
    assert contents(source.parent) == before


@each_output
@pytest.mark.parametrize(
    ("change", "saying"),
    [
        ({"model": "other"}, 'the model was "m", and is now "other"'),
        ({"prompt": r"{text}\n"}, r'--prompt was "{text}", and is now "{text}\n"'),
        ({"max_tokens": 9}, "--max-tokens was 5, and is now 9"),
        ({"guided_choice": ["a"]}, '--guided-choice was left out, and is now ["a"]'),
        ({"quantization": "int8"}, "--quantization"),
    ],
)
def test_another_job_changes_nothing_and_says_what_differs(source, name, change, saying):
    run(source, output := source.with_name(name), max_tokens=5)
    source.write_text(CLEAN + "5,more\n")
    before = contents(source.parent)
    for start in (Start.RESUME, Start.RETRY_FAILED):  # no row has failed
        with pytest.raises(LogitryError) as caught:
            run(source, output, None, start, **{"max_tokens": 5} | change)
        assert saying in str(caught.value) and contents(source.parent) == before
    run(source, output, anew, max_tokens=5, threads=3, kv_cache_tokens=64, cache_salt="s")
    assert column(output, "answer") == [*TEXTS, "new"]


@pytest.mark.parametrize("name", ["model.safetensors", "adapter_model.safetensors"])
def test_a_model_that_was_trained_again_is_another_job(source, name):
    output, model = source.with_name("out.csv"), source.with_name("model")
    model.mkdir()
    (model / name).write_bytes(weights := bytes(2**20))
    run(source, output, model=str(model))
    (model / "README.md").write_text("Notes change no answer.")
    run(source, output, None, model=str(model))
    (model / name).write_bytes(weights[:300_000] + b"1" * 10_000 + weights[310_000:])
    with pytest.raises(LogitryError, match=r"the model was .* with the weights"):
        run(source, output, model=str(model))


@each_output
def test_other_labels_or_items_are_another_job(source, name):
    output, items = source.with_name(name), source.with_name("items.txt")
    run(source, output, rank=["a", "b"])
    run(source, output, None, rank=["b", "a"])
    for rank in (["a", "c"], None):
        with pytest.raises(LogitryError, match="--rank was"):
            run(source, output, rank=rank)
    items.write_text("tea\n")
    run(source, output, anew, Start.OVERWRITE, catalog={"shop": items})
    assert column(output, "answer") == ["new"] * 4 and open_table(output, []).columns[-1] == "error"
    items.write_text("soap\n")
    with pytest.raises(LogitryError, match="--catalog was"):
        run(source, output, catalog={"shop": items})
    output.unlink()  # and its record counts for nothing
    run(source, output)


@each_output
@pytest.mark.parametrize("done", [3, 4])
def test_a_retry_asks_only_the_failed_rows(source, name, done):
    output = source.with_name(name)
    source.write_text(CLEAN if done == 4 else CLEAN.removesuffix("4,\n"))
    run(source, output, failing_on_commas)
    source.write_text(CLEAN)
    run(source, output, anew, Start.RETRY_FAILED, max_tokens=9)
    assert column(output, "answer") == ["new", "new", "old", "old" if done == 4 else "new"]
    assert column(output, "error") == [""] * 4
    run(source, output, None, max_tokens=9)


@each_output
@pytest.mark.parametrize(("start", "answers"), [(Start.OVERWRITE, 0), (Start.RETRY_FAILED, 0), (Start.RETRY_FAILED, 1)])
def test_earlier_answers_outlast_a_model_that_does_not_load_and_a_stopped_retry(source, name, start, answers):
    run(source, source.with_name(name), failing_on_commas)
    before = contents(source.parent)
    with pytest.raises(KeyboardInterrupt):
        run(source, source.with_name(name), stopping_after(answers), start, model="mistyped")
    assert contents(source.parent) == before


@each_output
def test_a_job_fails_if_it_has_rows_and_none_succeeded(source, name):
    for answerer in (answering(lambda _: Answer.failed("no")), None):
        with pytest.raises(LogitryError, match=r"no row succeeded.* 4 with an error"):
            run(source, source.with_name(name), answerer)
    source.write_text("id,text\n")
    run(source, source.with_name(name), None, Start.OVERWRITE)
    assert not list(open_table(source.with_name(name), []).rows())


def test_a_damaged_record_is_named(source):
    run(source, source.with_name("out.csv"))
    source.with_name("out.csv.job").write_text("[")
    with pytest.raises(LogitryError, match=r"out\.csv\.job is not the record"):
        run(source, source.with_name("out.csv"))


@pytest.mark.parametrize("name", ["answers.csv", "answers.jsonl", "answers.parquet.partial"])
def test_stored_partial_output_resumes(tmp_path, name):
    shutil.copy(STORED / name, tmp_path)
    output = tmp_path / name.removesuffix(".partial")
    run(STORED / "reviews.csv", output, echo)
    assert column(output, "answer") == ["good", "bad", "{id} café"]


@pytest.mark.parametrize("kind", ["csv", "tsv", "jsonl", "parquet"])
def test_format_1_resumes_in_its_own_layout(tmp_path, kind):
    """SmolLM2 ranked these, and a limit on the file's size stopped the half-done ones in their fourth row."""
    shutil.copytree(STORED / "format_1", tmp_path, dirs_exist_ok=True)
    source, half, finished = tmp_path / "survey.csv", tmp_path / f"half.{kind}", tmp_path / f"finished.{kind}"
    table, before = open_table(finished, []), finished.read_bytes()
    names, rows = table.columns, [row.cells for row in table.rows()]
    run(source, finished, None, rank=["positive", "negative"])
    assert finished.read_bytes() == before or kind == "parquet"  # which names the version of its writer
    assert [row.cells for row in open_table(finished, []).rows()] == rows

    run(source, half, anew, rank=["positive", "negative"])
    resumed = open_table(half, [])
    assert resumed.columns == names and [row.cells for row in resumed.rows()][:3] == rows[:3]
    assert column(half, "answer")[3:] == ["new", "new"]
    run(source, half, None, rank=["positive", "negative"])
    with pytest.raises(LogitryError, match="--rank was"):
        run(source, half, rank=["good", "bad"])


@pytest.mark.parametrize("kind", ["csv", "tsv", "jsonl", "parquet"])
def test_format_2_resumes_under_its_record_alone(tmp_path, kind):
    """The survey has semicolons, a byte-order mark and an unnamed column. Two of its rows are done."""
    shutil.copytree(STORED / "format_2", tmp_path, dirs_exist_ok=True)
    source, half = tmp_path / "survey.csv", tmp_path / f"half.{kind}"
    with pytest.raises(LogitryError, match="--rank was"):
        run(source, half, rank=["good", "bad"])
    run(source, half, anew, rank=["positive", "negative"])
    assert column(half, "answer") == ["positive", "negative", "new"]
    assert float(column(half, "probability")[0]) == 0.75


def test_format_1_resumes_though_it_did_not_see_nanoseconds(tmp_path):
    shutil.copytree(STORED / "format_1", tmp_path, dirs_exist_ok=True)
    source, output = tmp_path / "timed.parquet", tmp_path / "timed_half.parquet"
    for answerer in (anew, None):
        run(source, output, answerer, rank=["positive", "negative"])
        assert column(output, "answer") == ["positive", "new", "new"]
        assert pq.read_table(output)["at"] == pq.read_table(source)["at"]
