"""Where adapters come from, what is refused, and an adapter's folder as a model."""

import dataclasses
import json
import shutil
from pathlib import Path

import gguf
import numpy as np
import peft
import pytest
import torch
from safetensors.numpy import load_file, save_file

from logitry import LogitryError
from logitry.models.adapters import peft_config
from tests.adapters.making import EVERYWHERE, PROMPT, logprobs, oracle_logprobs, save_adapter
from tests.adapters.random_files import write_adapter
from tests.checkpoints import load_oracle, save_tiny_model
from tests.engines import load
from tests.gguf_files.writing import write_gguf
from tests.refusals import refused

QUERY = "base_model.model.model.layers.0.self_attn.q_proj"
UNSUPPORTED = {
    "alora_invocation_tokens": [5],
    "use_qalora": True,
    "layer_replication": [[0, 2], [1, 2]],
    **{
        key: {"some": 1}
        for key in ("megatron_config", "monteclora_config", "use_bdlora", "arrow_config", "kasa_config")
    },
}
REFUSED = {"peft_type": "IA3", "init_lora_weights": "pissa", "task_type": "TOKEN_CLS", "rank_pattern": {"(": 2}}


def test_each_of_pefts_keys_has_been_considered():
    known = peft_config._READ | peft_config._SEEN_IN_THE_WEIGHTS | peft_config._FOR_TRAINING
    assert {field.name for field in dataclasses.fields(peft.LoraConfig)} - known == UNSUPPORTED.keys()


def test_a_key_is_refused_by_name(llm, micro_model, tmp_path):
    for key, value in (UNSUPPORTED | REFUSED | {"from_the_future": 1, "lora_alpha": "8"}).items():
        with refused("source", key):
            llm.add_adapter("first", write_adapter(micro_model, tmp_path, **{key: value}))
    llm.add_adapter("fine", write_adapter(micro_model, tmp_path, from_the_future=None))
    assert (logprobs(llm, "fine") == logprobs(llm, "first")).all()  # which no refusal has replaced


@pytest.mark.parametrize(
    ("changes", "saying"),
    [
        ({f"{QUERY}.lora_B.weight": np.zeros((48, 4), np.float32)}, "(48, 4), where (32, 4) is needed"),
        ({f"{QUERY}.lora_B.weight": None}, "lack model.layers.0.self_attn.q_proj.lora_B"),
        ({f"{QUERY}.lora_A.weight": np.full((4, 32), np.nan, np.float32)}, "NaN"),
        ({f"{QUERY}.lora_E": np.zeros(4, np.float32)}, "lora_E"),
        ({QUERY.replace(".0.", ".9.") + ".lora_A.weight": np.zeros((4, 32), np.float32)}, "is not a matrix"),
        ({"base_model.model.model.norm.weight": np.ones(32, np.float32)}, "replaces model.norm.weight"),
    ],
)
def test_weights_that_do_not_fit_are_refused(llm, micro_model, tmp_path, changes, saying):
    path = Path(write_adapter(micro_model, tmp_path), "adapter_model.safetensors")
    save_file({name: it for name, it in (load_file(path) | changes).items() if it is not None}, path)
    with refused("source", saying):
        llm.add_adapter("bad", tmp_path)


def test_what_is_no_adapter_is_refused(llm, micro_model, tmp_path):
    empty = write_adapter(micro_model, tmp_path / "empty", matching="nothing")
    sources = {empty: "matches no matrix", micro_model: "no adapter_config.json", tmp_path / "none": "no such folder"}
    for source, saying in (sources | {write_gguf(micro_model, tmp_path / "m.gguf"): "not a LoRA adapter"}).items():
        with refused("source", saying):
            llm.add_adapter("bad", source)
    with pytest.raises(LogitryError, match="base_model_name_or_path"):
        load(write_adapter(micro_model, tmp_path / "orphan", base_model_name_or_path=str(tmp_path / "moved")))


