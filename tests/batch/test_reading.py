"""Tables as people save them."""

import csv
import io
import json
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from logitry.contract.errors import LogitryError
from logitry.service.catalog_files import read_catalog
from logitry.tables import open_table
from tests.batch.table_jobs import CLEAN, ROWS, column, read, run


@pytest.fixture(scope="module")
def cells(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")

    def of(name, content, wanted=("text",)):
        (folder / name).write_bytes(content.encode())
        table = open_table(folder / name, wanted)
        assert all(table.column(each) >= 0 for each in wanted)
        return [row.cells for row in table.rows()]

    return of


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "\ufeff" + CLEAN),
        ("a.CSV", 'id;text\r1;Good, cheap\r2;"Two\nlines, ""quoted"""\r3;{id} café\r4;'),
        ("a.csv", "Reviews, by id\nText\n\n" + CLEAN.replace("\n3", "\n\n,\n3")),
        ("a.csv", "Text,\n" + CLEAN.replace("id,text", " id , TEXT ,")),
        ("a.csv", "sep=,\n# Exported today\n" + CLEAN),
        ("a.csv", CLEAN.replace("id,", "id, ").replace("1,", "1, ").replace("2,", "2, ").replace("3,", "3, ")),
        ("a.tsv", 'id\ttext\n1\tGood, cheap\n2\t"Two\nlines, ""quoted"""\n3\t{id} café\n4\n'),
        ("a.jsonl", "\ufeff" + "\r\r".join(json.dumps({"id": id_, "Text": text}) for id_, text in ROWS)),
    ],
)
def test_a_table_gives_the_same_rows_however_it_was_saved(cells, name, content):
    assert cells(name, content) == ROWS


@pytest.mark.parametrize("title", ["", "Messages, by day\n\n", "# Exported today\n# Source: inbox\n"])
@pytest.mark.parametrize(
    "texts",
    [
        ["Hello", "Call, text, or email us", "Thanks"],
        ["Sent by SMS | text", "Sent by fax | image", "Sent | text"],
        ["Tea", "Salt; fine", "Pepper; black"],
        ["Hello", "image,text", "text", "Thanks"],
    ],
)
def test_in_a_table_of_one_column_a_delimiter_is_text(cells, title, texts):
    content, rows = "\n".join(["text", *texts, '"a\nb"']), [[text] for text in [*texts, "a\nb"]]
    assert (
        cells("a.csv", title + content)
        == cells("a.csv", content, ())
        == cells("a.csv", "sep=,\n" + content, ())
        == rows
    )


@pytest.mark.parametrize(
    ("content", "saying"),
    [
        ("id,body,type\n1,hi,image\n2,yo,text\n3,hey,video\n", "its columns are 'id', 'body', 'type'"),
        ("id,body,type\n\n1,hi,text\n\n2,yo,text\n", "its columns are 'id', 'body', 'type'"),
        ("id,body\n1,Call, text, or email us\n2,Thanks\n", "its columns are 'id', 'body'"),
        ("body\nHello\nCall, text, or email us\nThanks\n", "its columns are 'body'"),
        ("body\nHello\ntext\nThanks\n", "its columns are 'body'"),
        ("Messages\n\nid,body\n1,hi\n", "its columns are 'id', 'body'"),
        ("text\nimage,text\nsound,film\n", "line 1 could be a title, or the header"),
    ],
)
def test_a_row_is_not_taken_for_the_header(cells, content, saying):
    with pytest.raises(LogitryError, match=saying):
        cells("a.csv", content)


@pytest.mark.parametrize(
    "texts",
    [['"I loved it', "ok", 'screen is 15"', "fine"], ['"Great" product', '"Fine"'], ['"Never closed', "ok"], ['a "b"']],
)
def test_in_plain_tsv_a_quote_is_text(cells, texts):
    for rows in (
        [["id", "text"], *(["1", each] for each in texts)],
        [["text", "id"], *([each, "1"] for each in texts)],
    ):
        assert cells("a.tsv", "\n".join(map("\t".join, rows))) == rows[1:]


