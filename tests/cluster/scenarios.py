"""Real Ray processes. test_in_namespace.py runs these, and in this order one cluster serves most of them."""

import contextlib
import itertools
import json
import os
import socket
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import psutil
import pytest
import yaml
from ray.cluster_utils import Cluster

from logitry import LLM
from tests.adapters.random_files import write_adapter
from tests.cluster.processes import Job, running
from tests.images.tiny import data_url, noise, save_seeing_model, user
from tests.media.recordings import wav
from tests.models.tiny_encoders import saved_encoder
from tests.server.serving import CHAT, COMPLETIONS, PATIENCE, command, edited_copy, serving, wait_until
from tests.speech.tiny import bursts, save_tiny

HEAD_PORT = 6379
HEAD = f"127.0.0.1:{HEAD_PORT}"
KEY = "secret"
ENDLESS = {"max_tokens": 60_000, "ignore_eos": True, "stream": True}
EXAMPLE = Path(__file__).parents[2] / "examples" / "serve_config.yaml"


@pytest.fixture(scope="module", autouse=True)
def isolation():
    assert [name for name, interface in psutil.net_if_stats().items() if interface.isup] == ["lo"]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:  # a short path, for Ray's sockets
        os.environ["RAY_TMPDIR"] = folder
        yield


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return edited_copy(os.environ["TINY_MODEL"], tmp_path_factory.mktemp("model"), max_position_embeddings=2**16)


@pytest.fixture(scope="module")
def catalog(tmp_path_factory):
    path = tmp_path_factory.mktemp("catalog") / "cities.txt"
    path.write_text("Paris\nLyon\nLille\nNice\n")
    return f"cities={path}"


@pytest.fixture(scope="module")
def cluster():
    """The flags for a head and a second node, with one CPU each. `ray start` adds no node to a loopback cluster."""
    nodes = Cluster()
    try:
        nodes.add_node(num_cpus=1, gcs_server_port=HEAD_PORT, include_dashboard=False)
        nodes.add_node(num_cpus=1)
        yield ["--ray-address", HEAD]
    finally:
        nodes.shutdown()


@pytest.fixture(scope="module")
def replicated(model, catalog, cluster):
    flags = ["--replicas", 2, "--catalog", catalog, "--max-num-seqs", 64, "--max-waiting-requests", 40]
    flags += ["--allow-catalog-updates"]
    with serving(model, *flags, *cluster, key=KEY) as server:
        yield server
        stop(server)


@pytest.fixture
def free_cluster(cluster):
    """After the shared server, which would hold every CPU."""
    for process in psutil.Process().children():
        if "--replicas" in process.cmdline():
            process.terminate()
            assert process.wait() == 0
    return cluster


def stop(server):
    server.process.terminate()
    assert server.process.wait() == 0, server.log()


def titled(title):
    return [each for each in psutil.process_iter(["cmdline"]) if title in " ".join(each.info["cmdline"] or ())]


def engines():
    return [each for each in titled("ray::ServeReplica:") if ":Engine" in each.info["cmdline"][0]]


def open_streams(server, stack, count):
    """Each has had its first token. They are opened in turn, so the replicas get equal shares."""
    streams = []
    for _ in range(count):
        response = stack.enter_context(
            server.http.stream("POST", COMPLETIONS, json=server.body(COMPLETIONS, **ENDLESS))
        )
        streams.append(stack.enter_context(contextlib.closing(response.iter_lines())))
        assert next(streams[-1]).startswith("data: ")
    return streams


def refusal(*arguments):
    """The message, where Ray would have waited for minutes or for ever."""
    run = subprocess.run(command(*arguments), capture_output=True, text=True, timeout=90)
    assert run.returncode == 1, run.stderr
    assert "Traceback" not in run.stderr
    return run.stderr.splitlines()[-1]


