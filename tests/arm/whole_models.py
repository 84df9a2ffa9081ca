"""The whole engine on an emulated Arm processor. run.sh starts these."""

import json
import os
from pathlib import Path

import pytest

from logitry import LLM, SamplingParams
from logitry.backends.native.compiler.target import host_target
from tests.engines import token_scores

CASES = Path(os.environ["ARM_CASES"])
EXPECTED = json.loads((CASES / "expected.json").read_text())
PROMPT = EXPECTED["prompt"]


def total(model, **options):
    with LLM(CASES / model, kv_cache_tokens=256, **options) as llm:
        return sum(token_scores(llm, PROMPT))


def test_the_features_are_detected():
    is_newer = os.environ["QEMU_CPU"].startswith("max")
    assert [host_target().has(name) for name in ("dotprod", "i8mm", "bf16")] == [True, is_newer, is_newer]


def test_beams_equal_transformers():
    with LLM(CASES / "llama", dtype="float32", kv_cache_tokens=256) as llm:
        [result] = llm.generate(PROMPT, SamplingParams(max_tokens=6, beam_width=3, n=3))
    assert [output.token_ids for output in result.outputs] == EXPECTED["beams"]


@pytest.mark.parametrize(
    ("model", "options"),
    [("llama", {"dtype": "bfloat16"}), ("llama", {"quantization": "int8"}), ("llama.gguf", {})],
)
def test_narrow_weights_are_close_and_keep_their_bits(model, options):
    found = total(model, threads=1, **options)
    assert found == total(model, threads=2, max_num_batched_tokens=5, **options)
    assert found == pytest.approx(EXPECTED["total"], rel=0.005)
