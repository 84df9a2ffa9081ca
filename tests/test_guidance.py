"""Classifier-free guidance, against transformers, and on every kind of cache."""

import numpy as np
import pytest

from logitry import InvalidRequest, SamplingParams
from tests.checkpoints import oracle_beams, save_tiny_model
from tests.encoder_decoder import tiny
from tests.engine.speculation.liar import lying_llm
from tests.engines import PLAIN_LOOP, SMALL, load
from tests.models.tiny import FULL, SLIDING, save_case
from tests.server.serving import CHAT, HELLO, MESSAGES, RESPONSES, serving
from tests.tiers import slow

TOKENS = np.random.default_rng(0).integers(20, 300, 80).tolist()
PROMPT, NEGATIVE = TOKENS[:9], TOKENS[40:60]


def outputs(llm, prompt=PROMPT, **fields):
    return llm.generate(prompt, SamplingParams(**{"max_tokens": 10, "temperature": 0} | fields))[0].outputs


@pytest.fixture(scope="module", params=["native", "torch"])
def llm(request, micro_model):
    with load(micro_model, backend=request.param, max_num_batched_tokens=7) as llm:
        yield llm


@pytest.mark.parametrize("negative", [NEGATIVE, None], ids=["negative", "last token"])
def test_greedy_equals_transformers(llm, micro_oracle, negative):
    import torch

    same = {"guidance_scale": 2.5, "repetition_penalty": 1.3}
    given = {"negative_prompt_ids": torch.tensor([negative])} if negative else {}
    found = micro_oracle.generate(torch.tensor([PROMPT]), do_sample=False, max_new_tokens=10, **same, **given)
    for hook in ([], [lambda prompt, output, logits: logits]):
        [output] = outputs(llm, negative_prompt=negative, logits_processors=hook, **same)
        assert output.token_ids == found[0, len(PROMPT) :].tolist() != outputs(llm)[0].token_ids


def test_each_beam_has_its_own_negative_row(llm, micro_oracle):
    """transformers' own processor does not reorder its cache, so this one runs each beam anew."""
    import torch

    def guide(sequences, scores):
        rows = torch.cat([torch.tensor([NEGATIVE] * len(sequences)), sequences[:, len(PROMPT) :]], 1)
        negative = micro_oracle(rows).logits[:, -1].log_softmax(-1)
        return 2 * (scores - negative) + negative

    found = outputs(llm, negative_prompt=NEGATIVE, guidance_scale=2, beam_width=3, n=3, min_tokens=10)
    expected = oracle_beams(micro_oracle, PROMPT, 3, max_new_tokens=10, min_new_tokens=10, logits_processor=[guide])
    assert [(output.token_ids, pytest.approx(output.score, abs=1e-4)) for output in found] == expected


def test_logprobs_stay_the_models_own(llm):
    [guided] = outputs(llm, negative_prompt=NEGATIVE, guidance_scale=3, logprobs=2, max_tokens=1)
    [plain] = outputs(llm, logprobs=2, max_tokens=1)
    assert all(
        guided.logprobs[0][token].logprob == pytest.approx(it.logprob) for token, it in plain.logprobs[0].items()
    )


def test_pairs_that_are_split_between_chunks_of_logits(micro_llm):
    many = outputs(micro_llm, negative_prompt=NEGATIVE, guidance_scale=2, n=150, seed=0, temperature=1, max_tokens=3)
    assert many[:3] == outputs(
        micro_llm, negative_prompt=NEGATIVE, guidance_scale=2, n=3, seed=0, temperature=1, max_tokens=3
    )
    greedy = outputs(micro_llm, negative_prompt=NEGATIVE, guidance_scale=2, n=150, max_tokens=3)
    assert len({tuple(output.token_ids) for output in greedy}) == 1


def test_messages_go_through_the_chats_template(micro_llm):
    asked, away = ([{"role": "user", "content": text}] for text in ("Be kind.", "Be rude."))
    template, fields = {"add_generation_prompt": False}, {"guidance_scale": 9, "temperature": 0, "max_tokens": 8}
    params = SamplingParams(negative_prompt=away, **fields)
    for given in ({}, template):
        prompt, negative = (micro_llm.render_chat(each, **given) for each in (asked, away))
        expected = outputs(micro_llm, prompt, negative_prompt=negative, **fields)
        assert micro_llm.chat(asked, params, **given)[0].outputs == expected
        assert "".join(delta.text for delta in micro_llm.stream(asked, params, **given)) == expected[0].text
    with pytest.raises(InvalidRequest, match="negative_prompt: "):
        outputs(micro_llm, negative_prompt=[{"content": "a"}], guidance_scale=2)


