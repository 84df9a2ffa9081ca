"""transformers' own model code with our attention, against the same code with its own."""

import json
from pathlib import Path

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from logitry import LLM, InvalidRequest, LogitryError, SamplingParams
from logitry.models import open_checkpoint
from tests.checkpoints import save_tiny_model

OPTIONS = {"model_impl": "transformers", "device": "cpu", "threads": 1}
PROMPT = list(range(40, 250, 7))
_SLIDING = {"sliding_window": 5, "layer_types": ["sliding_attention", "full_attention"]}
_LATENT = {"kv_lora_rank": 8, "q_lora_rank": 8, "qk_rope_head_dim": 8, "qk_nope_head_dim": 8, "v_head_dim": 6}
FAMILIES = {
    "opt": {"ffn_dim": 40, "word_embed_proj_dim": 32},  # learned positions, and a body inside a body
    "cohere2": _SLIDING,  # only the mask tells of its sliding window, and it scales its logits
    "gemma2": {**_SLIDING, "attn_logit_softcapping": 0.1, "final_logit_softcapping": 2.0},
    "gpt_oss": {**_SLIDING, "num_local_experts": 3, "num_experts_per_tok": 2},  # sinks, and experts
    "deepseek_v3": {**_LATENT, "num_key_value_heads": 4},  # values narrower than keys
}


def assert_scores_are_those_of(oracle, folder):
    """Under chunks, beams, the prefix cache and preemption."""
    prompts = [PROMPT, [*PROMPT[:20], 9, 8], PROMPT[::-1]]
    params = SamplingParams(max_tokens=12, beam_width=3, n=3, ignore_eos=True, logprobs=0)
    with LLM(folder, **OPTIONS, kv_cache_tokens=100, max_num_batched_tokens=11, num_scheduler_steps=2) as llm:
        results = llm.generate(prompts, params)
        assert llm.stats()["preemptions_total"] > 0
    for prompt, result in zip(prompts, results, strict=True):
        for output in result.outputs:
            with torch.no_grad():
                logits = oracle(input_ids=torch.tensor([[*prompt, *output.token_ids]])).logits[0, len(prompt) - 1 :]
            expected = logits.log_softmax(1)[range(12), output.token_ids].sum().item()
            assert output.cumulative_logprob == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("family", FAMILIES)
def test_scores_are_those_of_transformers(family, tmp_path):
    folder = save_tiny_model(tmp_path, family, vocab_size=300, **FAMILIES[family])
    oracle = transformers.AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager")
    assert_scores_are_those_of(oracle, folder)


def test_a_multimodal_checkpoint_runs_as_its_text_model(tmp_path):
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    text = {"model_type": "llama", "vocab_size": 300, "initializer_range": 0.3, **sizes}
    config = transformers.LlavaConfig(text_config=text, vision_config=sizes, vision_feature_layer=-1)
    oracle = transformers.LlavaForConditionalGeneration(config).eval()
    oracle.save_pretrained(tmp_path)
    assert_scores_are_those_of(oracle, tmp_path)


def configured(folder, family, **config):
    (folder / "config.json").write_text(json.dumps({"model_type": family, "num_hidden_layers": 2, **config}))
    return folder


def test_a_model_is_sized_from_its_config_alone(tmp_path):
    transformers.MixtralConfig(num_hidden_layers=2).save_pretrained(tmp_path)
    ours, borrowed = (open_checkpoint(tmp_path, model_impl=impl).model for impl in ("logitry", "transformers"))
    for name in "vocab_size", "max_positions", "parameters":
        assert getattr(borrowed, name) == getattr(ours, name)
    assert borrowed.cache_sizes(512) == ours.cache_sizes(512)


@pytest.mark.parametrize(
    ("family", "config", "reason"),
    [
        ("mamba", {}, "linear_attention"),
        ("lfm2", {"layer_types": ["conv", "full_attention"]}, "conv"),
        ("t5", {}, "encoder-decoder"),
        ("bart", {}, "encoder-decoder"),
        ("bart", {"is_encoder_decoder": False}, "position_ids"),
        ("phi", {"quantization_config": {"quant_method": "gptq"}}, "quantized"),
        ("bloom", {}, "bypasses"),
        ("falcon", {"alibi": True}, "ALiBi"),
        ("doge", {}, "builds on its attention's mask"),
        ("llama4_text", {}, "chunked"),
        ("bert", {}, "neither causal"),
        ("phi", {"is_causal": False}, "neither causal"),
        ("phi", {"hidden_size": "wide"}, "hidden_size"),
    ],
)
def test_what_would_give_wrong_tokens_is_refused_from_the_config(family, config, reason, tmp_path):
    with pytest.raises(LogitryError, match=f"(?s)'{family}'.*{reason}"):
        open_checkpoint(configured(tmp_path, family, **config), model_impl="transformers")


def test_a_family_that_runs_on_the_code_of_another_is_taken(tmp_path):
    assert len(open_checkpoint(configured(tmp_path, "internlm3")).model.attentions) == 2


def test_a_checkpoints_own_code_never_runs(tmp_path):
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(LogitryError, match="own code is never run"):
        LLM(configured(tmp_path, "own", auto_map={"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}))
    assert not (tmp_path / "ran").exists()


def test_a_model_that_counts_positions_its_own_way_is_refused_as_it_loads(tmp_path):
    folder = save_tiny_model(tmp_path, "roberta", vocab_size=300, is_decoder=True, pad_token_id=1)
    with pytest.raises(LogitryError, match="more than the token and its position"):
        LLM(folder, **OPTIONS)


def test_longrope_runs_within_its_original_context(tmp_path):
    rope = {"rope_type": "longrope", "rope_theta": 1e4, "short_factor": [1.0] * 48, "long_factor": [2.0] * 48}
    configured(tmp_path, "phi3", rope_parameters=rope, original_max_position_embeddings=64)
    with pytest.raises(InvalidRequest, match="64 positions"):
        LLM(tmp_path, **OPTIONS, max_model_len=65)


@pytest.mark.parametrize(("change", "cause"), [({}, "hold no"), ({"model.norm.weight": torch.ones(3)}, "has shape")])
def test_weights_that_are_missing_or_misshapen_are_refused(change, cause, tmp_path):
    path = Path(save_tiny_model(tmp_path, vocab_size=300), "model.safetensors")
    kept = {name: weight.clone() for name, weight in load_file(path).items() if name != "model.norm.weight"}
    save_file(kept | change, path, {"format": "pt"})
    with pytest.raises(LogitryError, match=cause) as refusal:
        LLM(tmp_path, **OPTIONS)
    assert "model.norm.weight" in str(refusal.value)


def test_dummy_weights_are_the_same_each_time(tmp_path):
    configured(tmp_path, "gpt_neox", vocab_size=300, hidden_size=32, intermediate_size=32, num_attention_heads=2)
    scores = set()
    for _ in range(2):
        with LLM(tmp_path, **OPTIONS, load_format="dummy", dtype="bfloat16", kv_cache_tokens=100) as llm:
            [result] = llm.generate(PROMPT, SamplingParams(max_tokens=4, temperature=0, logprobs=0))
        scores.add(result.outputs[0].cumulative_logprob)
    assert len(scores) == 1
    assert scores.pop() < 0
