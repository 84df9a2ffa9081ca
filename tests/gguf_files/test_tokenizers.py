"""A GGUF file's tokenizer against the library that made its vocabulary."""

import io

import pytest
import regex
import sentencepiece
import tokenizers

from benchmarks.agreement.gguf_match import varied_lines
from logitry import LLM, SamplingParams
from logitry.models.gguf.metadata import end_tokens
from logitry.text.tokenizers.gguf_splits import SPLITS
from logitry.text.tokenizers.gguf_tokenizer import gguf_tokenizer
from tests.gguf_files.writing import vocabulary_keys, write_gguf

LINES = [line for line in varied_lines(400) if "<s>" not in line]  # which sentencepiece takes for plain text
_KINDS = {
    "llama": {"model_type": "bpe", "byte_fallback": True, "normalization_rule_name": "identity"},
    "t5": {"model_type": "unigram", "character_coverage": 1.0},
}


def trained(kind):
    """A SentencePiece model, and the keys that llama.cpp's converter writes for it."""
    stored, is_t5 = io.BytesIO(), kind == "t5"
    settings = {"vocab_size": 500, "remove_extra_whitespaces": is_t5, "minloglevel": 2, "num_threads": 1}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(LINES), model_writer=stored, **settings | _KINDS[kind]
    )
    model, ids = sentencepiece.SentencePieceProcessor(model_proto=stored.getvalue()), range(500)
    keys = {
        "model": kind,
        "tokens": list(map(model.id_to_piece, ids)),
        "scores": list(map(model.get_score, ids)),
        "token_type": [2, 3, 3, *(6 if model.is_byte(token) else 1 for token in ids[3:])],
        "unknown_token_id": 0,
        "eos_token_id": 2,
        "add_space_prefix": True,
        "remove_extra_whitespaces": is_t5,
    }
    if is_t5:
        from sentencepiece.sentencepiece_model_pb2 import ModelProto

        keys["precompiled_charsmap"] = list(
            ModelProto.FromString(stored.getvalue()).normalizer_spec.precompiled_charsmap
        )
    return model, {f"tokenizer.ggml.{key}": value for key, value in keys.items()}


def test_byte_level_bpe_gives_the_ids_of_tokenizer_json(tiny_model):
    ours, _ = gguf_tokenizer(vocabulary_keys(tiny_model))
    theirs = tokenizers.Tokenizer.from_file(f"{tiny_model}/tokenizer.json")
    assert [ours.encode(line).ids for line in LINES] == [theirs.encode(line).ids for line in LINES]


def test_sentencepiece_bpe_gives_its_own_ids():
    model, keys = trained("llama")
    ours, _ = gguf_tokenizer(keys)
    assert [ours.encode(line).ids for line in LINES] == model.encode(LINES, add_bos=True)


def test_unigram_gives_its_own_pieces():
    """Rounding decides between `a aa` and `aa a`. Combining marks are normalised as transformers does."""
    (model, keys), lines = trained("t5"), [line for line in LINES if not regex.search(r"[\p{M}\u200d]", line)]
    ours, _ = gguf_tokenizer(keys)
    assert [sorted(ours.encode(line).ids) for line in lines] == list(map(sorted, model.encode(lines, add_eos=True)))


def test_a_constraint_and_a_choice_are_spelt_without_sentencepieces_space(micro_model, tmp_path):
    with LLM(write_gguf(micro_model, tmp_path / "m.gguf", trained("llama")[1]), threads=1, kv_cache_tokens=256) as llm:
        for constraint in ({"guided_regex": "the é€ end"}, {"guided_choice": ["the é€ end"]}):
            [result] = llm.generate("Hi", SamplingParams(max_tokens=30, **constraint))
            assert result.outputs[0].text == "the é€ end"


def test_no_pre_tokenizer_loses_text(micro_model):
    keys = vocabulary_keys(micro_model)
    for name in SPLITS:
        cut = gguf_tokenizer(keys | {"tokenizer.ggml.pre": name})[0].pre_tokenizer.pre_tokenize_str
        assert all(sum(len(word) for word, _ in cut(line)) == len(line.encode()) for line in LINES[-20:]), name


@pytest.mark.parametrize(
    ("tokens", "types", "ends"),
    [
        (["<|end|>", "<|endoftext|>", "</s>"], [3, 1, 1], [0, 1, 2]),
        (["<|end|>", "<|calls|>", "<|flush|>"], [3, 3, 3], [1, 2]),
        (["<|fim_prefix|>", "<|fim_pad|>", "<|file_sep|>"], [3, 3, 4], [1, 2]),
        (["<|end|>", "<|return|>", "<|call|>"], [3, 3, 3], [1, 2]),
        (["</s>", "<eos>", "<end_of_turn>"], [4, 3, 3], [1, 2]),
    ],
)
def test_end_tokens_are_known_by_their_texts(tokens, types, ends):
    assert end_tokens({"tokenizer.ggml.tokens": tokens, "tokenizer.ggml.token_type": types}) == ends
