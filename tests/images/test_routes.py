"""Each dialect's own image part, through the official clients."""

import base64

import anthropic
import pytest

from logitry import SamplingParams
from tests.images.tiny import data_url, in_base64, noise, saved, user
from tests.server.serving import CHAT, LOOPBACK, MESSAGES, RESPONSES, serving

PHOTO = noise(45, 13)
TEXT = {"type": "text", "text": "What?"}
BLOCK = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": in_base64(PHOTO)}}


def chat_part(url):
    return {"type": "image_url", "image_url": {"url": url}}


def input_image(url):
    return {"type": "input_image", "image_url": url}


@pytest.fixture(scope="module")
def server(model):
    with serving(model, "--dtype", "float32", "--kv-cache-tokens", 4096, "--allowed-media-domains", "127.0.0.1") as it:
        yield it
        assert "Traceback" not in it.log()


def test_every_dialect_gives_the_librarys_answer(server, llm):
    [result] = llm.chat([user(PHOTO, "What?")], SamplingParams(temperature=0, max_tokens=8))
    expected, client = (result.outputs[0].text, len(result.prompt_token_ids)), server.client
    common, asked = {"model": server.model, "temperature": 0}, [user(chat_part(data_url(PHOTO)), TEXT)]
    reply = client.chat.completions.create(messages=asked, max_tokens=8, **common)
    assert (reply.choices[0].message.content, reply.usage.prompt_tokens) == expected
    assert server.http.post("/tokenize", json={"messages": asked}).json()["tokens"] == result.prompt_token_ids

    asked = [user(input_image(data_url(PHOTO)), TEXT | {"type": "input_text"})]
    response = client.responses.create(input=asked, max_output_tokens=8, **common)
    assert (response.output_text, client.responses.input_tokens.count(input=asked).input_tokens) == expected
    assert client.responses.input_items.list(response.id).data[0].content[0].detail == "auto"
    later = [*asked, {"role": "assistant", "content": response.output_text}, {"role": "user", "content": "Why?"}]
    continued = server.answer(RESPONSES, input="Why?", previous_response_id=response.id)
    assert continued["output"][0]["content"] == server.answer(RESPONSES, input=later)["output"][0]["content"]

    with anthropic.Anthropic(
        base_url=server.url, api_key="a", http_client=anthropic.DefaultHttpxClient(**LOOPBACK)
    ) as a:
        asked = {"model": server.model, "messages": [user(BLOCK, TEXT)]}
        message = a.messages.create(max_tokens=8, extra_body={"temperature": 0}, **asked)
        assert (message.content[0].text, a.messages.count_tokens(**asked).input_tokens) == expected


def test_a_conversation_about_a_large_photo_can_be_continued(server):
    url = "data:image/png;base64," + base64.b64encode(saved(PHOTO) + bytes(7 << 20)).decode()
    first = server.answer(RESPONSES, input=[user(input_image(url), TEXT | {"type": "input_text"})])
    second = server.answer(RESPONSES, input="Why?", previous_response_id=first["id"])
    assert second["store"] and second["usage"]["input_tokens"] > first["usage"]["input_tokens"]


def test_a_tools_result_may_be_an_image(server):
    call, tool = {"name": "look", "arguments": "{}"}, {"name": "look", "parameters": {"type": "object"}}
    hello, url = {"role": "user", "content": "Look."}, data_url(PHOTO)
    chat = [
        {"role": "assistant", "tool_calls": [{"id": "1", "type": "function", "function": call}]},
        {"role": "tool", "tool_call_id": "1", "content": [chat_part(url)]},
    ]
    items = [
        {"type": "function_call", "call_id": "1", **call},
        {"type": "function_call_output", "call_id": "1", "output": [input_image(url)]},
    ]
    blocks = [
        {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "look", "input": {}}]},
        user({"type": "tool_result", "tool_use_id": "1", "content": [BLOCK]}),
    ]
    prompts = [
        server.answer(route, return_token_ids=True, max_tokens=1, **{key: [hello, *turns]})["prompt_token_ids"]
        for route, key, turns in ((CHAT, "messages", chat), (RESPONSES, "input", items), (MESSAGES, "messages", blocks))
    ]
    assert prompts[0] == prompts[1] == prompts[2] and prompts[0].count(3) == 12
    tools = [{"type": "function", "function": tool}]  # whose instructions go before an image
    called = server.answer(CHAT, messages=[user(chat_part(url))], tools=tools, tool_choice="required", max_tokens=60)
    assert called["choices"][0]["message"]["tool_calls"][0]["function"]["name"] == "look"


