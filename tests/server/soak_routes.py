"""Embeddings, reranking, classifying, ranking, decisions, speech and the other dialects, with images and adapters."""

import contextlib
import random
import re
import socket

import pytest

from tests.adapters.random_files import write_adapter
from tests.images.tiny import data_url, in_base64, noise, save_seeing_model, user
from tests.media.recordings import wav
from tests.models.tiny_encoders import saved_encoder
from tests.server.crowd import crowd
from tests.server.serving import MESSAGES, RESPONSES, serving
from tests.speech.tiny import bursts, save_tiny

WORDS = ["the", "ferry", "leaves", "at", "nine.", "pear", "boat"]
VARYING = ("id", "created", "created_at", "usage", "model")
HEARING = [
    {},
    {"keywords": '["Ten", "25"]', "language": "de"},
    {"response_format": "verbose_json", "timestamp_granularities": "word"},
    {"guided_choice": '["ten", "two", "25"]', "n": "2"},  # which a long recording refuses
    {"temperature": "0.8", "seed": "1", "banned_words": '["ten"]'},
    {"stream": "true"},
]


def bodies(rng):
    """One or two for each route, after the model that is asked and the route."""

    def texts(fewest, most, words=30):
        return [" ".join(rng.choices(WORDS, k=rng.randint(1, words))) for _ in range(rng.randint(fewest, most))]

    [text], image = texts(1, 1), noise(rng.choice([10, 45]), 30, rng.randrange(3))
    choices = [{"value": word} for word in rng.sample(WORDS, 3)]
    questions = [{"type": "predicate", "instructions": each} for each in texts(1, 4, 5)]
    questions.append({"type": "choice", "instructions": "Which?", "choices": choices})
    candidates = list(dict.fromkeys(texts(2, 8, 4)))
    in_chat = [user({"type": "image_url", "image_url": {"url": data_url(image)}}, text)]
    in_input = [user({"type": "input_image", "image_url": data_url(image)}, {"type": "input_text", "text": text})]
    in_blocks = [user({"type": "image", "source": {"type": "base64", "data": in_base64(image)}}, text)]
    drawn = {"max_tokens": 8, "seed": rng.randrange(3)}

    yield "embedder", "/v1/embeddings", {"input": texts(1, 40)}
    yield "reranker", "/v1/rerank", {"query": rng.choice(WORDS), "documents": texts(1, 20)}
    yield "classifier", "/classify", {"input": texts(1, 10)}
    yield "seer", "/v1/rank", {"prompt": texts(1, 2), "candidates": candidates}
    yield "seer", "/v1/rank", {"messages": in_chat, "candidates": candidates}
    yield "seer", "/v1/decisions", {"input": rng.choice([text, in_input]), "questions": questions}
    yield "seer", RESPONSES, {"input": in_input} | drawn
    yield "seer", MESSAGES, {"messages": in_blocks} | drawn
    recording = wav(*bursts(rng.choice([1, 2, 7]), rng.randrange(4)))
    task = rng.choice(["transcriptions", "translations"])
    yield "listener", f"/v1/audio/{task}", {"file": recording, "max_tokens": "8"} | rng.choice(HEARING)


def keywords(model, body):
    """For httpx."""
    fields = {name: value for name, value in body.items() if name != "file"} | {"model": model}
    return {"files": {"file": body["file"]}, "data": fields} if "file" in body else {"json": fields}


def outcome(server, route, keywords):
    response = server.http.post(route, **keywords)
    if response.headers["content-type"] == "text/event-stream":
        return re.findall("^data: (.*)", response.text, re.MULTILINE)
    return response.json(object_hook=lambda found: {key: found[key] for key in found if key not in VARYING})


@contextlib.contextmanager
def unread(server, route, keywords):
    request = server.http.build_request("POST", route, **keywords)
    head = "".join(f"{name}: {value}\r\n" for name, value in request.headers.items())
    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        connection.sendall(f"POST {route} HTTP/1.1\r\n{head}\r\n".encode() + request.read())
        yield


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    kinds = ("embedder", "reranker", "classifier")
    found = {kind: saved_encoder(tmp_path_factory.mktemp(kind), kind=kind) for kind in kinds}
    save_tiny(whisper := tmp_path_factory.mktemp("whisper"))
    return found | {"seer": save_seeing_model(tmp_path_factory.mktemp("seer")), "listener": whisper}


@pytest.mark.parametrize("first", ["seer", "embedder", "listener"])
def test_each_answer_equals_its_lone_run_and_memory_is_level(first, folders, tmp_path):
    """The first model has an adapter, which each of its requests is also asked of."""
    listed = [each for seed in range(20) for each in bodies(random.Random(seed))]
    asked = [(route, keywords(model, body)) for model, route, body in listed]
    asked += [(route, keywords("tuned", body)) for model, route, body in listed if model == first]

    adapter = write_adapter(folders[first], tmp_path, matching=r"(_proj|\.fc\d|\.query|\.value)")
    models = [f"{name}={folders[name]}" for name in dict.fromkeys([first, *folders])]
    flags = ["--max-num-seqs", 24, "--kv-cache-tokens", 2048, "--threads", 2, "--adapter", f"tuned={adapter}"]
    with serving(models, *flags) as server:
        expected = [outcome(server, *call) for call in asked]
        errors = [each for each in expected if isinstance(each, dict) and each.get("error")]
        assert len(errors) < 8, errors
        untuned = [expected[place] for place, (model, *_) in enumerate(listed) if model == first]
        assert expected[len(listed) :] != untuned
        crowd(server, expected, lambda at: outcome(server, *asked[at]), lambda at, _: unread(server, *asked[at]))