def test_two_nodes_give_a_single_engines_bits(replicated, model, catalog):
    assert len({engine.parent().pid for engine in engines()}) == 2
    cases = [
        (COMPLETIONS, {"temperature": 0.9, "top_p": 0.9, "seed": 7, "n": 3, "logprobs": 3}),
        (COMPLETIONS, {"beam_width": 4, "n": 4, "logit_bias": {"42": 5}, "min_tokens": 4, "logprobs": 2}),
        (CHAT, {"beam_width": 3, "n": 3, "guided_catalog": "cities"}),
        (CHAT, {"temperature": 1, "seed": 3, "guided_regex": "[a-z]{5}", "logprobs": True}),
    ]
    with serving(model, "--catalog", catalog) as single:
        expected = [single.answer(route, **fields)["choices"] for route, fields in cases]
    with ThreadPoolExecutor(16) as clients:
        answers = clients.map(lambda case: replicated.answer(case[0], **case[1])["choices"], cases * 8)
    assert list(answers) == expected * 8
    streamed = "".join(chunk["choices"][0]["text"] for chunk in replicated.chunks())
    assert streamed == replicated.answer()["choices"][0]["text"]


def test_routes_key_and_limits_are_the_single_servers(replicated):
    http = replicated.http
    assert http.get("/v1/models").json()["data"][0]["max_model_len"] == 2**16
    assert [http.get(path).status_code for path in ("/", "/playground/main.js", "/health")] == [200] * 3
    assert http.post("/tokenize", json={"prompt": "a b"}).json()["count"] == 2
    assert http.post(COMPLETIONS, json={}, headers={"Authorization": "Bearer wrong"}).status_code == 401
    assert http.post(COMPLETIONS, content=b"{").status_code == 400
    assert replicated.post(top_p=7, stream=True).json()["error"]["param"] == "top_p"


def test_replicas_batch_many_streams_and_free_those_that_are_dropped(replicated):
    with contextlib.ExitStack() as stack:
        open_streams(replicated, stack, 16)
        assert replicated.metric("requests_running") == 16  # Serve's default would let in 5 for each replica
    wait_until(replicated.is_idle)


def test_full_queues_answer_429(replicated):
    wait_until(replicated.is_idle)
    flood = replicated.body(COMPLETIONS, prompt=["a"] * 200, **ENDLESS)
    with contextlib.ExitStack() as stack:
        for _ in range(2):
            assert stack.enter_context(replicated.http.stream("POST", COMPLETIONS, json=flood)).status_code == 200
        wait_until(lambda: replicated.metric("requests_running") + replicated.metric("requests_waiting") == 400)
        assert replicated.post().status_code == 429
    wait_until(replicated.is_idle)


def test_a_long_prefix_is_computed_on_one_replica(replicated):
    wait_until(replicated.is_idle)
    before = replicated.metric("prompt_tokens_cached_total")
    for document in range(12):
        prefix = list(range(1000 * document + 1000, 1000 * document + 1256))
        for question in (5, 6):
            replicated.answer(prompt=[*prefix, question], max_tokens=1)
    assert replicated.metric("prompt_tokens_cached_total") - before == 12 * 256


def test_every_replica_has_a_change_of_the_catalogues(replicated):
    path = "/v1/catalogs/shop"
    assert replicated.http.put(path, json={"items": ["tea", "jam"], "ids": [1, 2]}).status_code == 200
    assert replicated.http.patch(path, json={"items": ["oil"], "ids": [3, 4]}).status_code == 400
    assert replicated.http.patch(path, json={"items": ["oil"], "ids": [3], "remove_ids": [1]}).status_code == 200
    assert shop_items(replicated) == {("jam", "oil")}


def shop_items(server):
    def items(_):
        choices = server.answer(guided_catalog="shop", beam_width=3, n=3)["choices"]
        return tuple(sorted(choice["text"] for choice in choices))

    with ThreadPoolExecutor(16) as clients:
        return set(clients.map(items, range(64)))


def test_a_killed_replica_ends_its_streams_with_an_error_and_comes_back(replicated):
    wait_until(replicated.is_idle)
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(4) as readers:
        streams = open_streams(replicated, stack, 4)
        tokens = replicated.metric("generation_tokens_total")
        victim, survivor = engines()
        victim.kill()
        has_seen_enough = False

        def last_events(stream):
            events = [""]
            for line in itertools.takewhile(lambda _: not has_seen_enough, filter(None, stream)):
                events = [events[-1], line]
            return events

        endings = [readers.submit(last_events, stream) for stream in streams]
        try:
            wait_until(lambda: sum(ending.done() for ending in endings) >= 2)
            assert [replicated.post().status_code for _ in range(6)] == [200] * 6
            assert replicated.http.get("/health").status_code == 200
            assert replicated.metric("generation_tokens_total") > tokens
            assert replicated.metric("requests_running") == 2
            ended = [ending.result() for ending in endings if ending.done()]
        finally:
            has_seen_enough = True
    assert [done for _, done in ended] == ["data: [DONE]"] * 2
    assert all(json.loads(event.removeprefix("data: "))["error"]["type"] == "server_error" for event, _ in ended)
    wait_until(lambda: len(engines()) == 2)
    survivor.kill()
    wait_until(lambda: replicated.post().status_code == 200)
    assert shop_items(replicated) == {("jam", "oil")}  # from a replica that started after the changes


