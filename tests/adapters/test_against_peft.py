"""Each kind of adapter, on each kind of model, in a batch with rows that have another or none."""

import os

import numpy as np
import pytest

from logitry import SamplingParams
from logitry.models import open_checkpoint
from logitry.models.spec import Linear, find_all
from tests.adapters.making import EVERYWHERE, PROMPT, every_matrix, logprobs, oracle_logprobs, save_adapter
from tests.adapters.random_files import write_for_shapes
from tests.checkpoints import load_oracle, oracle_beams
from tests.engines import load
from tests.models.tiny import TINY, save_case
from tests.packed.checkpoints import TOKENS, copied

BACKENDS = ("native", "torch")
KINDS = {
    "plain": {"r": 4, "target_modules": ["q_proj", "v_proj"]},
    "rslora": {"r": 20, "lora_alpha": 3, "target_modules": "all-linear", "use_rslora": True},
    "patterns": {**EVERYWHERE, "rank_pattern": {"k_proj": 7, r"1\.mlp.up_proj": 1}, "alpha_pattern": {"down_proj": 30}},
    "one layer": {"target_modules": ["o_proj", "up_proj"], "layers_to_transform": [1], "lora_bias": True},
    "dora": {**EVERYWHERE, "use_dora": True},
    "biases": {**EVERYWHERE, "bias": "lora_only"},
    "low-rank ends": {"r": 3, "target_modules": ["embed_tokens", "lm_head"]},
    "dora ends": {"r": 3, "target_modules": ["embed_tokens", "lm_head"], "use_dora": True},
    "trained ends": {**EVERYWHERE, "modules_to_save": ["embed_tokens", "lm_head"]},
    "trained table": {"target_modules": ["q_proj"], "modules_to_save": ["embed_tokens", "k_proj"]},
    "tied table": {"target_modules": ["q_proj"], "modules_to_save": ["embed_tokens"], "ensure_weight_tying": True},
    "tied ranks": {"target_modules": ["embed_tokens"], "ensure_weight_tying": True},
    "trained tokens": {"target_modules": ["q_proj"], "trainable_token_indices": PROMPT[2:9:3]},
}
_QUICK_FAMILIES = ("qwen3_5", "mixtral")
_SLOW_FAMILIES = ("gpt2, odd sizes", "gpt_oss", "gemma4", "lfm2_moe", "nemotron_h", "glm4_moe_lite", "qwen4")
FAMILIES = TINY if os.environ.get("EVERY_FAMILY") else _QUICK_FAMILIES + _SLOW_FAMILIES  # `make test-adapters` sets it


def slow_unless(is_quick, *values):
    return pytest.param(*values, marks=() if is_quick else pytest.mark.slow)


@pytest.mark.parametrize("case", [slow_unless(True, "granite"), slow_unless(False, "llama, biases, untied head")])
def test_every_kind_in_one_batch(case, tmp_path):
    base = save_case(case, tmp_path / "base")
    oracles = {name: save_adapter(load_oracle(base), tmp_path / name, **settings) for name, settings in KINDS.items()}
    oracles[None] = load_oracle(base)
    wanted = {name: oracle_logprobs(oracle) for name, oracle in oracles.items()}
    beams = {name: oracle_beams(oracles[name], PROMPT, 3, max_new_tokens=4) for name in ("dora", None, "trained ends")}
    assert all(np.abs(wanted[name] - wanted[None]).max() > 0.01 for name in KINDS)
    for backend in BACKENDS:
        with load(base, backend=backend) as llm:
            for name in KINDS:
                llm.add_adapter(name, tmp_path / name)
            for name, got in zip(wanted, logprobs(llm, *wanted), strict=True):
                assert got == pytest.approx(wanted[name], abs=2e-4), (backend, name)
            params = [SamplingParams(adapter=name, beam_width=3, n=3, max_tokens=4) for name in beams]
            for result, searched in zip(llm.generate([PROMPT] * 3, params), beams.values(), strict=True):
                assert [output.token_ids for output in result.outputs] == [tokens for tokens, _ in searched]


@pytest.mark.parametrize("case", [slow_unless(case in _QUICK_FAMILIES, case) for case in FAMILIES])
def test_every_matrix_of_every_family(case, tmp_path):
    base = save_case(case, tmp_path / "base")
    oracle = load_oracle(base)
    plain = oracle_logprobs(oracle)
    adapted = save_adapter(oracle, tmp_path / "adapter", r=3, **every_matrix(oracle))
    wanted = oracle_logprobs(adapted)
    assert np.abs(wanted - plain).max() > 0.01
    for backend in BACKENDS:
        with load(base, backend=backend) as llm:
            llm.add_adapter("all", tmp_path / "adapter")
            assert logprobs(llm, "all", None) == pytest.approx(np.stack([wanted, plain]), abs=3e-4), backend


@pytest.mark.parametrize("case", [slow_unless(False, it) for it in ("gptq_reordered_experts", "awq_deltas")])
def test_over_packed_weights_as_over_the_floats_that_they_stand_for(case, tmp_path):
    base = copied(case, tmp_path)
    linears = find_all(Linear, open_checkpoint(base).model.decoder.blocks)
    shapes = {linear.weight.name: linear.weight.stored_shape for linear in linears}
    adapter, found = write_for_shapes(shapes, tmp_path / "adapter", rank=2), {}
    for backend in BACKENDS:  # of which torch, in float32, multiplies by exactly those
        with load(base, backend=backend) as llm:
            llm.add_adapter("a", adapter)
            found[backend] = logprobs(llm, "a", None, prompt=TOKENS)
    adapted, plain = np.abs(found["native"] - found["torch"]).mean(axis=1)
    assert adapted < 4 * plain < np.abs(found["torch"][0] - found["torch"][1]).mean() / 2
