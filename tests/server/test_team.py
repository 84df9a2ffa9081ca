"""Several keys, several models, and what the server says of itself."""

import asyncio
import contextlib
import itertools
import json
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import anthropic
import httpx
import openai
import pytest
from prometheus_client.parser import text_string_to_metric_families

from logitry import LogitryError
from logitry.backends import footprint
from logitry.cli import main
from logitry.resources import machine
from logitry.server import preparation
from logitry.server.models import Models
from logitry.server.relay import Uploads
from logitry.service.abilities import NEEDED_BY
from logitry.service.bodies import limits
from logitry.service.bodies.errors import Refusal
from logitry.service.endpoints import ROUTES
from logitry.service.options import ServeOptions
from tests.refusals import refused
from tests.server.serving import (
    CHAT,
    COMPLETIONS,
    ENDLESS,
    HELLO,
    KEY,
    MESSAGES,
    RESPONSES,
    edited_copy,
    serving,
    unread,
    wait_until,
)

OTHER = {"Authorization": "Bearer other"}


@pytest.fixture(scope="module")
def plain_model(micro_model, tmp_path_factory):
    """With no chat template."""
    folder = edited_copy(micro_model, tmp_path_factory.mktemp("plain"))
    (folder / "chat_template.jinja").unlink(missing_ok=True)
    path = folder / "tokenizer_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"chat_template": None}))
    return folder


@pytest.fixture(scope="module")
def team(plain_model, long_model):
    flags = ["--api-key", KEY, "--api-key", "other", "--allow-catalog-updates", "--kv-cache-tokens", 262_144]
    flags += ["--max-num-seqs", 2, "--max-waiting-requests", 4]
    quick = "from logitry.service.bodies import limits; limits.MAX_SILENT_SECONDS = 0.005"
    with serving([f"plain={plain_model}", f"chatty={long_model}"], *flags, key=KEY, prelude=quick) as started:
        yield started
        assert "Traceback" not in started.log()


def samples(server, name):
    families = text_string_to_metric_families(server.http.get("/metrics").text)
    found = (each for family in families for each in family.samples if each.name == f"logitry_{name}")
    return {tuple(value for _, value in sorted(each.labels.items())): each.value for each in found}


@contextlib.contextmanager
def busy(server, prompts):
    """The first key fills the second model's rows, and the rest of its prompts wait."""
    with unread(server, model="chatty", prompt=["a"] * prompts, **ENDLESS):
        wait_until(lambda: samples(server, "requests_waiting")["chatty",] == prompts - 2)
        yield
    wait_until(lambda: not any(samples(server, "kv_tokens_used").values()))


def test_keys_are_lines_or_a_list():
    for given in ("a\nb", "\ufeffa \r\n\r\n b\r\na\n", ["a", "b"]):
        assert ServeOptions.checked({"api_key": given}).api_key == ("a", "b")
    for given in ("", "\n", "a secret", [], [""], ["a\nsecret"], 7):
        with pytest.raises(LogitryError, match="api_key must be") as refusal:
            ServeOptions.checked({"api_key": given})
        assert "secret" not in str(refusal.value)


def test_a_model_after_a_key_does_not_become_a_key(capsys):
    with pytest.raises(SystemExit):
        main(["serve", "./first", "--api-key", "a", "./second"])
    assert "unrecognized arguments: ./second" in capsys.readouterr().err


def test_keys_share_no_prefix(team):
    def cached(headers):
        reply = team.http.post(COMPLETIONS, json={"prompt": [*range(10, 80)], "max_tokens": 1}, headers=headers)
        return reply.json()["usage"]["prompt_tokens_details"]["cached_tokens"]

    by_header = {"Authorization": "", "x-api-key": "other"}
    assert list(map(cached, [{}, OTHER, {}, by_header])) == [0, 0, 64, 64]


@pytest.mark.parametrize("stream", [False, True])
def test_a_stored_response_is_its_keys_alone(team, stream):
    own, other = team.client.responses, team.client.with_options(api_key="other").responses
    made = own.create(input=HELLO * 3, max_output_tokens=2, stream=stream)
    made = list(made)[-1].response if stream else made
    for ask in (other.retrieve, other.delete, other.input_items.list):
        with pytest.raises(openai.NotFoundError):
            ask(made.id)
    with pytest.raises(openai.BadRequestError, match="previous_response_id"):
        other.create(input="a", previous_response_id=made.id)
    with pytest.raises(openai.BadRequestError, match="stream"):
        own.retrieve(made.id, stream=True)
    assert own.retrieve(made.id) == made
    assert len({item.id for item in own.input_items.list(made.id, limit=2)}) == 3
    assert own.input_tokens.count(input=HELLO * 3).input_tokens == made.usage.input_tokens
    own.delete(made.id)
    with pytest.raises(openai.NotFoundError):
        own.retrieve(made.id)


