"""Deadlines, work that stops with its client, and limits on what one client can hold."""

import contextlib
import json
import socket

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from logitry.service.bodies import wire
from tests.server.serving import CHAT, ENDLESS, MESSAGES, PATIENCE, RESPONSES, serving, unread, wait_until
from tests.tiers import slow

# Here a regex that names "forever" takes that long in its worker, and so does a bad word on its thread.
PRELUDE = """
from logitry.constraints.grammars import workers
from logitry.contract.deadlines import check_wanted
from logitry.service.bodies import limits
from logitry.steering import sequences

limits.MAX_UPLOAD_BYTES, limits.MAX_IDLE_SECONDS, workers._MOST_WORKERS = 250_000, 2, 2
run, spelled = workers.WORKERS.run, sequences.spelled
sleep = exec, "import time; time.sleep(999)".ljust(5000)  # as large a job as the regex
workers.WORKERS.run = lambda *call, param: run(*(sleep if "forever" in repr(call) else call), param=param)

def slowly(texts, *more):
    texts = list(texts)
    while "forever" in texts:
        check_wanted()
    return spelled(texts, *more)

sequences.spelled = slowly
"""
SLOW = [{"guided_regex": "forever" + "a" * 5000}, {"bad_words": ["forever"]}]


@pytest.fixture(scope="module")
def server(long_model):
    with serving(long_model, "--kv-cache-tokens", 600_000, prelude=PRELUDE) as started:
        yield started
        assert "Traceback" not in started.log()


@pytest.mark.parametrize("fields", [{}, {"n": 2, "best_of": 3, "temperature": 1}, {"beam_width": 4}])
def test_a_timeout_ends_a_request_with_what_it_has(server, fields):
    server.answer(CHAT, guided_regex="[a-z ]{99999}")  # or a busy machine spends the timeout on compiling it
    choices = server.answer(CHAT, timeout=1, guided_regex="[a-z ]{99999}", max_tokens=100_000, **fields)["choices"]
    assert [(choice["finish_reason"], bool(choice["message"]["content"])) for choice in choices] == [
        ("length", True)
    ] * fields.get("n", 1)
    assert server.is_idle()


def test_the_servers_timeout_holds_on_every_route(long_model):
    with serving(long_model, "--request-timeout", 0.3) as server:
        server.post(MESSAGES, max_tokens=1)  # or a busy machine spends the timeout on compiling the template
        assert server.chunks(timeout=999, **ENDLESS)[-1]["choices"][0]["finish_reason"] == "length"
        assert server.answer(MESSAGES, **ENDLESS)["stop_reason"] == "max_tokens"
        assert server.answer(RESPONSES, **ENDLESS)["status"] == "incomplete"


@pytest.mark.parametrize("endless", [SLOW[0], slow(SLOW[1])], ids=["in a worker", "on a thread"])
def test_preparation_holds_up_nobody_and_stops_with_its_client_or_its_time(server, endless):
    response = server.post(timeout=0.3, **endless)
    assert (response.status_code, response.json()["error"]["param"]) == (408, "timeout")
    with contextlib.ExitStack() as stack:
        for _ in range(40):
            stack.enter_context(unread(server, **endless))
        wait_until(lambda: server.metric("requests_preparing") == 40)
        assert server.answer(guided_regex=f"{next(iter(endless))}")["choices"]
    process = psutil.Process(server.process.pid)
    wait_until(lambda: not server.metric("requests_preparing") and process.cpu_percent(0.3) < 10)
    wait_until(lambda: len(process.children()) <= 2)


def test_a_long_reply_comes_in_pieces_and_one_too_long_is_refused(server):
    fields = {"prompt": [5] * 600, "prompt_logprobs": 20, "max_tokens": 0, "echo": True, "logprobs": 2}
    [one], response = server.answer(**fields)["choices"], server.post(**fields, n=3)
    assert response.headers["transfer-encoding"] == "chunked"
    assert response.json()["choices"] == [one | {"index": index} for index in range(3)]
    for more, param in [
        ({"prompt": [5] * 8000, "n": 1024}, "prompt_logprobs"),
        ({"logprobs": 20, "n": 8, **ENDLESS}, "logprobs"),
    ]:
        assert server.post(**fields | more).json()["error"]["param"] == param


@given(
    st.recursive(
        st.integers() | st.text() | st.integers(255, 600).map(lambda size: [0.5] * size),
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    )
)
def test_a_document_in_parts_is_the_same_document(value):
    assert json.loads(b"".join(wire.in_parts({"each": iter([value, value])}))) == {"each": [value, value]}


def test_the_oldest_unfinished_upload_gives_way(server):
    with unread(server, missing_bytes=1, user="a" * 200_000) as first:
        server.answer()
        with unread(server, missing_bytes=1, user="a" * 200_000) as second:
            assert first.recv(100).startswith(b"HTTP/1.1 429")
            second.sendall(b" ")
            assert second.recv(100).startswith(b"HTTP/1.1 200")


def test_a_connection_with_no_request_is_closed(server):
    beginnings = [b"", b"POST /v1/comp", b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\nGE"]
    with contextlib.ExitStack() as stack:
        connections = []  # which wait together
        for said in beginnings:
            connections.append(stack.enter_context(socket.create_connection(("127.0.0.1", server.port), PATIENCE)))
            connections[-1].sendall(said)
        assert [connection.makefile("rb").read().count(b"200 OK") for connection in connections] == [0, 0, 1]


def test_the_drain_has_a_deadline(long_model):
    with (
        serving(long_model, "--drain-timeout", 0.5, prelude=PRELUDE) as server,
        unread(server, missing_bytes=1),
        unread(server, **SLOW[1]),
    ):
        wait_until(lambda: server.metric("requests_preparing"))
        server.process.terminate()
        assert server.process.wait(PATIENCE) == 0
        assert "Traceback" not in server.log()
