"""The docs' programs print what their comments say, and their links lead somewhere."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.server.serving import serving

ROOT = Path(__file__).parents[1]
PAGES = [
    ROOT / "README.md",
    ROOT / "CHANGELOG.md",
    ROOT / "benchmarks/README.md",
    *sorted((ROOT / "docs").glob("*.md")),
]
URL = "http://127.0.0.1:8000"


def blocks(language, mark):
    return [
        pytest.param(code, id=f"{page.stem}-{number}")
        for page in PAGES
        for number, code in enumerate(re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL))
        if re.search(mark, code)
    ]


def anchors(page):
    titles = re.findall(r"^#+ (.*)", re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


def check_output(code, output):
    """A comment after `print` is a line of the output, in which … stands for any text."""
    expected, lines = re.findall(r"print\(.*\)  # (.*)", code), [line.strip() for line in output.splitlines()]
    assert expected
    for comment in expected:
        pattern = ".*".join(map(re.escape, comment.split("…")))
        assert any(re.fullmatch(pattern, line) for line in lines), output


@pytest.fixture(scope="module")
def server(smollm):
    with serving(smollm) as started:
        yield started


@pytest.mark.slow
@pytest.mark.parametrize("code", blocks("python", "from logitry import"))
def test_a_program_prints_what_it_says(smollm, code, capsys):
    exec(code, {"__name__": "__main__"})
    check_output(code, capsys.readouterr().out)


@pytest.mark.slow
@pytest.mark.parametrize("code", blocks("python", URL))
def test_a_client_prints_what_it_says(server, code):
    check_output(code, subprocess.check_output([sys.executable, "-c", code.replace(URL, server.url)], text=True))


@pytest.mark.slow
@pytest.mark.parametrize("code", blocks("sh", f"^curl {URL}"))
def test_a_curl_command_is_answered(server, code):
    assert subprocess.check_output(["sh", "-ec", code.replace(URL, f"--fail --silent {server.url}")]).strip()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!http)([\w./#-]+)\)", page.read_text()):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), link
