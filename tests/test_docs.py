"""The docs' programs run, and their links lead somewhere."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.server.serving import serving

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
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


@pytest.fixture(scope="module")
def server(smollm):
    with serving(smollm) as started:
        yield started


@pytest.mark.slow
@pytest.mark.parametrize("code", blocks("python", "from logitry import"))
def test_a_program_prints_something(smollm, code, capsys):
    exec(code, {"__name__": "__main__"})
    assert capsys.readouterr().out.strip()


@pytest.mark.slow
@pytest.mark.parametrize("code", blocks("python", URL))
def test_a_client_prints_something(server, code):
    assert subprocess.check_output([sys.executable, "-c", code.replace(URL, server.url)]).strip()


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
