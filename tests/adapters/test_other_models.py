"""Adapters of models that have an encoder, hear, see or pool, against PEFT."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import transformers

from logitry import SamplingParams
from logitry.contract.features import FeaturePrompt, Features
from tests.adapters.making import EVERYWHERE, save_adapter
from tests.adapters.random_files import write_adapter
from tests.checkpoints import load_oracle
from tests.encoder_decoder import tiny
from tests.engines import load
from tests.models.tiny_encoders import save_modules, saved_encoder
from tests.models.tiny_whisper import START, random_features, save_whisper
from tests.pooling.oracles import in_given_order
from tests.speech.tiny import bursts, save_tiny
from tests.tiers import slow
from tests.vision import cases

BACKENDS = ("native", "torch")
TEXTS = ["The ferry leaves at nine.", "A boat, " * 9, "x"]


def first_logprobs(llm, prompt, *adapters):
    """Of token 7 as the first of an output, twice over, so that the caches are used."""
    params = [SamplingParams(adapter=it, max_tokens=1, logprobs=0, allowed_token_ids=[7]) for it in adapters]
    requests = [llm._loaded.admit([prompt], each)[0] for each in params * 2]
    results = llm._run(requests[: len(params)]) + llm._run(requests[len(params) :])
    return [result.outputs[0].logprobs[0][7].logprob for result in results]


@pytest.mark.parametrize("kind", ["t5", slow("whisper")])
def test_an_encoder_and_its_decoder(kind, tmp_path):
    if kind == "whisper":
        config, base = save_whisper(tmp_path / "base").config, tmp_path / "base"
        oracle = transformers.WhisperForConditionalGeneration.from_pretrained(base).eval()
        prompt = FeaturePrompt(Features(random_features(config)), [START])
        inputs = {"input_features": torch.tensor(prompt.features.values.T[None])}
    else:
        base, prompt = tiny.saved(tiny.tiny_model(kind), tmp_path / "base"), tiny.random_source(30)
        oracle, inputs = tiny.oracle(base), {"input_ids": torch.tensor([prompt])}
    inputs["decoder_input_ids"] = torch.tensor([[START if kind == "whisper" else oracle.config.decoder_start_token_id]])
    plain = oracle(**inputs).logits[0, 0].log_softmax(0)[7].item()
    wanted = save_adapter(oracle, tmp_path / "adapter", **EVERYWHERE)(**inputs).logits[0, 0].log_softmax(0)[7].item()
    assert abs(wanted - plain) > 2e-3
    for backend in BACKENDS:
        with load(base, backend=backend, kv_cache_tokens=None) as llm:
            llm.add_adapter("a", tmp_path / "adapter")
            assert first_logprobs(llm, prompt, "a", None) == pytest.approx([wanted, plain] * 2, abs=2e-4), backend


@pytest.mark.slow
def test_every_request_of_a_transcription_has_it(tmp_path):
    save_tiny(tmp_path / "base")
    adapter, audio = write_adapter(tmp_path / "base", tmp_path / "adapter"), bursts(2)

    def heard(llm, **fields):
        return llm.transcribe(audio, SamplingParams(temperature=0, max_tokens=8, **fields), timestamps="word")

    with load(tmp_path / "base", kv_cache_tokens=None) as llm, load(adapter, kv_cache_tokens=None) as always:
        llm.add_adapter("a", adapter)
        assert heard(llm) != heard(llm, adapter="a") == heard(always)


def pooled(oracle, base):
    inputs = transformers.AutoTokenizer.from_pretrained(base)(TEXTS, padding=True, return_tensors="pt")
    with torch.no_grad():
        output = oracle(**inputs)
    if "logits" in output:
        return output.logits.numpy()
    return torch.nn.functional.normalize((output.last_hidden_state * inputs.attention_mask[..., None]).sum(1)).numpy()


def logits(llm, **adapter):
    return np.array(list(map(in_given_order, llm.classify(TEXTS, **adapter))))


@pytest.mark.parametrize("family", ["bert", slow("modernbert")])
def test_an_embedder(family, tmp_path):
    base = saved_encoder(tmp_path / "base", family)
    oracle = transformers.AutoModel.from_pretrained(base).eval()
    plain = pooled(oracle, base)
    wanted = pooled(save_adapter(oracle, tmp_path / "adapter", **EVERYWHERE), base)
    assert np.abs(wanted - plain).max() > 0.01
    for backend in BACKENDS:
        with load(base, backend=backend) as llm, ThreadPoolExecutor() as pool:
            llm.add_adapter("a", tmp_path / "adapter")
            found = list(pool.map(lambda name: llm.embed(TEXTS, adapter=name), ["a", None] * 3))
            assert np.array(found) == pytest.approx(np.array([wanted, plain] * 3), abs=1e-5), backend
    save_modules(tmp_path / "adapter", Pooling={"word_embedding_dimension": wanted.shape[1], "pooling_mode": "mean"})
    with load(tmp_path / "adapter") as llm:  # as sentence-transformers saves it, here with no Normalize
        vectors = llm.embed(TEXTS)
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    assert vectors / lengths == pytest.approx(wanted, abs=1e-5) and abs(lengths - 1).min() > 0.01


@pytest.mark.parametrize(("kind", "labels"), [("classifier", {}), ("embedder", {"num_labels": 5})])
def test_a_classifier_whose_head_was_trained(kind, labels, tmp_path):
    base = saved_encoder(tmp_path / "base", "roberta", kind)
    oracle = transformers.AutoModelForSequenceClassification.from_pretrained(base, **labels).eval()
    plain = pooled(oracle, base)
    wanted = pooled(save_adapter(oracle, tmp_path / "adapter", task_type="SEQ_CLS", **EVERYWHERE), base)
    with load(tmp_path / "adapter") as llm:
        assert logits(llm) == pytest.approx(wanted, abs=1e-4)
    if kind == "classifier":
        with load(base) as llm:
            llm.add_adapter("a", tmp_path / "adapter")
            assert logits(llm, adapter="a") == pytest.approx(wanted, abs=1e-4)
            assert logits(llm) == pytest.approx(plain, abs=1e-4)


@pytest.mark.parametrize("name", ["idefics3", slow("gemma3")])
def test_a_vision_stack_and_its_cached_vectors(name, tmp_path):
    base, given = cases.save_case(name, tmp_path / "base"), cases.prompt(cases.text(5), cases.crop(name, 1), [30, 31])
    oracles = {None: load_oracle(base)}
    for part, modules in {"all": "all-linear", "tower": r".*vision.*\.(fc1|v_proj)"}.items():
        oracles[part] = save_adapter(load_oracle(base), tmp_path / part, r=5, target_modules=modules)
    wanted = [cases.oracle_logprobs(name, oracle, given)[-1, 7] for oracle in oracles.values()]
    assert np.diff(sorted(wanted)).min() > 1e-3
    for backend in BACKENDS:
        with load(base, backend=backend) as llm:
            llm.add_adapter("all", tmp_path / "all")
            llm.add_adapter("tower", tmp_path / "tower")
            assert first_logprobs(llm, given, *oracles) == pytest.approx(wanted * 2, abs=2e-4), backend
