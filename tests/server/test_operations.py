"""Keys, origins, the queue, the log, metrics, and clients and engines that fail."""

import signal
import socket
import subprocess
import sys

import httpx
import openai
import pytest

from logitry.service.endpoints import ROUTES
from tests.server.serving import CHAT, COMPLETIONS, ENDLESS, KEY, PATIENCE, command, serving, unread, wait_until

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # the client says so of /v1/completions

ORIGIN = "https://app.example"


@pytest.fixture(scope="module")
def guarded(long_model):
    flags = ["--allowed-origins", ORIGIN, "--served-model-name", "alias", "--kv-cache-tokens", 262_144]
    with serving(long_model, *flags, "--max-num-seqs", 2, "--max-waiting-requests", 2, key=KEY) as started:
        yield started
        assert "Traceback" not in started.log()


@pytest.mark.parametrize("header", [None, b"Bearer", b"Bearer wrong", b"Bearer \xe9", f"Basic {KEY}".encode()])
def test_the_api_needs_the_key(guarded, header):
    with httpx.Client(
        base_url=guarded.url, headers={"Authorization": header} if header else {}, trust_env=False
    ) as http:
        for response in [
            *map(http.get, ("/v1/models", "/v1/catalogs", "/metrics", "/v1/responses/a")),
            http.put("/v1/catalogs/a"),
            *(http.post(route, json={}) for route in ROUTES),
        ]:
            error = response.json()["error"]
            assert (response.status_code, error["type"]) == (401, "authentication_error")
            assert response.url.path.startswith("/v1/messages") or error["code"] == "invalid_api_key"
        for route in ("/health", "/openapi.json", "/", "/playground/main.js"):
            assert http.get(route).status_code == 200
        assert http.head("/health").status_code == 200


def test_catalogues_change_only_where_that_is_allowed(guarded):
    for method in ("PUT", "PATCH", "DELETE"):
        response = guarded.http.request(method, "/v1/catalogs/a", json={"items": ["a"]})
        assert response.status_code == 403 and "--allow-catalog-updates" in response.text


def test_the_served_name_replaces_the_models(guarded, long_model):
    assert guarded.model == guarded.answer(model="alias")["model"] == "alias"
    with pytest.raises(openai.NotFoundError):
        guarded.client.completions.create(model=str(long_model), prompt="a")


def test_only_allowed_origins_pass_a_preflight(guarded, server):
    def allowed(target, origin):
        asked = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
        response = target.http.options(CHAT, headers=asked | {"Origin": origin, "Authorization": "none"})
        return response.headers.get("Access-Control-Allow-Origin")

    assert allowed(guarded, ORIGIN) == ORIGIN
    assert allowed(guarded, "https://other.example") is None
    assert allowed(server, ORIGIN) is None


def test_a_full_queue_answers_429_until_it_drains(guarded):
    with unread(guarded, prompt=["a"] * 4, **ENDLESS):
        wait_until(lambda: guarded.metric("requests_running") == guarded.metric("requests_waiting") == 2)
        response = guarded.post(stream=True)
        assert (response.status_code, response.headers["Retry-After"]) == (429, "1")
        assert guarded.http.get("/health").status_code == 200
    wait_until(guarded.is_idle)
    assert guarded.answer()["choices"]


@pytest.mark.parametrize("fields", [{}, {"stream": True}, {"stream": True, "beam_width": 2}])
def test_a_client_that_leaves_frees_its_request(guarded, fields):
    before, departures = guarded.metric("generation_tokens_total"), guarded.log().count(" 499 ")
    with unread(guarded, **ENDLESS, **fields):
        wait_until(lambda: guarded.metric("kv_tokens_used"))
    wait_until(guarded.is_idle)
    assert guarded.metric("generation_tokens_total") - before < ENDLESS["max_tokens"]
    wait_until(lambda: guarded.log().count(" 499 ") == departures + 1)


def test_a_client_that_stalls_is_dropped(long_model):
    impatient = "from logitry.service.bodies import limits; limits.MAX_STALL_SECONDS = 0.3"
    with serving(long_model, "--kv-cache-tokens", 1_000_000, prelude=impatient) as server:
        with unread(server, missing_bytes=1) as connection:
            assert connection.recv(100).startswith(b"HTTP/1.1 408")
        with unread(server, stream=True, logprobs=20, n=2, temperature=1, **ENDLESS | {"max_tokens": 90_000}):
            wait_until(lambda: " 499 " in server.log())
            wait_until(server.is_idle)
            if sys.platform == "linux":
                server.process.terminate()
                assert server.process.wait(PATIENCE) == 0


def test_each_request_logs_one_line_with_none_of_its_text(guarded):
    guarded.http.get("/start")
    wait_until(lambda: "/start" in guarded.log())
    guarded.answer(prompt="a private matter", ignore_eos=True)
    guarded.post(**{"private": 1})
    guarded.http.get("/line%0Abreak?private")
    wait_until(lambda: "break" in guarded.log())
    _, answered, refused, unrouted = guarded.log().partition("/start")[2].splitlines()
    assert "POST /v1/completions 200 " in answered and answered.endswith("prompt_tokens=3 completion_tokens=8")
    assert "POST /v1/completions 400 " in refused and "GET /line%0Abreak 404 " in unrouted
    assert "private" not in guarded.log() and KEY not in guarded.log()


def test_metrics_count_a_request(server):
    rises = {
        "generation_tokens_total": 8,
        "prompt_tokens_computed_total": 5,
        "time_to_first_token_seconds_count": 1,
        "time_per_token_seconds_count": 1,
    }
    wait_until(server.is_idle)
    before = {name: server.metric(name) for name in rises}
    server.answer(prompt=[4001, 4002, 4003, 4004, 4005], ignore_eos=True)
    assert {name: server.metric(name) - before[name] for name in rises} == rises


def test_metrics_are_the_librarys_stats(server, llm):
    for name, value in llm.stats().items():
        assert server.metric(f"{name}_sum" if isinstance(value, dict) else name) >= 0


def test_sigterm_finishes_what_is_under_way_and_takes_no_more(long_model):
    def refuses_connections():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", server.port)) != 0

    with serving(long_model, "--max-num-seqs", 1) as server, unread(server, **ENDLESS) as ahead:
        wait_until(lambda: server.metric("requests_running"))
        with server.http.stream("POST", COMPLETIONS, json=server.body(COMPLETIONS, stream=True)) as queued:
            server.process.send_signal(signal.SIGTERM)
            wait_until(refuses_connections)
            ahead.close()
            assert b'"finish_reason":"length"' in queued.read()
        assert server.process.wait(PATIENCE) == 0


def test_when_the_engine_dies_clients_and_health_say_so(long_model):
    dying = """from logitry.engine.driver import Driver
step = Driver._step
Driver._step = lambda driver, plan: 1 / 0 if len(driver.scheduler.running) > 1 else step(driver, plan)"""
    with serving(long_model, prelude=dying) as server:
        stream = server.client.completions.create(model=server.model, prompt="a", stream=True, extra_body=ENDLESS)
        waiting, later = server.post(), server.post(stream=True)
        with pytest.raises(openai.APIError, match="the engine failed"):
            list(stream)
        for response in (waiting, later, server.http.get("/health")):
            assert response.status_code == 503 and "the engine failed" in response.json()["error"]["message"]


def test_a_port_in_use_is_named_before_the_model_is_loaded(server):
    done = subprocess.run(command("serve", "./no-model", "--port", server.port), capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr == f"logitry: error: cannot listen on 127.0.0.1 port {server.port}: Address already in use\n"
