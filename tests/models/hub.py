"""A hub of our own on loopback, which the hub's client in this process talks to."""

import contextlib
import hashlib
import http.server
import json
import threading
from urllib.parse import unquote, urlsplit

import pytest
from huggingface_hub import constants, hf_api


class Hub:
    """It serves each folder in `root` as a repository of the owner `tests`."""

    def __init__(self, root, cache):
        self.root, self.cache = root, cache
        self.commit = "c" * 40
        self.is_mirror = False  # which lists nothing, and has a bare 404 for whatever it lacks
        self.is_down = False
        self.broken = set()  # files that it says it has, and does not send
        self.asked = []

    def downloaded(self):
        return sorted(path.name for path in self.cache.glob("*/snapshots/**/*.*"))

    def answer(self, path, method):
        name, _, rest = unquote(urlsplit(path).path).partition("/tests/")[2].partition("/")
        files = {file.relative_to(self.root / name).as_posix(): file for file in (self.root / name).rglob("*.*")}
        wanted = rest.split("/", 2)[2] if rest.startswith("resolve/") else None
        if name == "gated":
            return 403, {"X-Error-Code": "GatedRepo"}, b""
        if self.is_mirror and wanted not in files:
            return 404, {}, b""
        if not name or not files:
            return 404, {"X-Error-Code": "RepoNotFound"}, b""
        if wanted and wanted not in files:
            return 404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": self.commit}, b""
        if method == "GET" and wanted in self.broken:
            return 403, {}, b""
        listing = {"id": name, "sha": self.commit, "siblings": [{"rfilename": file} for file in files]}
        body = files[wanted].read_bytes() if wanted else json.dumps(listing).encode()
        commit = rest.split("/")[1] if wanted and len(rest.split("/")[1]) == len(self.commit) else self.commit
        return 200, {"ETag": hashlib.sha1(body).hexdigest(), "X-Repo-Commit": commit}, body


@pytest.fixture
def hub(tmp_path, monkeypatch):
    hub = Hub(tmp_path / "hub", tmp_path / "cache")

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            hub.asked.append(self.path)
            if hub.is_down:
                return
            status, headers, body = hub.answer(self.path, self.command)
            self.send_response(status)
            for header in (headers | {"Content-Length": str(len(body))}).items():
                self.send_header(*header)
            self.end_headers()
            with contextlib.suppress(ConnectionError):  # a GGUF file is read only as far as its header
                self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    class Server(http.server.ThreadingHTTPServer):
        request_queue_size = 32

    with Server(("127.0.0.1", 0), Handler) as server:
        address = f"http://127.0.0.1:{server.server_port}"
        hub.environment = {"HF_ENDPOINT": address, "HF_HUB_CACHE": str(hub.cache), "HF_HUB_OFFLINE": "0"}
        monkeypatch.setattr(hf_api.api, "endpoint", address)
        for name, value in {
            "ENDPOINT": address,
            "HUGGINGFACE_CO_URL_TEMPLATE": address + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(hub.cache),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
        }.items():
            monkeypatch.setattr(constants, name, value)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield hub
        server.shutdown()
