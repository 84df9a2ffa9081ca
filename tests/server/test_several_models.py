"""Several models behind one server."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import anthropic
import httpx
import pytest

from logitry import LogitryError
from logitry.backends import footprint
from logitry.resources import machine
from logitry.server.models import Models
from logitry.service.abilities import NEEDED_BY
from logitry.service.endpoints import ROUTES
from logitry.service.options import ServeOptions
from tests.refusals import refused
from tests.server.serving import CHAT, COMPLETIONS, HELLO, KEY, MESSAGES, RESPONSES


def test_models_are_named(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "lr=0.1").mkdir()
    named = ServeOptions().named_models(["org/a", "org/b=org/c:Q4_0", "lr=0.1", "d=lr=0.1"])
    assert named == {"org/a": "org/a", "org/b": "org/c:Q4_0", "lr=0.1": "lr=0.1", "d": "lr=0.1"}
    assert ServeOptions(served_model_name="x").named_models(["a", "b"]) == {"x": "a", "b": "b"}
    for listed in (["a", "a=b"], ["=a"], ["a="]):
        with refused("model", "NAME=MODEL"):
            ServeOptions().named_models(listed)
    with refused("served_model_name", "already named"):
        ServeOptions(served_model_name="x").named_models(["a=b"])


def test_a_route_goes_to_the_named_model_or_the_first_that_can_serve_it(team):
    assert NEEDED_BY.keys() == set(ROUTES)
    routes = (COMPLETIONS, CHAT, RESPONSES, MESSAGES)
    assert [team.answer(route)["model"] for route in routes] == ["plain", "chatty", "chatty", "chatty"]
    assert team.answer(model="chatty", prompt=[40_000])["model"] == "chatty"
    assert team.post(prompt=[40_000]).status_code == 400
    for route in routes[1:]:
        reply = team.post(route, model="plain")
        assert reply.status_code == 400
        assert "no chat template" in reply.text and "It can complete (/v1/completions), rank" in reply.text
    assert "'plain', 'chatty' are" in team.post(model="third").json()["error"]["message"]
    assert [team.post(model=model).json()["error"]["param"] for model in (7, [], "")] == ["model"] * 3


def test_both_clients_list_the_models(team):
    abilities = {card.id: "chat" in card.abilities for card in team.client.models.list()}
    assert abilities == {"plain": False, "chatty": True}
    http = anthropic.DefaultHttpxClient(trust_env=False)
    with anthropic.Anthropic(
        base_url=team.url, api_key=KEY, http_client=http, _strict_response_validation=True
    ) as client:
        assert [card.max_input_tokens for card in client.models.list()] == [512, 131_072]
        assert client.models.retrieve("chatty").display_name == "chatty"
        assert client.beta.messages.count_tokens(model="chatty", messages=HELLO).input_tokens  # with ?beta=true
    assert httpx.head(team.url, trust_env=False).status_code == 200


def test_busy_models_answer_as_they_do_alone(team):
    cases = [{"model": model, "temperature": 1, "seed": 3, "max_tokens": 30} for model in ("plain", "chatty")]
    alone = [team.answer(**case)["choices"] for case in cases]
    with ThreadPoolExecutor(2) as clients:
        assert [reply["choices"] for reply in clients.map(lambda case: team.answer(**case), cases * 3)] == alone * 3


def test_every_model_has_a_change_of_the_catalogues(team):
    def texts():
        replies = (team.post(model=model, guided_catalog="shop", max_tokens=20) for model in ("plain", "chatty"))
        return [reply.json()["choices"][0]["text"] if reply.is_success else None for reply in replies]

    path = "/v1/catalogs/shop"
    team.http.put(path, json={"items": ["tea"], "ids": [1]})
    team.http.patch(path, json={"items": ["jam"], "ids": [2], "remove_ids": [1]})
    assert texts() == ["jam", "jam"]
    team.http.delete(path)
    assert texts() == [None, None]


def test_a_model_that_refuses_a_change_keeps_no_stale_catalogue(tiny_model, micro_model):
    options = ServeOptions(threads=1, kv_cache_tokens=1024)
    with contextlib.closing(Models({"large": tiny_model, "small": micro_model}, options)) as models:
        assert "not_for" not in models.change_catalog("PUT /v1/catalogs/a", b'{"items": [[5]]}')
        assert [*models.change_catalog("PUT /v1/catalogs/a", b'{"items": [[40000]]}')["not_for"]] == ["small"]
        assert [len(each.runtime.catalogs.all()) for each in models.by_name.values()] == [1, 0]


def test_models_share_out_the_default_memory(micro_model, long_model, monkeypatch):
    def runtimes(*sources, **options):
        with contextlib.closing(
            Models(dict(zip("abc", sources, strict=False)), ServeOptions(threads=1, **options))
        ) as m:
            return [each.runtime for each in m.by_name.values()]

    monkeypatch.setattr(footprint, "free_memory", lambda: free - machine.held_back_memory())
    free = 2**28
    [alone] = runtimes(micro_model)
    assert [each.num_slots for each in runtimes(*[micro_model] * 3)] == pytest.approx([alone.num_slots / 3] * 3, 0.02)
    with machine.holding_back(free // 2):  # for another replica
        for count in (1, 2):
            assert runtimes(*[micro_model] * count)[0].num_slots == pytest.approx(alone.num_slots / 2 / count, 0.02)
    assert [each.max_model_len for each in runtimes(micro_model, long_model, max_model_len=1000)] == [512, 1000]
    free = 1000
    with pytest.raises(LogitryError, match=r"the models' weights take .* in all"):
        runtimes(micro_model, micro_model)


def test_requests_are_counted_under_labels_that_no_client_chooses(team):
    before = team.samples("requests_total")
    team.answer(CHAT)
    team.post(top_p=7)
    for name in "ab":
        team.post(model=name)
        team.http.get(f"/{name}")
        team.http.get(f"{RESPONSES}/{name}")
    assert httpx.get(f"{team.url}/metrics", trust_env=False).status_code == 401
    rises = {labels: count - before.get(labels, 0) for labels, count in team.samples("requests_total").items()}
    assert {labels: rise for labels, rise in rises.items() if rise} == {
        ("chatty", CHAT, "200"): 1,
        ("plain", COMPLETIONS, "400"): 1,
        ("", COMPLETIONS, "404"): 2,
        ("", "other", "404"): 2,
        ("", "/v1/responses/{response_id}", "404"): 2,
        ("", "/metrics", "401"): 1,
        ("", "/metrics", "200"): 1,
    }
