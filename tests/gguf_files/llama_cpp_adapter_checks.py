"""Adapters over files that llama.cpp made, against PEFT: as PEFT saved them, and as llama.cpp converts them."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from benchmarks.peers.models import llama_cpp_source
from tests.adapters.making import every_matrix, logprobs, oracle_logprobs, save_adapter
from tests.checkpoints import load_oracle, save_tiny_model
from tests.engines import load
from tests.gguf_files.llama_cpp_checks import CASES

CONVERTIBLE = ("llama, biases, untied head", "gemma3", "phi3, partial rotation", "lfm2, biases")
NAMES = (*CONVERTIBLE, "mixtral", "gpt_oss", "qwen3_5", "qwen3_next", "gpt2, odd sizes", "nemotron_h", "glm4_moe_lite")


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    found = {}
    for name in NAMES:
        (family, config), folder = CASES[name], tmp_path_factory.mktemp("converted")
        oracle = load_oracle(save_tiny_model(folder, family, **{"vocab_size": 500, **config}))
        settings = every_matrix(oracle)
        if name in CONVERTIBLE[1:]:  # llama.cpp takes no adapter of a head that is the table of embeddings
            settings["target_modules"].remove("lm_head")
        adapted = save_adapter(oracle, folder / "adapter", r=3, **settings)
        adapted.save_pretrained(folder / "adapter", save_embedding_layers=False)
        found[name] = folder, oracle_logprobs(adapted)
    models, adapters = [folder for folder, _ in found.values()], [found[name][0] / "adapter" for name in CONVERTIBLE]
    for script, folders in {"convert.py": models, "convert_adapters.py": adapters}.items():
        command = [sys.executable, Path(__file__).with_name(script), llama_cpp_source(), *folders]
        subprocess.run(command, check=True, env=os.environ | {"HF_HUB_OFFLINE": "1"})
    return found


@pytest.mark.parametrize("name", NAMES)
def test_an_adapter_over_a_converted_model_equals_peft(converted, name):
    (folder, wanted), sources = converted[name], ["adapter", "adapter.gguf"][: 1 + (name in CONVERTIBLE)]
    with load(folder / "model.gguf", max_model_len=100) as llm:
        for source in sources:
            llm.add_adapter(source, folder / source)
        assert logprobs(llm, *sources) == pytest.approx(np.stack([wanted] * len(sources)), abs=3e-4)
