"""The benchmarks that the project names exist, and each can be imported."""

import importlib
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
COMMANDS = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts)
    for path in (ROOT / "benchmarks").rglob("*.py")
    if "def main()" in path.read_text()
}


def test_every_command_in_the_docs_exists():
    pages = [ROOT / "Makefile", *ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
    named = {name for page in pages for name in re.findall(r"\bbenchmarks(?:\.[a-z_]+)+", page.read_text())}
    assert named and not named - {name.removesuffix(".__main__") for name in COMMANDS}


def test_the_docs_list_every_benchmark():
    listed = set(re.findall(r"`(\w+)`", (ROOT / "benchmarks/README.md").read_text()))
    assert not {part for name in COMMANDS for part in name.split(".")[1:]} - listed - {"__main__"}


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(COMMANDS))
def test_a_benchmark_finds_what_it_imports(name):
    assert callable(importlib.import_module(name).main)