def test_rank_and_decisions_see_the_image(server, llm):
    asked = {"messages": [user(chat_part(data_url(PHOTO)), TEXT)], "candidates": ["cat"]}
    [[ranked]] = server.http.post("/v1/rank", json=asked).json()["data"]
    assert ranked["score"] == llm.rank([user(PHOTO, "What?")], ["cat"])[0][0].score
    asked = {
        "input": [user(input_image(data_url(PHOTO)))],
        "questions": [{"type": "predicate", "instructions": "Red?"}],
    }
    [decided] = server.http.post("/v1/decisions", json=asked).json()["answers"]
    assert [decided] == llm.decide(**asked)
    assets = {"pic": {"type": "image", "format": "png", "data_base64": in_base64(PHOTO)}}
    asked = {"state": "pic", "assets": assets, "questions": {"red": {"type": "noul", "instructions": "Red?"}}}
    assert server.http.post("/v1/systemone", json=asked).json()["answers"]["red"]["noul"] == decided["probability"]
    in_a_question = {"questions": {"red": {"type": "noul", "instructions": "Is pic red?"}}}
    for fault in ({"state": "none"}, {"state": ["pic", "pic"]}, in_a_question):
        assert server.http.post("/v1/systemone", json=asked | fault).json()["error"]["param"] == "assets"


def test_no_route_reads_a_file_or_fetches_from_another_host(server, tmp_path):
    PHOTO.save(path := tmp_path / "photo.png")
    sources = {str(path): "no local file", path.as_uri(): "no local file"}
    sources[f"http://localhost:{server.port}/health"] = "--allowed-media-domains"
    sources[f"{server.url}/openapi.json"] = "not a JPEG"  # so that one is fetched
    for source, saying in sources.items():
        own, question = [user({"type": "image", "image": source})], [{"type": "predicate", "instructions": "a"}]
        bodies = [
            (CHAT, {"messages": [user(chat_part(source))]}),
            (CHAT, {"messages": own}),
            (CHAT, {"messages": [user("Hi")], "negative_prompt": own, "guidance_scale": 2}),
            ("/v1/completions", {"prompt": "Hi", "negative_prompt": own, "guidance_scale": 2}),
            ("/tokenize", {"messages": own}),
            (RESPONSES, {"input": [user(input_image(source))]}),
            (
                MESSAGES,
                {"max_tokens": 1, "messages": [user({"type": "image", "source": {"type": "url", "url": source}})]},
            ),
            ("/v1/rank", {"messages": own, "candidates": ["a"]}),
            ("/v1/decisions", {"input": own, "questions": question}),
        ]
        for route, body in bodies:
            response = server.http.post(route, json=body)
            assert response.status_code == 400 and saying in response.text, (route, source, response.text)


def test_the_conversations_of_a_request_share_its_limit(server):
    asked = {"messages": [[user(chat_part(data_url(PHOTO)))]] * 65, "candidates": ["cat"]}
    assert "limit of 64 images" in server.http.post("/v1/rank", json=asked).text


def test_the_card_says_what_the_model_takes(server):
    [card] = server.http.get("/v1/models").json()["data"]
    assert (card["input_modalities"], card["output_modalities"]) == (["text", "image"], ["text"])
