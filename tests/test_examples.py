"""The examples run on the real model, and show what they claim to."""

import re
import runpy
from pathlib import Path
from xml.etree import ElementTree

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def printed(smollm, capsys):
    def printed(name):
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    return printed


def test_tour(printed):
    answers = re.findall("Answer: +(.*)", printed("tour.py"))
    assert len(answers) == 8
    assert all(answer.startswith("You should visit ") and "visit Paris" not in answer for answer in answers[-3:])


def test_classify(printed):
    assert re.findall(r"\.\n.*%  (.*)", printed("classify.py")) == ["sport", "cooking", "politics", "space travel"]


def test_extract(printed):
    assert "Person(name='Maria', age=34, city='Lisbon')" in printed("extract.py")


def test_retrieve(printed):
    assert re.findall(r": (\w+)", printed("retrieve.py")) == ["re", "random", "argparse"]


def test_search_tree(printed):
    shapes = [shape.tag.rpartition("}")[2] for shape in ElementTree.fromstring(printed("search_tree.py"))]
    assert shapes.count("path") == 4 * 5
