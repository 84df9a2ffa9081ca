"""A GGUF file gives what its checkpoint gives, and one that cannot run says why."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from logitry import LLM, LogitryError, SamplingParams
from logitry.cli import main
from logitry.models import open_checkpoint
from tests.checkpoints import save_tiny_model
from tests.gguf_files.writing import write_gguf
from tests.refusals import refused

GREEDY = SamplingParams(temperature=0, max_tokens=6, ignore_eos=True, logprobs=2)
CHAT = [{"role": "user", "content": "Is 1,234 a number?"}]
OPTIONS = {"device": "cpu", "threads": 1, "kv_cache_tokens": 256, "dtype": "float32"}


def answer(model, params=GREEDY, **options):
    with LLM(model, **OPTIONS | options) as llm:
        [result] = llm.chat(CHAT, params)
    [output] = result.outputs
    return result.prompt_token_ids, output.token_ids, output.text, pytest.approx(output.cumulative_logprob, abs=1e-4)


@pytest.fixture(scope="module")
def expected(micro_model):
    return answer(micro_model)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.gguf"


@pytest.mark.parametrize("backend", ["native", "torch"])
def test_a_file_answers_as_its_checkpoint(micro_model, path, expected, backend):
    assert answer(write_gguf(micro_model, path), backend=backend) == expected


def test_biases_an_own_head_and_rope_factors_come_from_the_tensors(tmp_path, path):
    scaling = {"rope_type": "linear", "factor": 3.0, "rope_theta": 1e4}
    settings = {"attention_bias": True, "mlp_bias": True, "tie_word_embeddings": False, "rope_parameters": scaling}
    folder = save_tiny_model(tmp_path / "checkpoint", vocab_size=500, **settings)
    assert answer(write_gguf(folder, path, tensors={"rope_freqs.weight": np.full(4, 3, np.float32)})) == answer(folder)


def test_a_split_file_opens_by_any_part_or_by_its_folder(micro_model, tmp_path, path, expected):
    write_gguf(micro_model, path, split_every=8)
    first, second, third = sorted(tmp_path.iterdir())
    assert answer(first) == answer(third) == answer(tmp_path) == expected
    second.unlink()
    for model in (first, tmp_path):
        with pytest.raises(LogitryError, match=f"split into 3 files, and .*{second.name} is missing"):
            open_checkpoint(model)
    with pytest.raises(LogitryError, match="one of 3 parts"):
        open_checkpoint(first.rename(path))


def test_a_folder_of_several_needs_a_tag(micro_model, tmp_path, expected):
    for name, kind in (("m-Q8_0.gguf", "Q8_0"), ("m.f32.GGUF", "F32"), ("mmproj-m-f32.gguf", "F16")):
        write_gguf(micro_model, tmp_path / name, stored_type=kind)
    assert answer(f"{tmp_path}:F32") == expected
    with pytest.raises(LogitryError, match="several GGUF files: name one of Q8_0, f32, as in"):
        open_checkpoint(tmp_path)
    with pytest.raises(LogitryError, match="no GGUF file named 'Q8'"):
        open_checkpoint(f"{tmp_path}:Q8")
    shutil.copytree(micro_model, tmp_path, dirs_exist_ok=True)
    assert not open_checkpoint(tmp_path).metadata  # the safetensors come first


def test_any_beginning_of_a_file_is_called_truncated(micro_model, path):
    size = Path(write_gguf(micro_model, path)).stat().st_size
    lengths = np.random.default_rng(0).integers(0, 20_000, 60).tolist()
    for length in sorted([size - 1, size // 2, *lengths, *range(30)], reverse=True):
        os.truncate(path, length)
        with pytest.raises(LogitryError, match=r"model\.gguf is truncated"):
            open_checkpoint(path)


def test_a_damaged_header_gives_a_message_or_a_model(micro_model, path):
    whole, rng = Path(write_gguf(micro_model, path)).read_bytes(), np.random.default_rng(0)
    entries, refusals = whole.index(b"token_embd.weight"), 0
    for place in [*rng.integers(0, 600, 150), *rng.integers(entries, entries + 300, 50)]:
        path.write_bytes(whole[:place] + rng.bytes(1) + whole[place + 1 :])
        try:
            open_checkpoint(path)
        except LogitryError:
            refusals += 1
    assert refusals > 100


@pytest.mark.parametrize(
    ("changes", "saying"),
    [
        ({"keys": {"general.type": "adapter"}}, "it is a LoRA adapter"),
        ({"architecture": "clip"}, "it is a projector"),
        ({"architecture": "mamba"}, "'mamba' is not supported in GGUF; these are: .*llama"),
        ({"keys": {"llama.attention.causal": False}}, "not causal"),
        ({"keys": {"llama.block_count": None}}, "block_count|num_hidden_layers"),
        ({"keys": {"llama.feed_forward_length": 96}}, r"ffn_gate.weight has shape \(64, 32\), .* \(96, 32\)"),
        ({"keys": {"llama.rope.dimension_count": 4}}, "partial_rotary_factor"),
        ({"keys": {"tokenizer.ggml.token_type": [1, 1]}}, "token_type is damaged"),
        ({"tensors": {"blk.1.attn_v.weight": None}}, "no tensor blk.1.attn_v.weight"),
        ({"tensors": {"blk.1.attn_q.scale": np.ones(1, np.float32)}}, "'blk.1.attn_q.scale' is not implemented"),
    ],
)
def test_a_file_that_cannot_run_says_why(micro_model, path, changes, saying):
    with pytest.raises(LogitryError, match=saying):
        answer(write_gguf(micro_model, path, **changes))


def test_a_missing_file_or_a_saved_web_page_is_named(path):
    for model in (path, str(path), "absent.gguf"):
        with pytest.raises(LogitryError, match=r"the file .*\.gguf is missing"):
            open_checkpoint(model)
    path.write_text("<!DOCTYPE html>")
    with pytest.raises(LogitryError, match="is not a GGUF file: it begins with b'<!DO'"):
        open_checkpoint(path)


def test_an_unknown_key_is_mentioned(micro_model, path):
    [note] = open_checkpoint(write_gguf(micro_model, path, {"llama.attention.novelty": 2})).notes
    assert "'llama.attention.novelty' is unknown" in note


def test_the_tokenizer_option_is_the_way_past_an_unknown_pre_tokenizer(micro_model, tmp_path, path, expected):
    write_gguf(micro_model, path, {"tokenizer.ggml.pre": "novel"})
    with pytest.raises(LogitryError, match="pre-tokenizer 'novel' is unknown: set the option `tokenizer`"):
        answer(path)
    assert answer(path, tokenizer=micro_model) == expected
    for useless in (tmp_path, tmp_path / "absent"):
        with refused("tokenizer"):
            answer(path, tokenizer=str(useless))


def test_the_files_template_serves_a_tokenizer_that_has_none(micro_model, tmp_path, path, expected):
    (folder := tmp_path / "tokenizer").mkdir()
    shutil.copy(Path(micro_model, "tokenizer.json"), folder)
    assert answer(write_gguf(micro_model, path), tokenizer=str(folder)) == expected


def test_every_end_token_ends_an_output_and_sampling_defaults_are_kept(micro_model, path):
    keys = {"tokenizer.ggml.eot_token_id": 9, "general.sampling.temp": 0.7, "general.sampling.top_k": 20}
    with LLM(write_gguf(micro_model, path, keys), **OPTIONS) as llm:
        for token, reason in ((2, "stop"), (9, "stop"), (0, "stop"), (1, "length")):  # 0 is known by its text
            [result] = llm.generate("Hi", SamplingParams(max_tokens=3, temperature=0, logit_bias={token: 100}))
            assert result.outputs[0].finish_reason == reason
        assert (llm.default_params().temperature, llm.default_params().top_k) == (0.7, 20)


def test_inspect_and_batch_take_a_file(micro_model, tmp_path, path, expected, capsys):
    main(["inspect", write_gguf(micro_model, tmp_path / "packed.gguf", stored_type="Q4_0")])
    shown = dict(map(str.strip, line.split(":", 1)) for line in capsys.readouterr().out.splitlines())
    matrices = 500 * 32 + 2 * 32 * (32 + 16 + 16 + 32 + 3 * 64)
    assert (shown["Family"], shown["Stored as"]) == ("llama, in GGUF", "Q4_0 (100%)")
    assert shown["Weights"].startswith(f"{(matrices * 18 / 32 + 5 * 32 * 2) / 1024:.1f} KiB")
    body = {"model": write_gguf(micro_model, path), "messages": CHAT, "temperature": 0, "max_tokens": 6}
    line = {"custom_id": "a", "method": "POST", "url": "/v1/chat/completions", "body": body | {"ignore_eos": True}}
    (tmp_path / "in").write_text(json.dumps(line))
    main(["batch", str(path), "-i", str(tmp_path / "in"), "-o", str(tmp_path / "out"), "--dtype", "float32"])
    response = json.loads((tmp_path / "out").read_bytes())["response"]["body"]
    assert (response["model"], response["choices"][0]["message"]["content"]) == (str(path), expected[2])