def test_too_many_replicas_and_a_wrong_address_are_refused(replicated, model, cluster):
    with socket.create_server(("127.0.0.1", 0)) as silent, socket.socket() as closed, ThreadPoolExecutor(4) as commands:
        closed.bind(("127.0.0.1", 0))
        not_rays, unreachable = (f"127.0.0.1:{each.getsockname()[1]}" for each in (silent, closed))
        cases = {
            "cannot place 3 replicas": ["--replicas", 3, *cluster],
            "2 CPU (0 free)": ["--replicas", 1, *cluster],
            f"cannot join the Ray cluster at {not_rays}": ["--ray-address", not_rays],
            f"cannot reach the Ray cluster at {unreachable}": ["--ray-address", unreachable],
        }
        messages = commands.map(lambda flags: refusal("serve", model, "--port", 0, *flags), cases.values())
        for expected, message in zip(cases, messages, strict=True):
            assert expected in message


def test_a_replica_that_cannot_load_gives_its_own_message(model, free_cluster):
    message = refusal("serve", model, "--port", 0, "--max-model-len", 10**6, *free_cluster)
    assert message == "logitry: error: max_model_len (1000000) exceeds the model's 65536 positions"


def test_replicas_keep_keys_and_models_apart(model, free_cluster):
    def cached(key, name):
        body = {"model": name, "prompt": list(range(1000, 1257)), "max_tokens": 1}
        reply = server.http.post(COMPLETIONS, json=body, headers={"Authorization": f"Bearer {key}"}).json()
        assert reply["model"] == name
        return reply["usage"]["prompt_tokens_details"]["cached_tokens"]

    flags = ["--api-key", KEY, "--api-key", "other", "--replicas", 1, *free_cluster]
    with serving([f"a={model}", f"b={model}"], *flags, key=KEY) as server:
        assert [cached(KEY, "a"), cached("other", "a"), cached(KEY, "b"), cached(KEY, "a")] == [0, 0, 0, 256]
        stored = f"/v1/responses/{server.answer('/v1/responses')['id']}"
        assert server.http.get(stored, headers={"Authorization": "Bearer other"}).status_code == 404
        assert server.http.delete(stored).status_code == 200
        assert 'logitry_generation_tokens_total{model="b"} 1.0' in server.http.get("/metrics").text
        stop(server)


def test_replicas_embed_for_a_server_and_for_a_table(free_cluster, tmp_path):
    embedder, texts = saved_encoder(tmp_path / "model"), [f"boat {number}" for number in range(40)]
    with LLM(embedder, threads=1) as llm, serving(embedder, "--replicas", 1, *free_cluster) as server:
        expected, reply = llm.embed(texts).tolist(), server.client.embeddings.create(model=server.model, input=texts)
        assert [each.embedding for each in reply.data] == expected
        assert server.http.get("/v1/catalogs").json()["data"] == [] and server.is_idle()
        stop(server)
    (source := tmp_path / "in.csv").write_text("\n".join(["text", *texts]))
    flags = ["-o", output := tmp_path / "out.jsonl", "--prompt", "{text}", "--threads", 1, "--replicas", 1]
    subprocess.run(command("batch", embedder, "-i", source, *flags, *free_cluster), check=True)
    assert [json.loads(line)["embedding"] for line in output.read_text().splitlines()] == expected


def test_a_replica_transcribes(free_cluster, tmp_path):
    save_tiny(tmp_path)
    with serving(tmp_path, "--replicas", 1, *free_cluster) as server:
        asked = {"model": server.model, "file": wav(*bursts(8)), "extra_body": {"max_tokens": 6}}
        *deltas, done = server.client.audio.transcriptions.create(**asked, stream=True)
        assert deltas and "".join(each.delta for each in deltas) == done.text
        assert server.client.audio.transcriptions.create(**asked, response_format="text") == done.text + "\n"
        stop(server)


