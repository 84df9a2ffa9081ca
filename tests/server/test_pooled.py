"""The routes of embedders, rerankers and classifiers, over HTTP and as batch lines, against the library."""

import json
import re
import subprocess
import sys
import types
from pathlib import Path

import numpy as np
import openai
import pytest

from logitry import LLM
from logitry.cli import main
from logitry.contract.errors import LogitryError
from logitry.service.pooled import openai_ids
from tests.models.tiny_encoders import saved_encoder
from tests.refusals import refused
from tests.server.serving import serving

EMBEDDINGS, RERANK, CLASSIFY = "/v1/embeddings", "/v2/rerank", "/classify"
TEXTS, QUERY, LONG = ["the ferry leaves at nine.", "", "pear boat"], "ferry?", "pear " * 400
BODIES = {
    EMBEDDINGS: {"input": TEXTS},
    RERANK: {"query": QUERY, "documents": TEXTS},
    CLASSIFY: {"input": TEXTS},
}
KINDS = {EMBEDDINGS: "embedder", RERANK: "reranker", CLASSIFY: "classifier"}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return {kind: saved_encoder(tmp_path_factory.mktemp(kind), kind=kind) for kind in KINDS.values()}


@pytest.fixture(scope="module")
def library(folders):
    loaded = {kind: LLM(folder, threads=1) for kind, folder in folders.items()}
    yield types.SimpleNamespace(**loaded)
    for llm in loaded.values():
        llm.close()


@pytest.fixture(scope="module")
def mixed(folders, tiny_model):
    """The model that writes comes last."""
    models = [*(f"{kind}={folder}" for kind, folder in folders.items()), f"writer={tiny_model}"]
    with serving(models, "--allow-catalog-updates") as started:
        yield started
        assert "Traceback" not in started.log()


def post(server, route, **fields):
    return server.http.post(route, content=json.dumps(BODIES.get(route, {}) | fields))


def test_openais_client_gets_the_librarys_bits(mixed, library):
    for encoding in (openai.omit, "float"):  # left out, it asks for base64
        reply = mixed.client.embeddings.create(model="embedder", input=TEXTS, encoding_format=encoding, dimensions=8)
        openai.types.CreateEmbeddingResponse.model_validate(reply.model_dump())
        assert np.array_equal([each.embedding for each in reply.data], library.embedder.embed(TEXTS, dimensions=8))
        assert [each.index for each in reply.data] == [0, 1, 2]
        assert reply.usage.prompt_tokens == sum(len(library.embedder.tokenize(text)) for text in TEXTS)


def test_reranking(mixed, library):
    expected = [
        {"index": each.index, "relevance_score": each.probability, "document": {"text": each.text}}
        for each in library.reranker.rerank(QUERY, TEXTS)
    ]

    def results(route=RERANK, **fields):
        return post(mixed, route, **BODIES[RERANK] | fields).json()["results"]

    assert results() == results("/v1/rerank", top_n=0) == results(documents=[{"text": it} for it in TEXTS]) == expected
    assert results(top_n=1, return_documents=False) == [{key: expected[0][key] for key in ("index", "relevance_score")}]
    assert results(documents=[]) == []
    [entry] = results(documents=[{"id": 7, "body": "boat", "title": "pear"}], rank_fields=["title", "body"])
    assert entry == results(documents=["pear\nboat"])[0] | {"document": entry["document"]}
    assert entry["document"]["id"] == 7
    [cut] = results(documents=[LONG], max_tokens_per_doc=2)
    assert cut["relevance_score"] == results(documents=["pear pear"])[0]["relevance_score"]


@pytest.mark.parametrize(("use_activation", "number"), [(None, "probability"), (False, "score")])
def test_classifying(mixed, library, use_activation, number):
    data = post(mixed, CLASSIFY, use_activation=use_activation).json()["data"]
    for place, (entry, labels) in enumerate(zip(data, library.classifier.classify(TEXTS), strict=True)):
        by_name = {label.text: getattr(label, number) for label in labels}
        probs = [by_name[name] for name in ("low", "middle", "high")]
        assert entry == {"index": place, "label": labels[0].text, "probs": probs, "num_classes": 3}


def test_each_route_finds_its_model(mixed):
    assert {route: post(mixed, route).json()["model"] for route in KINDS} == KINDS
    assert mixed.answer()["model"] == "writer"
    assert "It can embed (/v1/embeddings), tokenize" in mixed.post(model="embedder").json()["error"]["message"]
    assert post(mixed, EMBEDDINGS, model="writer").json()["error"]["param"] == "model"
    assert post(mixed, "/tokenize", model="embedder", prompt="pear").json()["count"] == 3
    assert "not_for" not in mixed.http.put("/v1/catalogs/cities", json={"items": ["Oslo"]}).json()
    assert mixed.answer(guided_catalog="cities")["choices"][0]["text"].strip() == "Oslo"
    assert 'logitry_prompt_tokens_computed_total{model="embedder"}' in mixed.http.get("/metrics").text