@pytest.mark.slow
def test_over_http(micro_model, micro_llm):
    fields = {"negative_prompt": [{"role": "user", "content": "Be rude."}], "guidance_scale": 9}
    [expected] = micro_llm.chat(HELLO, SamplingParams(temperature=0, max_tokens=8, **fields))[0].outputs
    with serving(micro_model, "--dtype", "float32") as server:
        assert server.answer(CHAT, return_token_ids=True, **fields)["choices"][0]["token_ids"] == expected.token_ids
        assert server.post(MESSAGES, **fields).status_code == server.post(RESPONSES, **fields).status_code == 200
        healing = {"prompt": "in th", "token_healing": True, "logit_bias": {micro_llm.tokenize(" that")[0]: 100}}
        [choice] = server.answer(echo=True, logprobs=0, max_tokens=2, **healing)["choices"]
    assert (choice["text"], choice["logprobs"]["text_offset"]) == ("in that that", [0, 2, 7])


def saved(kind, folder):
    if kind == "sliding":
        config = {"sliding_window": 8, "layer_types": [SLIDING, FULL], "num_hidden_layers": 2}
        return save_tiny_model(folder, "gemma3_text", vocab_size=500, **config)
    return save_case("qwen3_5", folder) if kind == "recurrent" else tiny.saved(tiny.tiny_model("t5"), folder)


@pytest.mark.parametrize(
    ("kind", "backend"),
    [
        ("sliding", "native"),
        ("recurrent", "native"),
        ("source", "native"),
        slow("recurrent", "torch"),
    ],
)
def test_no_scheduling_changes_an_answer(kind, backend, tmp_path):
    searches = [{"temperature": 0}, {"n": 2, "seed": 1}, {"beam_width": 2, "n": 2}]
    negatives = [NEGATIVE, None, TOKENS[:38], TOKENS[:36]]  # the last two share cached segments with the prompts
    fields = {"max_tokens": 18, "ignore_eos": True}
    params = [
        SamplingParams(negative_prompt=it, guidance_scale=2, **fields, **each) for each in searches for it in negatives
    ]
    params = [
        each for pair in zip(params, [SamplingParams(temperature=0, **fields)] * 12, strict=True) for each in pair
    ]
    prompts, model = [TOKENS[: 33 + number % 5] for number in range(len(params))], saved(kind, tmp_path)
    tight = {"kv_cache_tokens": 150, "max_num_batched_tokens": 13, "max_num_seqs": 7, "num_scheduler_steps": 2}

    def tokens(results):
        return [[output.token_ids for output in result.outputs] for result in results]

    with load(model, backend=backend, **PLAIN_LOOP) as llm:
        expected = tokens(llm.generate(*each)[0] for each in zip(prompts, params, strict=True))
    with lying_llm(model, backend=backend, **SMALL | tight) as llm:
        for _ in ("cold", "with the prefix cache filled"):
            assert tokens(llm.generate(prompts, params)) == expected
        stats = llm.stats()
    assert stats["preemptions_total"] and stats["tokens_accepted_total"] and not stats["kv_tokens_used"]


def test_an_encoder_reads_the_negative_prompt(tmp_path):
    model, tokens = tiny.tiny_model("t5"), []
    for _ in range(6):
        own, negative = (tiny.oracle_logprobs(model, source, [*tokens, 0])[-1] for source in (PROMPT, NEGATIVE))
        tokens.append(int(np.argmax(4 * (own - negative) + negative)))
    with load(tiny.saved(model, tmp_path)) as llm:
        assert (
            outputs(llm, negative_prompt=NEGATIVE, guidance_scale=4, max_tokens=6, ignore_eos=True)[0].token_ids
            == tokens
        )


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"negative_prompt": "a"}, "negative_prompt needs a guidance_scale"),
        ({"negative_prompt": [], "guidance_scale": 2}, "negative_prompt may not be empty"),
        ({"negative_prompt": [999], "guidance_scale": 2}, "negative_prompt has token id 999"),
        ({"negative_prompt": [20] * 510, "guidance_scale": 2}, "negative_prompt's 510 tokens plus max_tokens"),
        ({"guidance_scale": 2, "beam_width": 1000}, "with the negative prompt, in 2000 rows can never fit"),
    ],
)
def test_refusals(micro_llm, fields, message):
    with pytest.raises(InvalidRequest, match=message):
        outputs(micro_llm, **fields)


def test_pairs_that_can_never_run_are_refused(tmp_path):
    with load(saved("recurrent", tmp_path), max_num_seqs=6, recurrent_states=6) as llm:
        assert outputs(llm, guidance_scale=2, beam_width=2)
        for width, message in ((3, "takes 8 states"), (4, "takes 8 rows")):
            with pytest.raises(InvalidRequest, match=message):
                outputs(llm, guidance_scale=2, beam_width=width)
