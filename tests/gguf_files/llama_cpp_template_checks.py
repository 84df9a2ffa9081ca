"""The chat templates of which only llama.cpp has a copy."""

from benchmarks.peers.models import llama_cpp_source
from tests.server import test_conventions as conventions
from tests.server.test_conventions import load  # noqa: F401


def test_the_calls_of_lfm3_are_read_and_allowed(load, monkeypatch):  # noqa: F811
    monkeypatch.setitem(conventions.OURS, "lfm3", (llama_cpp_source() / "models/templates/LFM3.jinja").read_text())
    monkeypatch.setitem(conventions.CALLS, "lfm3", r"<tool_call>.*</tool_call>")
    conventions.test_what_the_template_writes_is_read_back(load, "lfm3")
    conventions.test_the_grammar_allows_what_the_template_writes_if_it_fits_the_schema(load, "lfm3")
    conventions.test_a_history_with_two_calls_shows_both_with_their_results(load, "lfm3")
