"""A real `logitry serve` process, and clients for it."""

import contextlib
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx
import openai
from prometheus_client.parser import text_string_to_metric_families

COMPLETIONS, CHAT = "/v1/completions", "/v1/chat/completions"
RESPONSES, MESSAGES = "/v1/responses", "/v1/messages"
HELLO = [{"role": "user", "content": "Say hi."}]
KEY = "open-sesame"
ENDLESS = {"max_tokens": 100_000, "ignore_eos": True}
LOOPBACK = {"trust_env": False, "verify": False}  # plain HTTP needs no proxy, and certificates are slow to load
PATIENCE = 180  # seconds; the first start compiles the kernels


def command(*arguments, prelude=""):
    """`logitry ARGUMENTS`, after running the code in `prelude`."""
    code = f"{prelude}\nfrom logitry.cli import main\nraise SystemExit(main())"
    return [sys.executable, "-c", code, *map(str, arguments)]


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return result


def strict_json(text):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(text, parse_constant=refuse)


def edited_copy(model, folder, **config):
    shutil.copytree(model, folder, dirs_exist_ok=True)
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | config))
    return folder


class Server:
    def __init__(self, process, log_path, key):
        self.process, self._log_path = process, log_path
        self.url = wait_until(self._announced_url)
        self.port = int(self.url.rpartition(":")[2])
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        self.http = httpx.Client(base_url=self.url, headers=headers, timeout=PATIENCE, **LOOPBACK)
        self.client = openai.OpenAI(
            base_url=f"{self.url}/v1",
            api_key=key or "none",
            max_retries=0,
            http_client=openai.DefaultHttpxClient(**LOOPBACK),
        )
        self.model = self.client.models.list().data[0].id

    def _announced_url(self):
        assert self.process.poll() is None, self.log()
        match = re.search(r"Serving .* on (http://\S+)\n", self.log())
        return match and match[1]

    def log(self):
        return self._log_path.read_text()

    def body(self, route, **fields):
        start = {"messages": HELLO} if route in (CHAT, MESSAGES) else {"prompt": "The capital of France is"}
        start = {"input": HELLO} if route == RESPONSES else start
        return start | {"temperature": 0, "max_tokens": 8} | fields

    def post(self, route=COMPLETIONS, **fields):
        return self.http.post(route, content=json.dumps(self.body(route, **fields)))

    def answer(self, route=COMPLETIONS, **fields):
        response = self.post(route, **fields)
        assert response.status_code == 200, response.text
        return strict_json(response.text)

    def chunks(self, route=COMPLETIONS, **fields):
        response = self.post(route, stream=True, **fields)
        assert (response.status_code, response.headers["content-type"]) == (200, "text/event-stream"), response.text
        *events, done, rest = response.text.split("\n\n")
        assert (done, rest) == ("data: [DONE]", "")
        return [strict_json(event.removeprefix("data: ")) for event in events]

    def samples(self, name):
        """A metric's values, by the values of their labels."""
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        found = (each for family in families for each in family.samples if each.name == f"logitry_{name}")
        return {tuple(value for _, value in sorted(each.labels.items())): each.value for each in found}

    def metric(self, name):
        samples = self.samples(name)
        assert samples, name
        return sum(samples.values())

    def is_idle(self):
        return not any(self.metric(name) for name in ("requests_running", "requests_waiting", "kv_tokens_used"))


@contextlib.contextmanager
def serving(model, *flags, key=None, prelude=""):
    """`model` may be a list."""
    models = model if isinstance(model, list) else [model]
    environment = {name: value for name, value in os.environ.items() if name != "LOGITRY_API_KEY"}
    with tempfile.NamedTemporaryFile() as log:
        process = subprocess.Popen(
            command("serve", *models, "--port", 0, "--threads", 1, *flags, prelude=prelude),
            stderr=log,
            env=environment | ({"LOGITRY_API_KEY": key} if key else {}),
        )
        try:
            server = Server(process, Path(log.name), key)
            with server.http, server.client:
                yield server
        finally:
            process.kill()
            process.wait()


@contextlib.contextmanager
def unread(server, missing_bytes=0, route=COMPLETIONS, **fields):
    """A connection that has sent a request and reads nothing."""
    body = json.dumps(server.body(route, **fields))
    head = f"Host: localhost\r\nAuthorization: Bearer {KEY}\r\nContent-Length: {len(body) + missing_bytes}"
    with socket.socket() as connection:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        connection.settimeout(PATIENCE)
        connection.connect(("127.0.0.1", server.port))
        connection.sendall(f"POST {route} HTTP/1.1\r\n{head}\r\n\r\n{body}".encode())
        yield connection