def test_replicas_see_images_and_take_adapters(free_cluster, tmp_path):
    model = save_seeing_model(tmp_path)
    flags = ["--adapter", f"tuned={write_adapter(model, tmp_path / 'adapter')}"]
    images = [{"type": "image_url", "image_url": {"url": data_url(noise(300, 200, seed))}} for seed in range(2)]
    cases = [{"messages": [user(image, "What?")], "model": name} for image in images for name in (None, "tuned")]

    def answers(server):
        return [json.dumps(server.answer(CHAT, **case, logprobs=True)["choices"]) for case in cases]

    with serving(model, *flags) as single, serving(model, *flags, "--replicas", 2, *free_cluster) as server:
        assert answers(server) == answers(single) and len(set(answers(server))) == len(cases)
        stop(server)


@pytest.fixture(scope="module")
def expected_answers(model, tmp_path_factory):
    job = Job(model, tmp_path_factory.mktemp("job"))
    job.write(Job.LINES)
    job.run_here()
    assert [custom_id for custom_id, *_ in job.answers()] == list(range(Job.LINES))
    return job.answers()


def test_ray_finishes_a_local_job_although_a_worker_is_killed(model, free_cluster, expected_answers, tmp_path):
    job = Job(model, tmp_path)
    job.write(5)
    job.run_here()
    job.write(Job.LINES)
    with job.under_way(*free_cluster) as driver:
        victim, _ = titled("ray::MapWorker")
        victim.kill()
        assert job.count() < Job.LINES / 2
        assert driver.wait(PATIENCE) == 0
    assert job.answers() == expected_answers


def test_the_example_config_serves_and_scales(model, free_cluster, tmp_path):
    config = yaml.safe_load(EXAMPLE.read_text())
    [application] = config["applications"]
    application["args"] = {"model": str(model), "api_key": KEY}
    application["deployments"][0]["autoscaling_config"] |= {
        "target_ongoing_requests": 1,
        "upscale_delay_s": 0,
        "metrics_interval_s": 0.5,
        "look_back_period_s": 1,
    }
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
    http = httpx.Client(base_url="http://127.0.0.1:8000", timeout=PATIENCE, trust_env=False)

    def is_up():
        assert process.poll() is None
        with contextlib.suppress(httpx.TransportError):
            return http.get("/health").status_code == 200

    with (
        running(
            [Path(sys.executable).with_name("serve"), "run", "--address", HEAD, tmp_path / "config.yaml"]
        ) as process,
        http,
    ):
        wait_until(is_up)
        assert (http.get("/").status_code, http.get("/v1/models").status_code) == (200, 401)
        http.headers["Authorization"] = f"Bearer {KEY}"
        assert len(engines()) == 1
        with contextlib.ExitStack() as stack:
            for _ in range(3):
                response = stack.enter_context(http.stream("POST", COMPLETIONS, json={"prompt": "a"} | ENDLESS))
                assert response.status_code == 200
            wait_until(lambda: len(engines()) == 2)
        wait_until(lambda: "logitry_requests_running 0.0" in http.get("/metrics").text)


def test_a_killed_driver_takes_its_local_ray_along_and_one_machine_finishes(model, expected_answers, tmp_path):
    job = Job(model, tmp_path)
    job.write(Job.LINES)
    with job.under_way() as driver:
        # Ray's two agents take a minute more to notice.
        local_ray = set(psutil.Process(driver.pid).children(recursive=True)) - {
            *titled("ray::DashboardAgent"),
            *titled("ray::RuntimeEnvAgent"),
        }
        assert set(titled("ray::MapWorker")) & local_ray
        driver.kill()
    assert 0 < job.count() < Job.LINES
    wait_until(lambda: not any(map(psutil.Process.is_running, local_ray)))
    job.run_here()
    assert job.answers() == expected_answers


def test_a_local_ray_listens_on_loopback_and_stops_with_the_server(model):
    with serving(model, "--replicas", 1) as server:
        server.answer()
        local_ray = psutil.Process(server.process.pid).children(recursive=True)
        pids = {server.process.pid, *(process.pid for process in local_ray)}
        hosts = [each.laddr.ip for each in psutil.net_connections() if each.pid in pids and each.status == "LISTEN"]
        assert len(hosts) > 3
        assert {host.removeprefix("::ffff:") for host in hosts} <= {"127.0.0.1", "::1"}
        stop(server)
    wait_until(lambda: not any(map(psutil.Process.is_running, local_ray)))
