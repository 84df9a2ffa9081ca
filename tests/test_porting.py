"""What someone meets who brings code from transformers, vLLM or llama.cpp."""

import dataclasses
import inspect
import re

import pytest

from logitry import LLM, SamplingParams
from logitry.contract.porting import hint
from logitry.service.options import ServeOptions
from tests.refusals import refused

OURS = [field.name for record in (SamplingParams, ServeOptions) for field in dataclasses.fields(record)]
GREEDY = SamplingParams(temperature=0, max_tokens=4)


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("num_beams", "beam_width"),
        ("max_new_tokens", "max_tokens"),
        ("do_sample", "temperature=0"),
        ("temprature", "temperature"),
        ("topK", "top_k"),
    ],
)
def test_a_foreign_field_is_a_type_error_that_names_ours(theirs, ours):
    with pytest.raises(TypeError, match=f"{theirs}.*{ours}"):
        SamplingParams(**{theirs: 3})
    assert "beam_width" in inspect.signature(SamplingParams).parameters


@pytest.mark.parametrize(
    ("theirs", "saying"),
    [("gpu_memory_utilization", "kv_cache_tokens"), ("tensor_parallel_size", "one device"), ("torch_dtype", "'dtype'")],
)
def test_a_foreign_option_is_answered_with_ours(theirs, saying):
    with refused(theirs, saying):
        LLM("never/loaded", **{theirs: 1})


def test_no_guess_points_to_a_field_with_another_meaning():
    from transformers import GenerationConfig

    others = """top_a typical_p tfs_z min_keep min_k max_p n_keep repeat_last_n dynatemp_range logprob_token_ids
        spaces_between_special_tokens skip_clone output_kind detokenize max_logprobs tokenizer_mode tokenizer_revision
        code_revision skip_tokenizer_init max_seq_len_to_capture max_num_partial_prefills min_model_len min_num_seqs
        allowed_local_media_path hf_token hf_overrides max_loras prefix_caching_hash_algo"""
    names = {*GenerationConfig().to_dict(), *others.split()} - set(OURS)
    guesses = {name: guess[1] for name in names if (guess := re.search("did you mean '(.*)'", hint(name, OURS)))}
    assert len(names) > 80 and guesses == {}


def test_prompts_in_vllms_form(micro_llm):
    ids = micro_llm.tokenize("a b")
    expected = micro_llm.generate("a b", GREEDY)[0].outputs
    for prompts in ({"prompt": "a b"}, [{"prompt_token_ids": ids}, {"prompt": "other", "prompt_token_ids": ids}]):
        assert all(result.outputs == expected for result in micro_llm.generate(prompts, GREEDY))
    assert "".join(delta.text for delta in micro_llm.stream({"prompt": "a b"}, GREEDY)) == expected[0].text
    with refused("multi_modal_data"):
        micro_llm.generate({"prompt": "a", "multi_modal_data": {}})


@pytest.mark.parametrize("params", [GREEDY, [GREEDY] * 3])
@pytest.mark.parametrize("bad", [[], [10**6], [5] * 510, {"prompt": 1}])
def test_an_error_about_one_prompt_of_many_says_which(micro_llm, params, bad):
    with pytest.raises(ValueError, match="prompt at index 2"):
        micro_llm.generate(["a", "b", bad], params)


def test_an_error_about_one_conversation_of_many_says_which(micro_llm):
    with refused("messages", "conversation at index 1"):
        micro_llm.chat([[{"role": "user", "content": "a"}], [{"content": "b"}]])


def test_a_bias_as_llama_cpps_pairs():
    assert SamplingParams(logit_bias=[[7, 1.5], [3, False]]) == SamplingParams(logit_bias={3: -100, 7: 1.5})
    for bad in ([7, 1], [[7, 1, 1]], [["word", 1]], [[7, 1], [7, 2]], [[7, True]]):
        with refused("logit_bias"):
            SamplingParams(logit_bias=bad)
