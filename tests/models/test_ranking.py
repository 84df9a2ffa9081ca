"""`rank` and `retrieve` on each kind of model, against transformers."""

import numpy as np
import pytest
import torch

from tests.checkpoints import load_oracle
from tests.encoder_decoder import tiny as encoder_decoders
from tests.engines import load
from tests.models.tiny import save_case

TEXTS = ["the cat", "the", "the cat sat on the mat", "the cow", "a hat"]
PROMPTS = [list(range(40, 250, 7)), [77]]
# Under this budget, the tree's spans are cut and take several steps.
BACKENDS = [{"backend": "native"}, {"backend": "native", "max_num_batched_tokens": 7}, {"backend": "torch"}]


def check(folder, logprobs_after, **options):
    with load(folder, kv_cache_tokens=512, **options) as llm:
        llm.add_catalog("texts", TEXTS)
        ends = [*llm.tokenize("\n"), 2]
        results = zip(PROMPTS, llm.rank(PROMPTS, TEXTS), llm.retrieve(PROMPTS, "texts", beam_width=10), strict=True)
        for prompt, ranked, found in results:
            assert [one.text for one in found] == [one.text for one in ranked]
            for one, same in zip(ranked, found, strict=True):
                tokens = llm.tokenize(one.text if "tokenizer" in options else f" {one.text}")
                logprobs = logprobs_after(prompt, tokens)
                expected = logprobs[np.arange(len(tokens)), tokens].sum() + logprobs[-1, ends].max()
                assert [one.logprob, same.logprob] == pytest.approx([expected] * 2, abs=2e-3)


@pytest.mark.parametrize("case", ["gemma4, experts", "lfm2, biases", "qwen3_5"])
def test_decoders(case, tmp_path):
    oracle = load_oracle(folder := save_case(case, tmp_path))

    @torch.no_grad()
    def logprobs_after(prompt, tokens):
        return oracle(torch.tensor([prompt + tokens])).logits[0, len(prompt) - 1 :].log_softmax(-1).numpy()

    for options in BACKENDS + [{"model_impl": "transformers"}] * case.startswith("gemma"):
        check(folder, logprobs_after, **options)


@pytest.mark.parametrize(("case", "forced"), [("t5", []), ("bart", [0])])
def test_encoder_decoders(case, forced, micro_model, tmp_path):
    model = encoder_decoders.tiny_model(case, vocab_size=500)
    folder = encoder_decoders.saved(
        model, tmp_path, **{"forced_bos_token_id": 0, "forced_eos_token_id": 2} if forced else {}
    )

    def logprobs_after(source, tokens):
        return encoder_decoders.oracle_logprobs(model, source, [*forced, *tokens, 0])[len(forced) :]

    for options in BACKENDS:
        check(folder, logprobs_after, tokenizer=micro_model, **options)
