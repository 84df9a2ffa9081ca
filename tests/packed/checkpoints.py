"""The checkpoints that `write_checkpoints.py` stored."""

import json
import shutil
from pathlib import Path
from unittest.mock import patch

import numpy as np
from torch.nn.functional import linear, pad

from logitry import LLM
from logitry.backends.native.compiler.target import host_target
from tests.checkpoints import _save_tokenizer
from tests.engines import token_scores

STORED = Path(__file__).with_name("stored")
VOCABULARY = 64
TOKENS = [3 + 7 * place**2 % 61 for place in range(40)]


def copied(case, folder):
    """With a tokenizer."""
    folder = shutil.copytree(STORED / case, folder / case)
    _save_tokenizer(folder, VOCABULARY)
    return folder


def expected_scores(case):
    return np.array(json.loads((STORED / case / "logprobs.json").read_text()))


def scores(folder, **options):
    with LLM(folder, **{"device": "cpu", "kv_cache_tokens": 256, "threads": 1} | options) as llm:
        return np.array(token_scores(llm, TOKENS))


def scores_with_native_inputs(folder, is_fp8):
    """The torch backend's in float32, with each packed matrix's inputs rounded as the native backend's are."""

    def rounded(x, weights):
        if is_fp8:
            return linear(x.bfloat16().float() if host_target().multiplies_bfloat16 else x, weights)
        blocks = pad(x, (0, -x.shape[1] % 64)).unflatten(1, (-1, 64))
        scales = blocks.abs().amax(2, keepdim=True).clamp(1e-18) / 127
        return linear(((blocks / scales).round() * scales).flatten(1)[:, : x.shape[1]], weights)

    with patch("logitry.backends.torch.model.portable.packed.linear", rounded):
        return scores(folder, backend="torch", dtype="float32")