@pytest.mark.parametrize(("route", "field"), [(EMBEDDINGS, "input"), (RERANK, "documents"), (CLASSIFY, "input")])
def test_a_long_text_is_cut_only_when_asked(mixed, route, field):
    texts = {field: ["pear", LONG]}
    error = post(mixed, route, **texts).json()["error"]
    assert (error["code"], error["param"]) == ("context_length_exceeded", field) and f"{field}[1]" in error["message"]
    short = post(mixed, route, **{field: ["pear"]}).json()["usage"]["prompt_tokens"]
    for asked, kept in [
        ({"truncate": True}, 160),
        ({"truncate_prompt_tokens": -1}, 160),
        ({"truncate_prompt_tokens": 9}, 9),
    ]:
        assert post(mixed, route, **texts, **asked).json()["usage"]["prompt_tokens"] == short + kept


@pytest.mark.parametrize("route", BODIES)
def test_any_bad_value_is_refused_by_name(mixed, route):
    fields = mixed.http.get("/openapi.json").json()["paths"][route]["post"]["requestBody"]
    for field in fields["content"]["application/json"]["schema"]["properties"].keys() - {"user"}:
        for value in (-2.5, {"a": 1}, [None], [[["a"]]], ["\ud800"], [{"text": "a", "b": float("nan")}], ["a"] * 2049):
            reply = post(mixed, route, **{field: value})
            assert reply.status_code == 400 and reply.json()["error"]["param"].startswith(field), (field, reply.text)
    assert post(mixed, route, truncate=False, truncate_prompt_tokens=4).json()["error"]["param"] == "truncate"
    assert post(mixed, route, stream=True).json()["error"]["param"] == "stream"


def test_the_models_own_ids_are_refused(mixed, library):
    ids = library.embedder.tokenize("pear boat")
    for given in (ids, [ids], [[10**6]], [[9906] * 150_001] * 2):
        assert "check_embedding_ctx_length=False" in post(mixed, EMBEDDINGS, input=given).json()["error"]["message"]


def test_ids_are_refused_where_their_vocabulary_cannot_be_had(library, monkeypatch):
    def fail(*_):
        raise LogitryError("no network")

    monkeypatch.setattr(openai_ids.Repository, "download", fail)
    with refused("input", "(no network). Send the text"):
        openai_ids.as_texts([[9906, 1917]], library.embedder._loaded)


@pytest.mark.parametrize("route", BODIES)
def test_a_batch_line_gets_the_servers_reply(mixed, folders, route, tmp_path):
    bodies = [BODIES[route], BODIES[route] | {"truncate": 3}, {"prompt": "a"}]
    urls = [route, route, "/v1/completions"]
    lines = [{"custom_id": str(place), "url": urls[place], "body": body} for place, body in enumerate(bodies)]
    source, output = tmp_path / "in.jsonl", tmp_path / "out.jsonl"
    source.write_text("\n".join(map(json.dumps, lines)))
    assert main(["batch", str(folders[KINDS[route]]), "-i", str(source), "-o", str(output), "--threads", "1"]) == 0
    good, *bad = sorted(map(json.loads, output.read_text().splitlines()), key=lambda record: record["custom_id"])
    key = "results" if route == RERANK else "data"
    assert good["response"]["body"][key] == post(mixed, route).json()[key]
    assert [record["error"]["param"] for record in bad] == ["truncate", "model"]


def test_a_catalogue_needs_a_model_that_writes(folders, tmp_path, capsys):
    (tmp_path / "cities.txt").write_text("Oslo\n")
    assert main(["serve", str(folders["embedder"]), "--port", "0", "--catalog", f"a={tmp_path}/cities.txt"]) == 1
    assert "--catalog" in capsys.readouterr().err


@pytest.mark.slow
def test_the_example_cites_what_it_retrieved(smollm):
    example = Path(__file__).parents[2] / "examples/cited_answer.py"
    with serving([smollm, "sentence-transformers/all-MiniLM-L6-v2", "cross-encoder/ms-marco-MiniLM-L6-v2"]) as server:
        printed = subprocess.check_output([sys.executable, example, server.url], text=True)
    answers = re.findall(r"Retrieved: (\w+), (\w+)\n.*?\[(\w+)\]\n", printed, re.DOTALL)
    assert [best for best, _, _ in answers] == ["bicycles", "weather"]
    assert all(cited in retrieved for *retrieved, cited in answers)
