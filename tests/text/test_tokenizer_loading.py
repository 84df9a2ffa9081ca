"""Each kind of tokenizer gives the ids of AutoTokenizer."""

import codecs

import pytest
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import AddedToken
from transformers.models.auto import modeling_auto, tokenization_auto

from logitry import LogitryError
from logitry.text.tokenizers import classes as tokenizer_classes
from logitry.text.tokenizers.config import TokenizerConfig
from logitry.text.tokenizers.tokenizer import Tokenizer
from tests.text.small_tokenizers import WHOLE_WORD, WORDS, byte_level, listed_tokens, saved, sentencepiece

FILES = {
    "llama2": lambda: sentencepiece("normalizer"),
    "mistral": lambda: sentencepiece("pre_tokenizer"),
    "gemma": lambda: sentencepiece(None),
    "bytes": byte_level,
}
# A model type, its tokenizer.json, the class that it declares, and more of its tokenizer_config.json.
KINDS = [
    ("llama", "llama2", "LlamaTokenizer", {}),
    ("llama", "llama2", "LlamaTokenizerFast", {"legacy": True}),
    ("llama", "llama2", "LlamaTokenizer", {"legacy": False, "add_bos_token": False, "add_eos_token": True}),
    ("llama", "mistral", "LlamaTokenizer", {"legacy": True, "add_prefix_space": False}),
    ("llama", "llama2", "CodeLlamaTokenizer", {"fill_token": None}),
    ("llama", "llama2", None, {}),
    ("llama", "bytes", "PreTrainedTokenizerFast", {}),
    ("llama", "bytes", "PreTrainedTokenizerFast", {"split_special_tokens": True}),
    ("llama", "bytes", "LlamaTokenizerFast", {"legacy": True}),
    ("llama", "bytes", "GPT2Tokenizer", {}),
    ("mistral", "mistral", "LlamaTokenizer", {"legacy": True}),
    ("mixtral", "llama2", "LlamaTokenizer", {}),
    ("ministral3", "bytes", "TokenizersBackend", {}),
    ("phi3", "llama2", "LlamaTokenizer", {"legacy": False}),
    ("phi3", "bytes", "GPT2Tokenizer", {}),
    ("gemma2", "gemma", "GemmaTokenizer", {"add_bos_token": True}),
    ("gemma3_text", "llama2", None, {}),
    ("gemma4", "gemma", "GemmaTokenizer", {}),
    ("qwen2", "bytes", "LlamaTokenizerFast", {}),
    ("qwen3", "bytes", "Qwen2Tokenizer", {"unk_token": None, "add_prefix_space": True}),
    ("qwen3_5", "bytes", "Qwen2Tokenizer", {}),
    ("gpt2", "bytes", None, {"add_prefix_space": True, "add_bos_token": True}),
    ("gpt_neox", "bytes", "GPTNeoXTokenizer", {"add_bos_token": True}),
    ("cohere", "bytes", "CohereTokenizerFast", {}),
    ("smollm3", "bytes", "PreTrainedTokenizerFast", {}),
    ("olmo3", "bytes", "GPT2Tokenizer", {}),
    ("granite", "bytes", "GPT2Tokenizer", {}),
    ("gpt_oss", "bytes", "PreTrainedTokenizerFast", {}),
]
TOKENS = ["<s>", "</s>", "<|end|>", "<think>", "<word>", "<new>", "<plain>", "<extra>", "<image>", "<pad>", "<unk>"]
TOKENS += ["<|endoftext|>", "<|padding|>", "<bos>", "<mask>", "<BOS_TOKEN>", "<MASK_TOKEN>"]
PLAIN_TEXTS = st.lists(st.sampled_from([*WORDS, WHOLE_WORD, "語"]), max_size=8).map("".join)
TEXTS = st.lists(PLAIN_TEXTS | st.sampled_from(TOKENS) | st.text(max_size=3), max_size=8).map("".join)


def files_of_today(stored):
    more = [AddedToken("<new>", special=True, lstrip=True), AddedToken("<plain>", normalized=False)]
    names = {"eos_token": "<|end|>", "pad_token": "<pad>", "extra_special_tokens": {"image_token": "<image>"}}
    config = {"added_tokens_decoder": listed_tokens(stored, *more), "additional_special_tokens": ["<extra>"], **names}
    return config, {"added_tokens": {"<extra>": 5000}}


def older_files(stored):
    size = stored.get_vocab_size()
    token_map = {"pad_token": {"content": "<pad>", "lstrip": True}, "additional_special_tokens": ["<extra>"]}
    config = {"eos_token": {"__type": "AddedToken", "content": "</s>"}, "pad_token": "<unk>"}
    return config, {"special_tokens_map": token_map, "added_tokens": {"<plain>": size + 1, "<new>": size}}


