"""The shapes and meanings of replies, against the official client, the library and transformers."""

import asyncio
import json
from typing import Literal

import openai
import pydantic
import pytest
import transformers
from openai.types import Completion
from openai.types.chat import ChatCompletion, ChatCompletionChunk

from logitry import SamplingParams
from tests.checkpoints import EOS, load_oracle
from tests.server.serving import CHAT, COMPLETIONS, HELLO

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # the client says so of /v1/completions

DRAW = {"temperature": 1, "seed": 3}
FLAMINGO = "a🦩 é\u2028"
MIXES = {
    "greedy": {},
    "samples": DRAW | {"n": 3, "stop": ["e"], "max_tokens": 20},
    "best_of": DRAW | {"n": 2, "best_of": 5},
    "beams": {"beam_width": 4, "n": 3, "min_tokens": 2, "logit_bias": {EOS: 8}},
    "catalog": {"beam_width": 3, "n": 3, "guided_catalog": "cities"},
    "split characters": {"guided_regex": FLAMINGO, "max_tokens": 20},
    "no tokens": {"max_tokens": 0},
}


def added(total, part):
    """Strings and lists are joined, objects merged, and any other value replaces what was there."""
    if isinstance(total, dict) and isinstance(part, dict):
        return total | {key: added(total.get(key), value) for key, value in part.items()}
    if part is None:
        return total
    return total + part if isinstance(total, str | list) else part


@pytest.mark.parametrize("mix", ["greedy", "samples", "best_of", "beams"])
def test_both_routes_give_the_librarys_answer(server, llm, mix):
    fields = {"temperature": 0, "max_tokens": 8} | MIXES[mix]
    results = llm.generate("The capital of France is", SamplingParams(**fields))
    results += llm.chat(HELLO, SamplingParams(**fields))
    for route, result in zip((COMPLETIONS, CHAT), results, strict=True):
        answer = server.answer(route, return_token_ids=True, **fields)
        for choice, output in zip(answer["choices"], result.outputs, strict=True):
            assert (choice["message"]["content"] if route == CHAT else choice["text"]) == output.text
            for name in ("index", "token_ids", "finish_reason", "stop_reason", "score", "cumulative_logprob"):
                assert choice.get(name) == getattr(output, name)
        assert (answer if route == CHAT else choice)["prompt_token_ids"] == result.prompt_token_ids
        assert answer["usage"]["prompt_tokens"] == len(result.prompt_token_ids)
        assert answer["usage"]["completion_tokens"] == sum(len(output.token_ids) for output in result.outputs)


@pytest.mark.parametrize("mix", MIXES)
@pytest.mark.parametrize("route", [COMPLETIONS, CHAT])
def test_chunks_add_up_to_the_unstreamed_choices(server, route, mix):
    fields = MIXES[mix] | {"logprobs": 2, "return_token_ids": True}
    if route == COMPLETIONS:
        fields |= {"prompt": ["One,", "Two, three,"], "echo": True}
    *chunks, last = server.chunks(route, stream_options={"include_usage": True}, **fields)
    answer = server.answer(route, **fields)
    totals = {}
    for chunk in chunks:
        assert (chunk["id"], chunk["usage"]) == (last["id"], None)
        [choice] = chunk["choices"]
        if route == CHAT:
            ChatCompletionChunk.model_validate(chunk)
            choice["message"] = choice.pop("delta")
        totals[choice["index"]] = added(totals.get(choice["index"]), choice)
    assert [totals[index] for index in sorted(totals)] == answer["choices"]
    assert (last["choices"], last["usage"]["total_tokens"]) == ([], answer["usage"]["total_tokens"])


def test_replies_have_the_official_types(server):
    Completion.model_validate(server.answer(logprobs=3, n=2, **DRAW), strict=True)
    ChatCompletion.model_validate(server.answer(CHAT, logprobs=True, top_logprobs=3, n=2, **DRAW), strict=True)
    [card] = server.http.get("/v1/models").json()["data"]
    assert openai.types.Model.model_validate(card, strict=True).max_model_len == 512


