"""Real encoder-decoder models on real text. `make test-seq2seq` runs this, and prints the figures."""

import functools
import json

import pytest
from sacrebleu import corpus_chrf

from benchmarks.encoder_decoder import engines
from benchmarks.encoder_decoder.tasks import ARTICLES, SENTENCES, TASKS
from logitry import LLM
from logitry.models.files.hub import model_folder
from logitry.resources.machine import usable_cores

T5, FLAN, BART = TASKS["translate"].model, "google/flan-t5-small", TASKS["summarise"].model


@pytest.mark.parametrize(
    ("model", "texts", "width"),
    [(T5, SENTENCES[:100], 1), (T5, SENTENCES[:100], 4), (FLAN, SENTENCES[:20], 4), (BART, ARTICLES, None)],
    ids=["t5-greedy", "t5-beams", "flan-t5", "bart"],
)
def test_float32_equals_transformers(cache, model, texts, width):
    """transformers' outputs take minutes, so they are kept until `--cache-clear`."""
    with LLM(model, device="cpu", dtype="float32") as llm:
        fields = {"beam_width": width if width > 1 else None, "max_tokens": 128} if width else {}
        results = llm.generate(texts, llm.default_params(**fields))
    folder, key = model_folder(model, None, with_weights=True), f"encoder_decoder/{model}/{width}"
    sources, settings = [result.prompt_token_ids for result in results], {"num_beams": width, "max_new_tokens": 128}
    if (kept := cache.get(key, [None]))[0] != sources:
        generate = engines.transformers(str(folder), "float32", usable_cores(), settings if width else {}, batch=10)
        cache.set(key, kept := [sources, generate(sources)])
    assert [result.outputs[0].token_ids for result in results] == kept[1]


@functools.cache
def translations(model, width, **options):
    with LLM(model, device="cpu", **options) as llm:
        params = llm.default_params(beam_width=width, max_tokens=128)
        return [result.outputs[0].text for result in llm.generate(SENTENCES, params)]


@pytest.mark.parametrize("options", [{"dtype": "bfloat16"}, {"quantization": "int8"}], ids=json.dumps)
def test_fewer_bits_stay_within_one_chrf(options):
    reference = [translations(T5, 2, dtype="float32")]
    exact, ours = (
        corpus_chrf(translations(T5, 4, **each), reference).score for each in ({"dtype": "float32"}, options)
    )
    print(f"chrF at width 4, against float32 at width 2: {exact:.2f} in float32, {ours:.2f} with {options}")
    assert ours >= exact - 1
