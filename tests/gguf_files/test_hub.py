"""GGUF repositories, on a hub of our own on loopback."""

import hashlib
import http.server
import json
import threading
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import unquote, urlsplit

import pytest

from logitry import LogitryError
from logitry.models.files.gguf_names import chosen_parts
from tests.gguf_files.writing import write_gguf
from tests.models.test_loading import run_python

COMMIT = "c" * 40
_OPEN_EACH = """if True:
    from logitry import LogitryError
    from logitry.models import open_checkpoint
    for name in {names!r}:
        try:
            model, weights = open_checkpoint(name).fetch_weights()
            print(weights.stored_type(model.head.weight))
        except LogitryError as error:
            print(error)
"""


@pytest.fixture
def hub(tmp_path):
    """It serves each folder in `root` as a repository of the owner `tests`."""
    root, asked = tmp_path / "hub", []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            name, _, rest = unquote(urlsplit(self.path).path).partition("/tests/")[2].partition("/")
            files = {path.relative_to(root / name).as_posix(): path for path in (root / name).rglob("*.*")}
            if rest.startswith("resolve/"):
                body = files[rest.split("/", 2)[2]].read_bytes()
            elif rest.startswith("tree/"):
                sizes = {file: path.stat().st_size for file, path in files.items()}
                body = json.dumps([{"type": "file", "path": f, "size": sizes[f], "oid": f} for f in files]).encode()
            else:
                body = json.dumps({"id": name, "sha": COMMIT, "siblings": [{"rfilename": f} for f in files]}).encode()
            self.send_response(200)
            for header in {"ETag": hashlib.sha1(body).hexdigest(), "X-Repo-Commit": COMMIT}.items():
                self.send_header(*header)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

    def opened(*names, offline="0"):
        places = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HUB_CACHE": str(tmp_path / "cache")}
        finished = run_python(_OPEN_EACH.format(names=names), **places, HF_HUB_OFFLINE=offline, HF_TOKEN="")
        assert finished.returncode == 0, finished.stderr
        return finished.stdout.splitlines()

    def downloaded():
        return sorted(path.name for path in tmp_path.glob("cache/*/snapshots/**/*.*"))

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield SimpleNamespace(root=root, asked=asked, opened=opened, downloaded=downloaded)
        server.shutdown()


def test_only_what_is_named_and_can_run_is_downloaded_and_only_once(micro_model, hub):
    for folder in ("several/Q4_0", "one"):
        (hub.root / folder).mkdir(parents=True)
    write_gguf(micro_model, hub.root / "several/Q4_0/m-Q4_0.gguf", stored_type="Q4_0", split_every=12)
    write_gguf(micro_model, hub.root / "several/m-Q8_0.gguf", stored_type="Q8_0")
    write_gguf(micro_model, hub.root / "several/m-F16.gguf", architecture="mamba")
    write_gguf(micro_model, hub.root / "one/m[1].gguf", {"general.description": "long" * 2**21}, stored_type="BF16")
    (hub.root / "one/config.json").write_bytes(Path(micro_model, "config.json").read_bytes())
    names = ("several", "several:Q5_0", "several:F16", "several:q4_0", "several", "one")
    unnamed, absent, unsupported, named, still_unnamed, only = hub.opened(*(f"tests/{name}" for name in names))
    assert unnamed == still_unnamed and "several GGUF files: name one of Q4_0, F16, Q8_0, as in tests/sev" in unnamed
    assert "no GGUF file named 'Q5_0'" in absent and "'mamba' is not supported" in unsupported
    assert (named, only) == ("Q4_0", "BF16")
    assert hub.downloaded() == ["m-Q4_0-00001-of-00002.gguf", "m-Q4_0-00002-of-00002.gguf", "m[1].gguf"]
    hub.asked.clear()
    assert hub.opened("tests/several:Q4_0", "tests/one") == ["Q4_0", "BF16"]
    assert hub.asked == ["/api/models/tests/one"]


def test_a_tag_is_a_whole_word_of_the_name():
    kinds = ("Q4_K", "Q4_K_M", "IQ4_XS", "Q4_0", "Q4_0_4_4", "bf16", "f16", "Q2_K", "UD-Q2_K")
    names = [*(f"Qwen3-{kind}.gguf" for kind in kinds), "mmproj-f16.gguf", "imatrix.gguf", "README.md"]
    for kind in (*kinds[:-2], "UD-Q2_K"):
        assert chosen_parts("a/b", names, kind.swapcase()) == [f"Qwen3-{kind}.gguf"]
    with pytest.raises(LogitryError, match=r"name one of Qwen3-Q2_K.gguf, Qwen3-UD-Q2_K.gguf"):
        chosen_parts("a/b", names, "Q2_K")
    assert chosen_parts("a/b", names, "Qwen3-Q2_K.gguf") == ["Qwen3-Q2_K.gguf"]