@pytest.fixture(scope="module", params=[files_of_today, older_files])
def side_files(request):
    return request.param


@pytest.fixture(scope="module", params=KINDS, ids=lambda kind: "-".join(map(str, [*kind[:3], *kind[3]])))
def pair(request, side_files, tmp_path_factory):
    model_type, file, declared, more = request.param
    stored = FILES[file]()
    config, files = side_files(stored)
    config |= more | ({"tokenizer_class": declared} if declared else {})
    checkpoint = saved(tmp_path_factory.mktemp("tokenizer"), stored, model_type, tokenizer_config=config, **files)
    return Tokenizer(checkpoint), transformers.AutoTokenizer.from_pretrained(checkpoint.folder)


@settings(max_examples=10)
@given(text=TEXTS)
def test_ids_equal_those_of_transformers(pair, text):
    ours, theirs = pair
    assert ours.encode(text) == theirs.encode(text)
    ids = theirs.encode(text, add_special_tokens=False)
    assert ours.encode(text, add_special_tokens=False) == ids
    assert ours.decode(ids) == theirs.decode(ids)


def test_every_token_beside_every_word(pair):
    ours, theirs = pair
    parts = [*TOKENS, *WORDS, WHOLE_WORD]
    texts = [gap.join(first + gap + second for second in parts) for first in parts for gap in ("", " ")]
    assert list(map(ours.encode, texts)) == theirs(texts).input_ids


def test_a_spelling_adds_up_to_its_text(pair):
    ours, theirs = pair
    texts = ["hi", " hi", "the  1234\n語", "hi<think>hi", "<plain>hi", "hi<word>", "<word>", "<new>", "<think>"]
    spellings = ours.spell(texts, "items")
    assert [b"".join(ours.vocabulary.pieces[token] for token in ids).decode() for ids in spellings] == texts
    assert spellings[-1] == [theirs.convert_tokens_to_ids("<think>")]


def test_named_tokens_are_special_and_the_end_token_is_found(pair):
    ours, theirs = pair
    assert ours.vocabulary.eos_ids == (theirs.eos_token_id,)
    assert set(theirs.all_special_ids) <= ours.vocabulary.special_ids
    assert ours.vocabulary.known.sum() == len(theirs)
    assert theirs.convert_tokens_to_ids("<plain>") not in ours.vocabulary.special_ids


def test_each_model_type_has_the_class_that_transformers_gives_it():
    for model_type in [*modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES, "mistral3", "qwen3_vl"]:
        theirs = tokenizer_classes._CLASSES.get(tokenization_auto.TOKENIZER_MAPPING_NAMES.get(model_type))
        assert tokenizer_classes.tokenizer_class({"model_type": model_type}, {}) is theirs, model_type


def test_a_token_that_only_tokenizer_json_lists_keeps_its_id(tmp_path):
    stored = byte_level()
    config = {"tokenizer_class": "GPT2Tokenizer", "added_tokens_decoder": {}}
    ours = Tokenizer(saved(tmp_path, stored, tokenizer_config=config))
    assert ours.encode("<think>", add_special_tokens=False) == [stored.token_to_id("<think>")]


def test_a_name_that_only_the_token_map_gives_is_known(tmp_path):
    files = {"tokenizer_config": {"added_tokens_decoder": {}}, "special_tokens_map": {"eos_token": "<|end|>"}}
    saved(tmp_path, byte_level(), **files)
    assert TokenizerConfig(tmp_path).named_tokens() == {"eos_token": "<|end|>"}


def test_a_byte_order_mark_changes_nothing(tmp_path):
    checkpoint = saved(tmp_path, byte_level(), tokenizer_config={"pad_token": "<pad>"})
    clean = Tokenizer(checkpoint).encode("hi<pad>")
    for path in tmp_path.iterdir():
        path.write_bytes(codecs.BOM_UTF8 + path.read_bytes())
    assert Tokenizer(checkpoint).encode("hi<pad>") == clean


@pytest.mark.parametrize(
    ("files", "saying"),
    [
        ({"tokenizer_config": {"added_tokens_decoder": ["<a>"]}}, "added_tokens_decoder"),
        ({"tokenizer_config": {"added_tokens_decoder": {"one": {"content": "<a>"}}}}, "added_tokens_decoder"),
        ({"tokenizer_config": {"added_tokens_decoder": {"1": {"special": True}}}}, "has no text"),
        ({"special_tokens_map": {"additional_special_tokens": [5]}}, "has no text: 5"),
        ({"added_tokens": {"<a>": None}}, "added_tokens.json"),
    ],
)
def test_a_malformed_token_is_named(tmp_path, files, saying):
    with pytest.raises(LogitryError, match=saying):
        Tokenizer(saved(tmp_path, byte_level(), **files))