def test_from_the_hub_and_from_a_pickle(llm, micro_model, folders, hub, tmp_path):
    shutil.copytree(micro_model, hub.root / "base")
    write_adapter(micro_model, hub.root / "adapter", base_model_name_or_path="tests/base")
    llm.add_adapter("fetched", "tests/adapter")
    shutil.copytree(folders[0], tmp_path / "old", ignore=shutil.ignore_patterns("*.safetensors"))
    tensors = load_file(Path(folders[0], "adapter_model.safetensors"))
    torch.save({name: torch.tensor(values) for name, values in tensors.items()}, tmp_path / "old/adapter_model.bin")
    llm.add_adapter("pickled", tmp_path / "old")
    wanted = logprobs(llm, "first")
    assert (logprobs(llm, "fetched", "pickled") == wanted).all()
    with load("tests/adapter") as whole:
        assert (logprobs(whole, None) == wanted).all()


@pytest.mark.parametrize(
    ("place", "tokens", "settings"),
    [
        ("base", 500, {}),
        ("alone", 500, {"modules_to_save": ["embed_tokens", "norm"]}),
        ("alone", 510, {"modules_to_save": ["embed_tokens", "lm_head"]}),
        ("alone", 510, {"trainable_token_indices": [505, PROMPT[3]]}),
    ],
)
def test_a_folder_is_a_model(micro_model, tmp_path, place, tokens, settings):
    oracle, prompt = load_oracle(shutil.copytree(micro_model, tmp_path / "base")), [tokens - 5, *PROMPT]
    oracle.resize_token_embeddings(tokens, mean_resizing=False)
    wanted = oracle_logprobs(save_adapter(oracle, tmp_path / place, **EVERYWHERE, **settings), prompt)
    with load(tmp_path / place) as llm:
        assert logprobs(llm, None, prompt=prompt)[0] == pytest.approx(wanted, abs=2e-4)
        if settings:
            with refused("source", "load its base model"):
                llm.add_adapter("another", tmp_path / place)


def write_gguf_adapter(folder, path, head_width, architecture="llama"):
    """As llama.cpp's converter lays it out: with the rotated pairs of queries and keys side by side."""
    writer, names = gguf.GGUFWriter(path, architecture), gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, 2)
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    writer.add_float32("adapter.lora.alpha", json.loads(Path(folder, "adapter_config.json").read_text())["lora_alpha"])
    for key, values in load_file(Path(folder, "adapter_model.safetensors")).items():
        module, _, side = key.removeprefix("base_model.model.").removesuffix(".weight").rpartition(".lora_")
        if side == "B" and module.endswith(("q_proj", "k_proj")):
            values = values.reshape(-1, 2, head_width // 2, values.shape[1]).swapaxes(1, 2).reshape(values.shape)
        if module:
            values = values.T.copy() if side == "embedding_A" else values
            writer.add_tensor(f"{names.get_name(module)}.weight.lora_{side[-1].lower()}", values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


@pytest.mark.parametrize(("stored_type", "backend"), [("F32", "torch"), ("Q8_0", "native")])
def test_over_a_gguf_file(tmp_path, stored_type, backend):
    base = save_tiny_model(tmp_path / "base", vocab_size=500, hidden_size=64, head_dim=16, tie_word_embeddings=False)
    modules = ["embed_tokens", "lm_head", *(f"{it}_proj" for it in ("q", "k", "v", "o", "gate", "up", "down"))]
    adapted = save_adapter(load_oracle(base), tmp_path / "peft", r=5, target_modules=modules)
    dora = save_adapter(load_oracle(base), tmp_path / "dora", use_dora=True, **EVERYWHERE)
    wanted = np.stack([oracle_logprobs(each) for each in (adapted, adapted, dora, load_oracle(base))])
    with load(write_gguf(base, tmp_path / "model.gguf", stored_type=stored_type), backend=backend) as llm:
        llm.add_adapter("gguf", write_gguf_adapter(tmp_path / "peft", tmp_path / "adapter.gguf", 16))
        llm.add_adapter("peft", tmp_path / "peft")
        llm.add_adapter("dora", tmp_path / "dora")
        *errors, files_own = np.abs(logprobs(llm, "gguf", "peft", "dora", None) - wanted).mean(axis=1)
        assert max(errors) < 1.5 * files_own + 2e-5 < np.abs(wanted[:3] - wanted[3]).mean(axis=1).min() / 3
        with refused("source", "architecture 'qwen2'"):
            llm.add_adapter("other", write_gguf_adapter(tmp_path / "peft", tmp_path / "other.gguf", 16, "qwen2"))