@given(
    st.lists(st.lists(st.text('a ,;|"\n', min_size=1).filter(str.strip), min_size=3, max_size=3), max_size=6),
    st.sampled_from([("a.csv", ","), ("a.csv", ";"), ("a.tsv", "\t")]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.integers(1, 3),
)
def test_what_a_spreadsheet_writes_is_read_back(cells, rows, form, quoting, width):
    (name, delimiter), rows = form, [row[:width] for row in rows]
    csv.writer(file := io.StringIO(), delimiter=delimiter, quoting=quoting).writerows(
        [["text", "b", "c"][:width], *rows]
    )
    assert cells(name, file.getvalue()) == rows


@pytest.mark.parametrize(
    ("name", "content", "saying"),
    [
        ("a.csv", b"id,body\n1,a\n", "no column named 'text': its columns are 'id', 'body'"),
        ("a.csv", b"Text,TEXT\n1,a\n", "several columns"),
        ("a.csv", b'id,text\n1,a\n2,"b\n3,c\n', "line 3: a cell that begins with a quote"),
        ("a.csv", b"id,text\n1,K\xf6ln\n", "line 2: it is not UTF-8.*--encoding"),
        ("a.tsv", b"id\ttext\n" + b"1\ta\n" * 200 + b"1\tK\xf6ln\n", "line 202: it is not UTF-8"),
        ("a.parquet", b"id,text\n", "as Parquet"),
        ("a.xlsx", b"", "must end with"),
    ],
)
def test_a_bad_file_gets_a_message_and_no_output(tmp_path, name, content, saying):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(LogitryError, match=saying):
        run(tmp_path / name, tmp_path / "out.csv")
    assert not (tmp_path / "out.csv").exists()


@pytest.mark.parametrize(("saved", "named"), [("utf-8-sig", "utf-8"), ("cp1252", "cp1252"), ("utf-16", "utf-16")])
def test_a_file_goes_back_as_its_spreadsheet_opens_it(tmp_path, saved, named):
    (tmp_path / "in.csv").write_bytes("id;text;;\r\n1;Köln, 5 €;;\r\n2;b;note;\r\n".encode(saved))
    run(tmp_path / "in.csv", tmp_path / "out.csv", encoding=named)
    assert (tmp_path / "out.csv").read_bytes().decode().split("\r\n") == [
        "\ufeffid;text;;answer;score;finish_reason;error",
        "1;Köln, 5 €;;Köln, 5 €;-1.5;stop;",
        "2;b;note;b;-1.5;stop;",
        "",
    ]
    for name, content in [("a.txt", "Köln\n"), ("a.csv", "city\nKöln\n"), ("a.jsonl", '{"city": "Köln"}\n')]:
        (tmp_path / name).write_bytes(content.encode(saved))
        assert read_catalog("a", tmp_path / name, (), named).items == ["Köln"]


def test_times_that_python_cannot_hold_pass_through_with_no_pandas(tmp_path):
    moments = pa.array([1_700_000_000_123_456_789, 1_700_000_000_000_000_000], pa.timestamp("ns"))
    days = pa.array([3_000_000, 1], pa.date32())
    columns = {
        "text": ["a", "b"],
        "moment": moments,
        "day": days,
        "span": pa.array([1, None], pa.duration("ns")),
        "clock": pa.array([1, 1000], pa.time64("ns")),
        "moments": pa.ListArray.from_arrays([0, 1, 2], moments),
        "record": pa.StructArray.from_arrays([days, pa.array([1, 2])], ["day", "count"]),
        "named": pa.MapArray.from_arrays([0, 1, 2], ["x", "y"], moments),
    }
    pq.write_table(pa.table(columns), source := tmp_path / "in.parquet")
    script = """if True:
        import pathlib, sys
        sys.path.insert(0, sys.argv[2])
        from tests.batch.table_jobs import run
        for name in ("out.parquet", "out.parquet", "bare.csv"):
            run(source := pathlib.Path(sys.argv[1]), source.with_name(name))"""
    (tmp_path / "pandas.py").write_text("raise ImportError")
    subprocess.run([sys.executable, "-c", script, source, tmp_path], check=True)
    run(source, tmp_path / "out.csv")
    assert pq.read_table(tmp_path / "out.parquet").select(list(columns)) == pq.read_table(source)
    assert read(tmp_path / "bare.csv") == read(tmp_path / "out.csv")
    assert column(tmp_path / "out.csv", "moment") == ["2023-11-14 22:13:20.123456789", "2023-11-14T22:13:20"]
    assert column(tmp_path / "out.csv", "day") == ["10183-09-21", "1970-01-02"]
