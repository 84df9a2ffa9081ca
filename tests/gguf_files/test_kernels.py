"""Packed blocks in whole models, against the torch backend in float32."""

import gguf
import numpy as np
import pytest

from logitry import LLM, SamplingParams
from tests.checkpoints import save_tiny_model
from tests.engines import token_scores
from tests.gguf_files.writing import write_gguf

TOKENS = np.random.default_rng(0).integers(3, 500, 70).tolist()
WIDE = {"hidden_size": 256, "intermediate_size": 256, "head_dim": 64}
CASES = {
    "heads and widths that are not whole panels": (
        ["Q4_0"],
        {"hidden_size": 96, "intermediate_size": 160, "head_dim": 24},
    ),
    "a type of its own for each matrix": (
        ["Q8_0", "F16", "Q4_1", "BF16", "Q4_0"],
        WIDE | {"tie_word_embeddings": False},
    ),
    "a tied head in F16": (["F16"], {}),
    "a type with no tile": (["TQ2_0"], WIDE),
}


def scores(path, **options):
    with LLM(path, device="cpu", kv_cache_tokens=256, **options) as llm:
        return token_scores(llm, TOKENS)


@pytest.mark.parametrize("case", CASES)
def test_packed_weights_score_as_their_values_do(case, tmp_path):
    types, shape = CASES[case]
    folder = save_tiny_model(tmp_path / "checkpoint", vocab_size=500, **shape)
    path = write_gguf(folder, tmp_path / "model.gguf", stored_type=types)
    assert {tensor.tensor_type.name for tensor in gguf.GGUFReader(path).tensors} == {"F32", *types}
    found = scores(path, backend="native", threads=1)
    assert found == scores(path, backend="native", threads=2, max_num_batched_tokens=5)
    assert np.abs(np.subtract(found, scores(path, backend="torch", dtype="float32"))).mean() < 0.04


@pytest.mark.parametrize("stored_type", ["Q4_0", "Q8_0", "BF16"])
def test_each_number_of_rows_gives_the_same_bits(stored_type, tmp_path):
    """Which tiles run, and whether weights are unpacked first, changes with that number."""
    folder = save_tiny_model(tmp_path / "checkpoint", vocab_size=500, **WIDE)
    path = write_gguf(folder, tmp_path / "model.gguf", stored_type=stored_type)
    params = SamplingParams(max_tokens=1, temperature=0, logprobs=3)
    with LLM(path, device="cpu", kv_cache_tokens=256, threads=1) as llm:
        [alone] = llm.generate(TOKENS[:1], params)
        for rows in range(2, 41):
            assert all(each.outputs == alone.outputs for each in llm.generate([TOKENS[:1]] * rows, params)), rows
