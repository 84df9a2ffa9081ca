"""Models that pool, with real tokenizers, through llama.cpp's converter: each file against its own checkpoint."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download

from benchmarks.peers.models import llama_cpp_source
from logitry import LLM, LogitryError
from logitry.models import open_checkpoint
from logitry.models.files.hub import model_folder, read_json
from tests.checkpoints import SMOLLM
from tests.models.tiny_encoders import save_modules, saved_encoder
from tests.pooling.oracles import OPTIONS, QUERY, TEXTS, in_given_order

_MINILM = "sentence-transformers/all-MiniLM-L6-v2"
_TOKENIZERS = {"roberta": "FacebookAI/roberta-base", "xlm-roberta": "FacebookAI/xlm-roberta-base", "qwen3": SMOLLM}
CASES = [("roberta", "embedder"), ("xlm-roberta", "reranker"), ("distilbert", "classifier"), ("qwen3", "embedder")]


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    folders = {case: tmp_path_factory.mktemp("spelled") for case in (*CASES, ("bert", "reranker"), "real")}
    shutil.copytree(model_folder(_MINILM, None, with_weights=True), folders["real"], dirs_exist_ok=True)
    for family, kind in (*CASES, ("bert", "reranker")):
        folder, source = folders[family, kind], model_folder(_TOKENIZERS.get(family, _MINILM), None, with_weights=False)
        size = read_json(source / "config.json")["vocab_size"]
        saved_encoder(folder, family, kind, vocab_size=size)
        for name in ("tokenizer.json", "tokenizer_config.json"):
            shutil.copy(source / name, folder)
    # Without this file, the converter does not learn that runs of spaces count as one.
    shutil.copy(hf_hub_download(_TOKENIZERS["xlm-roberta"], "sentencepiece.bpe.model"), folders[CASES[1]])
    save_modules(folders["qwen3", "embedder"], Pooling={"pooling_mode_lasttoken": True}, Normalize=None)
    script = Path(__file__).with_name("convert.py")
    subprocess.run([sys.executable, script, llama_cpp_source(), *folders.values()], check=True)
    return folders


def results(model, kind):
    texts = [text for text in TEXTS if text]
    with LLM(model, **OPTIONS) as llm:
        if kind == "classifier":
            return {(place, it.text): it.score for place, labels in enumerate(llm.classify(texts)) for it in labels}
        return llm.embed(texts) if kind == "embedder" else in_given_order(llm.rerank(QUERY, texts))


@pytest.mark.parametrize("case", [*CASES, "real"], ids=str)
def test_a_converted_model_equals_its_checkpoint(converted, case):
    folder, kind = converted[case], "embedder" if case == "real" else case[1]
    assert not (folder / "error.txt").exists(), (folder / "error.txt").read_text()
    assert open_checkpoint(folder / "model.gguf").notes == ()
    assert results(folder / "model.gguf", kind) == pytest.approx(results(folder, kind), abs=1e-5)


def test_a_classifier_that_has_lost_its_pooler_is_refused(converted):
    with pytest.raises(LogitryError, match="pooler"):
        open_checkpoint(converted["bert", "reranker"] / "model.gguf")