def test_an_echo_scores_the_prompt_as_transformers_does(server, tiny_model):
    import torch

    prompt = server.http.post("/tokenize", json={"prompt": "Paris is the capital of France."}).json()["tokens"]
    with torch.no_grad():
        expected = load_oracle(tiny_model)(torch.tensor([prompt])).logits[0].log_softmax(-1)
    [choice] = server.answer(prompt=[prompt], echo=True, logprobs=1, max_tokens=0)["choices"]
    scores, tops = choice["logprobs"]["token_logprobs"], choice["logprobs"]["top_logprobs"]
    assert (choice["text"], scores[0], tops[0]) == ("Paris is the capital of France.", None, None)
    assert scores[1:] == pytest.approx(expected[range(len(prompt) - 1), prompt[1:]].tolist(), abs=1e-3)
    assert [max(top.values()) for top in tops[1:]] == pytest.approx(expected[:-1].amax(-1).tolist(), abs=1e-3)


def test_offsets_count_characters_of_the_text(server):
    fields = {"prompt": f"{FLAMINGO} then<|im_end|>", "echo": True, "logprobs": 0, "max_tokens": 30}
    [choice] = server.answer(guided_regex=f"{FLAMINGO} and more", **fields)["choices"]
    *tokens, end = zip(choice["logprobs"]["tokens"], choice["logprobs"]["text_offset"], strict=True)
    assert end == ("<|im_end|>", len(choice["text"]))
    assert any(token.startswith("bytes:\\x") for token, _ in tokens)
    for token, offset in tokens:
        assert token.startswith("bytes:") or choice["text"].startswith(token, offset)


def test_chat_logprobs_spell_the_text_in_bytes(server):
    [choice] = server.answer(CHAT, logprobs=True, top_logprobs=4, **MIXES["split characters"])["choices"]
    *entries, _ = choice["logprobs"]["content"]
    assert bytes(byte for entry in entries for byte in entry["bytes"]).decode() == FLAMINGO
    for entry in entries:
        values = [top["logprob"] for top in entry["top_logprobs"]]
        assert len(values) == 4 and values == sorted(values, reverse=True)


def test_prompt_logprobs_are_the_librarys(server, llm):
    [result] = llm.chat(HELLO, SamplingParams(prompt_logprobs=2, max_tokens=1))
    for reply in (server.answer(CHAT, prompt_logprobs=2), server.chunks(CHAT, prompt_logprobs=2)[0]):
        first, *rest = reply["prompt_logprobs"]
        assert first is None
        assert [[(int(token), each["rank"]) for token, each in entry.items()] for entry in rest] == [
            [(token, each.rank) for token, each in entry.items()] for entry in result.prompt_logprobs[1:]
        ]


@pytest.mark.parametrize(
    ("spelt", "plain"),
    [
        ({"use_beam_search": True, "n": 3}, {"beam_width": 3, "n": 3}),
        ({"use_beam_search": True, "best_of": 3}, {"beam_width": 3}),
        ({"max_tokens": None, "max_completion_tokens": 3}, {"max_tokens": 3}),
        ({"structured_outputs": {"regex": "[0-9]+", "json": None}}, {"guided_regex": "[0-9]+"}),
        ({"structured_outputs": {"choice": ["a", "b"]}}, {"guided_choice": ["a", "b"]}),
        ({"structured_outputs": {"grammar": 'root ::= "ab"'}}, {"guided_regex": "ab"}),
        ({"structured_outputs": {"json": '{"type": "integer"}'}}, {"guided_json": {"type": "integer"}}),
        ({"structured_outputs": {"json_object": True}}, {"guided_json": {"type": "object"}}),
        ({"response_format": {"type": "json_object"}}, {"guided_json": {"type": "object"}}),
        ({"response_format": {"type": "text"}, "user": "u", "store": False, "seed": None, "tools": []}, {}),
        ({"messages": [{"role": "user", "content": [{"type": "text", "text": "Say hi."}]}]}, {}),
        ({"messages": [{"role": "developer", "content": "Hm"}]}, {"messages": [{"role": "system", "content": "Hm"}]}),
    ],
)
def test_other_spellings(server, spelt, plain):
    assert server.answer(CHAT, **spelt)["choices"] == server.answer(CHAT, **plain)["choices"]


