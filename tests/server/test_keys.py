"""Several keys, each with its own cache, responses and share of the queue."""

import asyncio
import contextlib
from types import SimpleNamespace

import openai
import pytest

from logitry import LogitryError
from logitry.cli import main
from logitry.server import preparation
from logitry.server.relay import Uploads
from logitry.service.bodies import limits
from logitry.service.bodies.errors import Refusal
from logitry.service.options import ServeOptions
from tests.server.serving import COMPLETIONS, ENDLESS, HELLO, unread, wait_until

OTHER = {"Authorization": "Bearer other"}


@contextlib.contextmanager
def busy(server, prompts):
    """The first key fills the second model's rows, and the rest of its prompts wait."""
    with unread(server, model="chatty", prompt=["a"] * prompts, **ENDLESS):
        wait_until(lambda: server.samples("requests_waiting")["chatty",] == prompts - 2)
        yield
    wait_until(lambda: not any(server.samples("kv_tokens_used").values()))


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
