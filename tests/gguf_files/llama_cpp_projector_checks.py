"""Projectors that llama.cpp's converter made, against the checkpoints that it made them from."""

import json
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from PIL import Image, ImageDraw
from safetensors.numpy import load_file, save_file

from benchmarks.peers.models import llama_cpp_source
from logitry import LLM, SamplingParams
from logitry.models.files.hub import model_folder
from logitry.models.gguf.projector_kinds import PROJECTORS
from tests.checkpoints import edit_config, save_tiny_model, transpose_experts
from tests.images import towers
from tests.images.tiny import IMAGE_TOKEN, TEMPLATE, add_processor, noise, save_seeing_model, user

SCORED = SamplingParams(
    temperature=0, max_tokens=5, ignore_eos=True, logprobs=5, allowed_token_ids=list(range(20, 500))
)
# GGUF has no key for the sizes of images, and the converter knows LFM2's patches by heart.
AS_RELEASED = {
    "gemma4": {"position_embedding_size": 256},
    "gemma4_unified": {"mm_posemb_size": 64},
    "lfm2_vl": {"patch_size": 16, "num_hidden_layers": 3, "vision_use_head": False},
}
FAMILIES = {family for kind in PROJECTORS.values() for family in kind.families.values()}
CASES = ["idefics3", "gemma3", *(name for name, (family, *_) in towers.TOWERS.items() if family in FAMILIES)]


def save_gemma3(folder):
    vision = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2}
    shape = {"num_hidden_layers": 6, "query_pre_attn_scalar": 8, "sliding_window": 7, "vocab_size": 500}
    with patch.dict("tests.checkpoints._VISION", gemma3=vision | {"image_size": 32, "patch_size": 4}):
        save_tiny_model(folder, "gemma3_text", wrapper="gemma3", **shape)
    edit_config(folder, mm_tokens_per_image=16, image_token_index=IMAGE_TOKEN)
    tokens, template = (
        ["<image_soft_token>", "<start_of_image>", "<end_of_image>"],
        TEMPLATE.replace("<image>", "<start_of_image>"),
    )
    sizes = {"size": {"height": 32, "width": 32}, "image_seq_length": 16}
    add_processor(folder, tokens, template, image_processor_type="Gemma3ImageProcessor", **sizes)


def save(name, folder):
    if name in towers.TOWERS:
        kind, case, changes, vision, processor = towers.TOWERS[name]
        changes = changes | ({"mlp_only_layers": []} if kind == "qwen3_vl_moe" else {})
        with patch.dict(towers.TOWERS, {name: (kind, case, changes, vision | AS_RELEASED.get(kind, {}), processor)}):
            towers.save_tower(name, folder)
    else:
        (save_gemma3 if name == "gemma3" else save_seeing_model)(folder)
    config = json.loads((folder / "config.json").read_bytes())
    if name in ("gemma3", "lfm2_vl"):  # as the released files spell these
        tensors = load_file(path := folder / "model.safetensors")
        save_file({key.replace("vision_tower.", "vision_tower.vision_model."): it for key, it in tensors.items()}, path)
    if name == "lfm2_vl":
        edit_config(folder, text_config=config["text_config"] | {"architectures": ["Lfm2ForCausalLM"]})
    if name == "qwen3_vl_moe":
        transpose_experts(folder)
    if name == "lfm3_vl":
        edit_config(folder, downsample_factor=2, projector_layer_norm_eps=1e-6)
        settings = json.loads((path := folder / "preprocessor_config.json").read_bytes())
        path.write_text(json.dumps(settings | {"size": {"shortest_edge": 64, "longest_edge": 2400}, "resample": 3}))
    if name == "idefics3":
        edit_config(folder, text_config=config["text_config"] | {"architectures": ["VLlama3ForCausalLM"]})
    if name == "gemma4_unified":
        edit_config(folder, audio_config={"audio_embed_dim": 8})
    settings = json.loads((path := folder / "preprocessor_config.json").read_bytes())
    path.write_text(json.dumps(settings | {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.3, 0.2, 0.4]}))


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    folders = {name: tmp_path_factory.mktemp("seeing") for name in CASES}
    for name, folder in folders.items():
        save(name, folder)
    script = Path(__file__).with_name("convert.py")
    subprocess.run([sys.executable, script, llama_cpp_source(), *folders.values()], check=True)
    return folders


@pytest.mark.parametrize("backend", ["torch", "native"])
@pytest.mark.parametrize("name", CASES)
def test_a_converted_model_sees_as_its_checkpoint_does(converted, name, backend):
    folder, options = converted[name], {"backend": backend, "device": "cpu", "dtype": "float32", "threads": 1}
    assert not (folder / "error.txt").exists(), (folder / "error.txt").read_text()
    chat = [user("Look:", noise(61, 37), "and tell.")]
    with LLM(folder / "model.gguf", kv_cache_tokens=512, **options) as llm:
        prompt, [found] = llm.render_chat(chat), llm.chat(chat, SCORED)[0].outputs
    with LLM(folder, kv_cache_tokens=512, **options) as llm:
        [expected] = llm.generate(prompt, SCORED)[0].outputs
        if name in ("idefics3", "gemma3"):  # whose files hold all of their processors' settings
            own = llm.render_chat(chat)
            assert own.tokens == prompt.tokens
            np.testing.assert_allclose(own.crops[0].crop.pixels(), prompt.crops[0].crop.pixels(), atol=1e-6)
    assert found.token_ids == expected.token_ids
    ours, theirs = ([it.logprob for step in output.logprobs for it in step.values()] for output in (found, expected))
    np.testing.assert_allclose(ours, theirs, atol=5e-3 if name in ("gemma3", "lfm3_vl") else 3e-4)  # a tensor is F16


def test_smolvlm_in_eight_bits_reads_a_sign(tmp_path):
    source = model_folder("HuggingFaceTB/SmolVLM-256M-Instruct", None, with_weights=True)
    command = [sys.executable, llama_cpp_source() / "convert_hf_to_gguf.py", source, "--outtype", "q8_0", "--outfile"]
    subprocess.run([*command, tmp_path / "SmolVLM-Q8_0.gguf"], check=True)
    subprocess.run([*command, tmp_path / "mmproj-SmolVLM-Q8_0.gguf", "--mmproj"], check=True)
    sign = Image.new("RGB", (400, 200), "white")
    ImageDraw.Draw(sign).text((40, 60), "GATE 47", "black", font_size=70)
    image = {"type": "image", "image": sign, "detail": "low"}
    with LLM(tmp_path, device="cpu", kv_cache_tokens=2048) as llm:
        [result] = llm.chat([user(image, "What does the sign say?")], SamplingParams(temperature=0, max_tokens=30))
    [output] = result.outputs
    print(output.text)
    assert "gate 47" in output.text.lower() and output.finish_reason == "stop"