def test_a_full_queue_refuses_only_its_own_key_and_model(team):
    with busy(team, 6):
        assert team.post(model="chatty").status_code == 429
        assert team.post(model="plain").status_code == 200
        body = team.body(COMPLETIONS, model="chatty", prompt=["a", "b"], stream=True, **ENDLESS)
        with team.http.stream("POST", COMPLETIONS, json=body, headers=OTHER) as within_its_share:
            assert within_its_share.status_code == 200
            assert team.http.post(COMPLETIONS, json=body, headers=OTHER).status_code == 429


def test_one_keys_many_preparations_do_not_delay_anothers(monkeypatch):
    monkeypatch.setattr(preparation, "time", SimpleNamespace(monotonic=lambda: 100.0))
    preparers = preparation.Preparers(1)
    flood = [preparers._pause_after(0.01, "a", number) for number in range(1000)]
    assert flood[-1] > 19
    assert max(preparers._pause_after(0.01, "b", "lone") for _ in range(3)) < 0.1


def test_the_key_with_most_bytes_gives_up_an_upload(monkeypatch):
    monkeypatch.setattr(limits, "MAX_UPLOAD_BYTES", 100)

    async def outcomes():
        uploads, go_on = Uploads(), asyncio.Event()

        async def parts(size):
            yield {"type": "http.request", "body": b"a" * size, "more_body": True}
            await go_on.wait()
            yield {"type": "http.request"}

        scope, sizes = {"type": "http", "headers": []}, [("small", 20), ("large", 45), ("large", 45)]
        tasks = [asyncio.create_task(uploads.body(scope, parts(size).__anext__, key)) for key, size in sizes]
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        go_on.set()
        return await asyncio.gather(*tasks, return_exceptions=True)

    assert list(map(type, asyncio.run(outcomes()))) == [bytes, Refusal, bytes]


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
    before = samples(team, "requests_total")
    team.answer(CHAT)
    team.post(top_p=7)
    for name in "ab":
        team.post(model=name)
        team.http.get(f"/{name}")
        team.http.get(f"{RESPONSES}/{name}")
    assert httpx.get(f"{team.url}/metrics", trust_env=False).status_code == 401
    rises = {labels: count - before.get(labels, 0) for labels, count in samples(team, "requests_total").items()}
    assert {labels: rise for labels, rise in rises.items() if rise} == {
        ("chatty", CHAT, "200"): 1,
        ("plain", COMPLETIONS, "400"): 1,
        ("", COMPLETIONS, "404"): 2,
        ("", "other", "404"): 2,
        ("", "/v1/responses/{response_id}", "404"): 2,
        ("", "/metrics", "401"): 1,
        ("", "/metrics", "200"): 1,
    }


@pytest.mark.parametrize("route", [COMPLETIONS, CHAT, RESPONSES, MESSAGES])
def test_a_silent_stream_is_kept_alive(team, route):
    """`best_of` shows nothing until its end, which never comes."""
    body = team.body(route, model="chatty", stream=True, best_of=2, temperature=1, **ENDLESS)
    with team.http.stream("POST", route, json=body) as stream:
        ends_of_events = (line for line in stream.iter_lines() if not line)
        assert len(list(itertools.islice(ends_of_events, 10))) == 10
        assert team.metric("requests_running")
    wait_until(team.is_idle)


def test_a_stream_goes_on_after_its_keep_alives(team):
    fields = {"best_of": 2, "temperature": 1, "seed": 0, "max_tokens": 400, "ignore_eos": True}
    assert team.post(stream=True, **fields).text.startswith(": keep-alive\n\n")
    chunks = team.client.chat.completions.create(model="chatty", messages=HELLO, stream=True, extra_body=fields)
    text = "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
    assert text == team.answer(CHAT, **fields)["choices"][0]["message"]["content"]
    with team.client.responses.stream(model="chatty", input=HELLO, extra_body=fields) as events:
        assert sum(event.type == "response.in_progress" for event in events) > 1
