"""The files that encoder-decoder models come with: tokenizers against transformers', and pickled weights."""

import importlib.util
import json
import shutil

import pytest
import torch
from transformers import AutoTokenizer

from logitry import LLM, LogitryError, SamplingParams
from logitry.models import open_checkpoint
from logitry.models.files.hub import model_folder
from logitry.text.tokenizers.two_sided import TwoSidedTokenizer
from tests.checkpoints import edit_config
from tests.encoder_decoder.tiny import ENCODER_DECODERS, random_source, saved, tiny_model
from tests.encoder_decoder.tokenizer_files import ENGLISH, GERMAN, save_tokenizer

TEXTS = [*ENGLISH, *GERMAN, "", "two  spaces\tand a\nline", " the ﬁrst ½ {猫猫} ", "the end</s>", "a <unk> b"]
FAMILIES = {"Marian": "marian", "M2M100": "m2m_100", "Nllb": "m2m_100", "MBart": "mbart", "MBart50": "mbart"}
FAMILIES |= {"T5": "mt5", "Bart": "bart"}


def ours(folder):
    checkpoint = open_checkpoint(folder)
    return TwoSidedTokenizer(checkpoint, checkpoint.decoder_tokens)


def hub_folder(folder, kind, **settings):
    family, config = ENCODER_DECODERS[FAMILIES[kind]]
    (folder / "config.json").write_text(json.dumps(config | {"model_type": family, "vocab_size": 400}))
    save_tokenizer(kind, folder, **settings | ({"tgt_lang": "de"} if kind == "M2M100" else {}))
    if kind == "Nllb":  # which always has a tokenizer.json
        AutoTokenizer.from_pretrained(folder, extra_special_tokens=["deu_Latn", "eng_Latn"]).save_pretrained(folder)
    return folder


@pytest.mark.parametrize("is_saved_again", [False, True])
@pytest.mark.parametrize("kind", FAMILIES)
def test_tokenizers_equal_transformers(tmp_path, kind, is_saved_again):
    theirs = AutoTokenizer.from_pretrained(hub_folder(tmp_path, kind))
    if is_saved_again:
        theirs.save_pretrained(tmp_path)
    tokenizer = ours(tmp_path)
    for text in TEXTS:
        assert tokenizer.encode(text) == theirs(text).input_ids, text
        assert tokenizer.encode_output(text, "") == theirs(text_target=text, add_special_tokens=False).input_ids, text
    for text in ENGLISH if kind == "Bart" else GERMAN:
        [tokens] = tokenizer.spell_whole([text], "")
        assert tokens == tokenizer.encode_output(text, "") and tokenizer.decode(tokens) == text
    assert tokenizer.vocabulary.special_ids >= set(theirs.all_special_ids)


@pytest.mark.parametrize(
    ("kind", "language", "tag", "settings"),
    [
        ("M2M100", "zu", "__zu__", {}),
        ("M2M100", "de", "__de__", {"language_codes": "wmt21"}),
        ("Nllb", "deu_Latn", "deu_Latn", {}),
        ("Nllb", "deu_Latn", "deu_Latn", {"legacy_behaviour": True}),
        ("MBart", "zh_CN", "zh_CN", {}),
        ("MBart50", "sl_SI", "sl_SI", {}),
    ],
)
def test_a_leading_tag_or_the_files_name_the_language(tmp_path, kind, language, tag, settings):
    theirs = AutoTokenizer.from_pretrained(hub_folder(tmp_path, kind, **settings), src_lang=language)
    tokenizer, expected = ours(tmp_path), theirs(GERMAN[0]).input_ids
    assert tokenizer.encode(f"{tag} {GERMAN[0]}") == expected != tokenizer.encode(GERMAN[0])
    assert tokenizer.encode_output(tag, "") == [theirs.convert_tokens_to_ids(tag)]
    assert tokenizer.closing_length(expected) == len(theirs.suffix_tokens)
    theirs.save_pretrained(tmp_path)
    assert ours(tmp_path).encode(GERMAN[0]) == expected


def test_marian_has_tags_for_the_output(tmp_path):
    text = f">>deu<< {ENGLISH[0]}"
    assert AutoTokenizer.from_pretrained(hub_folder(tmp_path, "Marian"))(text).input_ids == ours(tmp_path).encode(text)


@pytest.mark.parametrize("name", ["google-t5/t5-small", "google/flan-t5-small", "facebook/bart-large-cnn"])
def test_real_tokenizers_equal_transformers(name):
    tokenizer, theirs = ours(name), AutoTokenizer.from_pretrained(model_folder(name, None, with_weights=False))
    for text in [*TEXTS, "a <extra_id_0> b<extra_id_1>"]:
        assert tokenizer.encode(text) == theirs(text).input_ids, text


@pytest.mark.parametrize("name", ["source.spm", "target.spm", "vocab.json"])
def test_a_damaged_file_is_named(tmp_path, name):
    (hub_folder(tmp_path, "Marian") / name).write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(LogitryError, match=name):
        ours(tmp_path)


def output(folder):
    with LLM(folder, dtype="float32", threads=1, kv_cache_tokens=256) as llm:
        return llm.generate(random_source(9), SamplingParams(beam_width=2, max_tokens=6))[0].outputs


@pytest.fixture
def pickled(tmp_path):
    model = tiny_model("marian").half()
    shutil.copytree(saved(model, tmp_path / "safe"), tmp_path / "pickled", ignore=shutil.ignore_patterns("model.*"))
    torch.save(model.state_dict(), tmp_path / "pickled/pytorch_model.bin")
    return tmp_path / "pickled"


def test_pickled_weights_give_the_same_in_each_layout(pickled):
    expected, whole = output(pickled.with_name("safe")), pickled / "pytorch_model.bin"
    assert output(pickled) == expected
    tensors = torch.load(whole)
    whole.unlink()
    shards = {name: f"part-{'decoder' in name}.bin" for name in tensors if "shared" not in name}
    (pickled / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": shards}))
    for shard in set(shards.values()):
        part = {name: tensors[name] for name in shards if shards[name] == shard}
        torch.save(part, pickled / shard, _use_new_zipfile_serialization=False)
    assert output(pickled) == expected


def test_a_pickle_may_hold_only_tensors(pickled):
    torch.save(torch.load(pickled / "pytorch_model.bin") | {"folder": pickled}, pickled / "pytorch_model.bin")
    with pytest.raises(LogitryError, match=r"UnpicklingError.*holds more than tensors"):
        output(pickled)


def test_without_torch_a_pickle_gets_advice(pickled, monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name, *rest: None if name == "torch" else find(name, *rest))
    with pytest.raises(LogitryError, match=r"needs torch.*get safetensors"):
        output(pickled)


def test_separate_vocabularies_are_refused(tmp_path):
    edit_config(hub_folder(tmp_path, "Marian"), share_encoder_decoder_embeddings=False)
    with pytest.raises(LogitryError, match="share_encoder_decoder_embeddings"):
        ours(tmp_path)
