"""The newest families' chat templates, as llama.cpp has copies of them."""

import pytest

from benchmarks.peers.models import llama_cpp_source
from tests.server import test_conventions as conventions
from tests.server.test_conventions import ASK, CALLS, load, prompt  # noqa: F401

# Each writes its calls where this other template does.
THINKING = {
    "LFM3": "qwen3_6",
    "NVIDIA-Nemotron-Nano-v2": "nemotron2",
    "NVIDIA-Nemotron-3-Nano-30B-A3B-BF16": "nemotron_3_nano",
    "GLM-4.7-Flash": "glm4_7",
    "deepseek-ai-DeepSeek-V3.1": "deepseekv3_v5",
}
TEMPLATES = THINKING | {"ibm-granite-granite-4.0": "qwen3", "ibm-granite-granite-4.1": "qwen3"}


@pytest.fixture(autouse=True)
def known_by_name(name, monkeypatch):
    monkeypatch.setitem(conventions.OURS, name, (llama_cpp_source() / f"models/templates/{name}.jinja").read_text())
    monkeypatch.setitem(CALLS, name, CALLS[TEMPLATES[name]])


@pytest.mark.parametrize("name", TEMPLATES)
def test_the_calls_are_read_and_allowed(load, name):  # noqa: F811
    conventions.test_what_the_template_writes_is_read_back(load, name)
    conventions.test_the_grammar_allows_what_the_template_writes_if_it_fits_the_schema(load, name)
    conventions.test_a_history_with_two_calls_shows_both_with_their_results(load, name)


@pytest.mark.parametrize("name", THINKING)
def test_the_effort_switches_the_thinking(load, name):  # noqa: F811
    assert prompt(load(name), [ASK], reasoning_effort="high").rstrip().endswith("<think>")
    assert prompt(load(name), [ASK], reasoning_effort="none").rstrip().endswith("</think>")
