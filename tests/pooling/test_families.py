"""Each family that pools, against transformers."""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from logitry import LLM
from tests.checkpoints import edit_config
from tests.models.tiny_encoders import DECODERS, ENCODERS, saved_encoder
from tests.pooling.oracles import OPTIONS, QUERY, TEXTS, in_given_order, transformers_rows

_TEXTS = [text for text in TEXTS if text]  # Qwen's tokenizer gives an empty one no token


@pytest.mark.parametrize("family", ENCODERS | DECODERS)
def test_an_embedder_equals_transformers(family, tmp_path, caplog):
    folder = saved_encoder(tmp_path, family)
    expected = transformers_rows(folder, "embedder", _TEXTS)
    for backend in ("native", "torch"):
        with LLM(folder, backend=backend, **OPTIONS) as llm:
            assert llm.embed(_TEXTS) == pytest.approx(expected, abs=1e-5), backend
    assert not [record for record in caplog.records if record.name == "logitry"]


@pytest.mark.parametrize("family", ENCODERS)
def test_a_reranker_equals_transformers(family, tmp_path):
    folder = saved_encoder(tmp_path, family, "reranker")
    with LLM(folder, **OPTIONS) as llm:
        expected = transformers_rows(folder, "reranker", [QUERY] * len(TEXTS), TEXTS)[:, 0]
        assert in_given_order(llm.rerank(QUERY, TEXTS)) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("family", "config"),
    [("qwen3", {}), ("modernbert", {"classifier_pooling": "mean", "norm_bias": True, "attention_bias": True})],
)
def test_a_classifier_equals_transformers(family, config, tmp_path):
    folder, texts = saved_encoder(tmp_path, family, "classifier", **config), [*_TEXTS, "nine<pad>"]
    with LLM(folder, **OPTIONS) as llm:
        found = np.array(list(map(in_given_order, llm.classify(texts))))
    assert found == pytest.approx(transformers_rows(folder, "classifier", texts), abs=1e-4)


def test_heads_of_32_go_in_pairs_whole_or_divided_among_threads(tmp_path):
    folder = saved_encoder(tmp_path, "bert", "reranker", hidden_size=128, max_position_embeddings=1024)
    texts = [*TEXTS, "the ferry leaves at nine " * 120]
    expected = transformers_rows(folder, "reranker", [QUERY] * len(texts), texts)[:, 0]
    with LLM(folder, **OPTIONS | {"threads": 2}) as llm:
        together = in_given_order(llm.rerank(QUERY, texts))
        assert together == pytest.approx(expected, abs=1e-3)
        assert in_given_order(llm.rerank(QUERY, texts[-1:])) == together[-1:]


@pytest.mark.parametrize("options", [{}, {"quantization": "int8"}])
def test_a_text_has_the_same_bits_in_any_batch(options, tmp_path):
    with LLM(saved_encoder(tmp_path, "modernbert", "classifier"), device="cpu", threads=1, **options) as llm:
        assert llm.classify(TEXTS * 60) == [llm.classify(text)[0] for text in TEXTS] * 60


def test_the_first_checkpoints_names_and_vocabulary_file_are_read(tmp_path):
    folder = saved_encoder(tmp_path, "bert", "classifier")
    with LLM(folder, **OPTIONS) as llm:
        expected = llm.classify([*TEXTS, "a [MASK]"])
    weights = load_file(folder / "model.safetensors")
    renamed = {
        name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): weights[name] for name in weights
    }
    save_file(renamed, folder / "model.safetensors")
    pieces = json.loads((folder / "tokenizer.json").read_bytes())["model"]["vocab"]
    (folder / "vocab.txt").write_text("".join(f"{piece}\r\n" for piece in pieces))
    for name in ("tokenizer.json", "tokenizer_config.json"):
        (folder / name).unlink()
    edit_config(folder, "layer_norm_eps", "type_vocab_size")
    with LLM(folder, **OPTIONS) as llm:
        assert llm.classify([*TEXTS, "a [MASK]"]) == expected
