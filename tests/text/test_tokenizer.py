import json
import shutil

import pytest
import tokenizers
import transformers
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import decoders, models, normalizers, pre_tokenizers, processors

from logitry import LogitryError
from logitry.models import open_checkpoint
from logitry.models.files.hub import model_folder
from logitry.text.tokenizers.tokenizer import Tokenizer
from tests.checkpoints import GPT2, SMOLLM
from tests.refusals import refused


def tokenizer_in(folder):
    return Tokenizer(open_checkpoint(folder, dummy=True))


def spelled_bytes(tokenizer, tokens):
    return b"".join(tokenizer.vocabulary.pieces[token] for token in tokens)


@pytest.fixture(scope="module", params=[SMOLLM, GPT2])
def pair(request):
    folder = model_folder(request.param, None, with_weights=False)
    return tokenizer_in(folder), transformers.AutoTokenizer.from_pretrained(folder)


@pytest.fixture
def bare_folder(micro_model, tmp_path):
    shutil.copy(f"{micro_model}/config.json", tmp_path)
    return tmp_path


@given(text=st.text())
def test_encoding_equals_transformers(pair, text):
    ours, theirs = pair
    assert ours.encode(text) == theirs.encode(text)


@given(tokens=st.lists(st.integers(0, 300) | st.integers(0, 49151), max_size=12))
def test_pieces_add_up_to_the_text_of_transformers(pair, tokens):
    ours, theirs = pair
    for pieces, skip in ((ours.vocabulary.pieces, False), (ours.vocabulary.visible_pieces, True)):
        expected = theirs.decode(tokens, skip_special_tokens=skip, clean_up_tokenization_spaces=False)
        assert b"".join(pieces[token] for token in tokens).decode(errors="replace") == expected
        flat = ours.vocabulary.token_bytes(skip)
        assert [flat.data[flat.starts[t] : flat.starts[t + 1]].tobytes() for t in tokens] == [pieces[t] for t in tokens]


def test_eos_is_the_one_of_transformers(pair):
    ours, theirs = pair
    assert ours.vocabulary.eos_ids == (theirs.eos_token_id,)


@pytest.mark.parametrize("adds_space_in", ["normalizer", "pre_tokenizer"])
def test_sentencepiece(bare_folder, adds_space_in):
    pieces = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), "▁", "h", "i", "hi", "▁hi"]
    ids = {piece: token for token, piece in enumerate(pieces)}
    stored = tokenizers.Tokenizer(models.BPE(ids, [("h", "i"), ("▁", "hi")], unk_token="<unk>", byte_fallback=True))
    stored.add_special_tokens(pieces[:3])
    if adds_space_in == "normalizer":
        stored.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    else:
        stored.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    stored.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()])
    stored.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    stored.enable_truncation(2)
    stored.enable_padding(length=20)
    stored.save(str(bare_folder / "tokenizer.json"))
    (bare_folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": {"content": "<unk>"}}))

    tokenizer = tokenizer_in(bare_folder)
    assert tokenizer.encode("hi hi") == [1, ids["▁hi"], ids["▁hi"]]
    assert tokenizer.spell(["hi", " hi"], "items") == [[ids["hi"]], [ids["▁hi"]]]
    assert spelled_bytes(tokenizer, tokenizer.spell(["é hi\n"], "items")[0]) == "é hi\n".encode()
    assert tokenizer.vocabulary.eos_ids == (2, 0)
    assert tokenizer.vocabulary.known.tolist() == [True] * len(pieces) + [False] * (500 - len(pieces))


def test_with_no_tokenizer_every_id_is_known_and_text_is_refused(bare_folder):
    tokenizer = tokenizer_in(bare_folder)
    assert tokenizer.vocabulary.known.all() and tokenizer.decode([5, 6]) == ""
    with refused("prompt", "tokenizer.json"):
        tokenizer.encode("hi")


def test_a_damaged_tokenizer_is_named(bare_folder):
    (bare_folder / "tokenizer.json").write_text('{"version": ')
    with pytest.raises(LogitryError, match=r"cannot read .*tokenizer\.json"):
        tokenizer_in(bare_folder)


def test_a_long_text_that_fits_is_never_called_too_long(pair):
    ours, _ = pair
    text = "-" * 20_000 + " understanding" * 500
    length = len(ours.encode(text))
    assert not ours.plainly_exceeds(text, length, "prompt")
    assert ours.plainly_exceeds(text * 100, length, "prompt")