def test_max_tokens_defaults_to_sixteen_on_completions_only(server):
    fields = {"max_tokens": None, "ignore_eos": True}
    assert server.answer(**fields)["usage"]["completion_tokens"] == 16
    assert server.answer(CHAT, **fields)["usage"]["total_tokens"] == 512


def test_usage_counts_cached_tokens(server):
    first, again = (server.answer(prompt=list(range(3000, 3100)))["usage"] for _ in range(2))
    assert first["prompt_tokens_details"]["cached_tokens"] == 0
    assert 64 <= again["prompt_tokens_details"]["cached_tokens"] < 100


def test_tokenize_and_detokenize_agree_with_transformers(server, tiny_model):
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_model)
    tokens = tokenizer.encode(FLAMINGO)
    found = server.http.post("/tokenize", json={"prompt": FLAMINGO}).json()
    assert found == {"count": len(tokens), "max_model_len": 512, "tokens": tokens}
    assert server.http.post("/detokenize", json={"tokens": tokens}).json() == {"prompt": FLAMINGO}
    messages = [*HELLO, {"role": "assistant", "content": "Well,"}]
    for options in ({"add_generation_prompt": True}, {"add_generation_prompt": False, "continue_final_message": True}):
        expected = tokenizer.apply_chat_template(messages, **options)["input_ids"]
        assert server.http.post("/tokenize", json={"messages": messages} | options).json()["tokens"] == expected
        assert server.answer(CHAT, messages=messages, return_token_ids=True, **options)["prompt_token_ids"] == expected


def test_the_clients_parse_and_stream_helpers(server):
    class Verdict(pydantic.BaseModel):
        label: Literal["yes", "no"]
        sure: bool

    request = {"model": server.model, "messages": HELLO, "response_format": Verdict, "n": 3, "logprobs": True} | DRAW
    whole = server.client.chat.completions.parse(**request)
    with server.client.chat.completions.stream(**request) as stream:
        streamed = stream.get_final_completion()
    for one, other in zip(whole.choices, streamed.choices, strict=True):
        assert isinstance(one.message.parsed, Verdict)
        assert (one.message.parsed, one.logprobs.content) == (other.message.parsed, other.logprobs.content)


def test_the_async_client_gets_each_streams_own_answer(server):
    async def ask(client, seed):
        stream = await client.completions.create(model=server.model, prompt="Once", seed=seed, stream=True)
        return "".join([chunk.choices[0].text async for chunk in stream])

    async def ask_all():
        http = openai.DefaultAsyncHttpxClient(trust_env=False)
        async with openai.AsyncOpenAI(base_url=f"{server.url}/v1", api_key="none", http_client=http) as client:
            return await asyncio.gather(*(ask(client, seed) for seed in range(16)))

    alone = [server.client.completions.create(model=server.model, prompt="Once", seed=seed) for seed in range(16)]
    assert asyncio.run(ask_all()) == [reply.choices[0].text for reply in alone]


def test_when_every_output_fails_the_request_does(server):
    fields = {"allowed_token_ids": [500], "no_repeat_ngram_size": 1, "n": 2} | DRAW
    response = server.post(**fields)
    assert response.status_code == 400 and "no_repeat_ngram_size" in response.json()["error"]["message"]
    assert server.chunks(**fields)[-1] == response.json()
    with pytest.raises(openai.APIError, match="no_repeat_ngram_size"):
        list(server.client.completions.create(model=server.model, prompt="a", stream=True, extra_body=fields))


def test_when_some_outputs_fail_only_their_choices_do(server):
    fields = {"prompt": [[500], [501]], "allowed_token_ids": [500], "no_repeat_ngram_size": 1, "max_tokens": 1}
    failed, fine = server.answer(**fields)["choices"]
    assert (failed["finish_reason"], fine["finish_reason"]) == ("error", "length")
    assert "allowed_token_ids" in failed["stop_reason"]


def test_a_stream_is_ascii(server):
    """Some clients split a stream at every Unicode line break."""
    response = server.post(stream=True, **MIXES["split characters"])
    assert response.content.isascii() and json.dumps("\u2028").strip('"') in response.text
