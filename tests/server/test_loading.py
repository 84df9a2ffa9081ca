"""Catalogue files."""

import numpy as np
import pytest

from logitry import InvalidRequest
from logitry.service.catalog_files import read_catalog
from logitry.service.loading import load_runtime
from logitry.service.options import ModelOptions

FILES = [
    ("a.txt", ["Oslo", " New York", "a\u2028b", '"quoted"'], ["Oslo", " New York", "a\u2028b", '"quoted"']),
    ("a.jsonl", ["[1, 2]", "[3, 4]"], [[1, 2], [3, 4]]),
    ("a.JSONL", ["[1, 2]", "[3]", '"a\\nb"', "[5, 6]"], [[1, 2], [3], "a\nb", [5, 6]]),
]


@pytest.mark.parametrize(("name", "lines", "expected"), FILES)
@pytest.mark.parametrize(
    ("start", "gap", "end"), [("", "\n", "\n"), ("\ufeff", "\r\n", ""), ("\n", "\n\n \t\n", "\n\n"), ("", " \r", "\r")]
)
def test_a_file_gives_the_same_items_however_it_was_saved(tmp_path, name, lines, expected, start, gap, end):
    (tmp_path / name).write_bytes((start + gap.join(lines) + end).encode())
    items = read_catalog("a", tmp_path / name, ()).items
    assert (items.tolist() if isinstance(items, np.ndarray) else items) == expected


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", b"Oslo\n\nK\xf6ln\n", "line 3: it is not UTF-8"),
        ("a.txt", "Oslo".encode("utf-16"), "line 1: it is not UTF-8"),
        ("a.txt", b"\n \n", "has no items"),
        ("a.jsonl", b'"Oslo"\nLima\n', "line 2: it is neither"),
        ("a.jsonl", b'"Oslo"\n{"name": "Lima"}\n', "line 2: it is neither"),
        ("a.jsonl", b"[1, 2]\n\n[3, 500]\n", "line 3: .*500.*vocabulary"),
        ("a.jsonl", b"[1, 2]\n\n\n[3, true]\n", "line 4: .*integer"),
    ],
)
def test_a_bad_line_is_reported_with_its_number(micro_model, tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InvalidRequest, match=f"{name}.*{message}"):
        load_runtime(micro_model, ModelOptions.checked({"catalog": {"items": tmp_path / name}}))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "Stock list\n\nSKU;Title;Aisle;New\n7;Lamp;home|light;\n8;Lamp ;Home, Garden;yes\n"),
        (
            "a.jsonl",
            '{"sku": "7", "title": "Lamp", "aisle": ["home|light", "home", "light"]}\n'
            '{"sku": "8", "title": "Lamp", "aisle": "Home, Garden", "new": "yes"}\n',
        ),
    ],
)
def test_a_table_gives_texts_ids_and_tags(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    given = {"catalog": f"shop={tmp_path / name}", "catalog_columns": "shop=text:title,id:sku,tags:aisle,tags:new"}
    found = read_catalog("shop", tmp_path / name, ModelOptions.checked(given).catalog_roles()["shop"])
    assert (found.items, found.ids) == (["Lamp", "Lamp"], ["7", "8"])
    assert found.tags == [("home|light", "home", "light"), ("Home, Garden", "Home", "Garden", "yes")]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (None, "has the columns 'sku', 'title', 'note': say which"),
        ("shop=text:name", "no column named 'name'"),
        ("shop=text:note", "line 3: its 'note' is empty"),
        ("shop=text:title,id:sku", "line 3: the item repeats the id '7'"),
        ("shop=id:sku", "one text column"),
        ("other=text:title", "'other', which no catalog has"),
    ],
)
def test_a_table_that_cannot_be_a_catalogue_says_why(micro_model, tmp_path, columns, message):
    (tmp_path / "a.csv").write_text("sku,title,note\n7,Lamp,x\n7,Desk,\n")
    options = ModelOptions.checked({"catalog": {"shop": tmp_path / "a.csv"}, "catalog_columns": columns})
    with pytest.raises(InvalidRequest, match=message):
        load_runtime(micro_model, options)
