import json

import pytest
from playwright.sync_api import sync_playwright

from logitry import LLM
from tests import needs
from tests.server.serving import KEY, edited_copy, serving


@pytest.fixture(scope="package")
def server(tiny_model, tmp_path_factory):
    cities = tmp_path_factory.mktemp("catalog") / "cities.txt"
    cities.write_text("Oslo\nLima\nNew York\n")
    flags = ["--allow-catalog-updates", "--allowed-hosts", "insecure.test"]
    with serving(tiny_model, "--dtype", "float32", "--catalog", f"cities={cities}", *flags) as started:
        yield started
        assert "Traceback" not in started.log()


@pytest.fixture(scope="package")
def llm(tiny_model):
    """The library on the same model as `server`."""
    with LLM(tiny_model, dtype="float32", threads=1) as loaded:
        yield loaded


@pytest.fixture(scope="package")
def long_model(tiny_model, tmp_path_factory):
    return edited_copy(tiny_model, tmp_path_factory.mktemp("long"), max_position_embeddings=131_072)


@pytest.fixture(scope="package")
def plain_model(micro_model, tmp_path_factory):
    """With no chat template."""
    folder = edited_copy(micro_model, tmp_path_factory.mktemp("plain"))
    (folder / "chat_template.jinja").unlink(missing_ok=True)
    path = folder / "tokenizer_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"chat_template": None}))
    return folder


@pytest.fixture(scope="package")
def team(plain_model, long_model):
    """A server with two keys, two models, a short queue and frequent keep-alives."""
    flags = ["--api-key", KEY, "--api-key", "other", "--allow-catalog-updates", "--kv-cache-tokens", 262_144]
    flags += ["--max-num-seqs", 2, "--max-waiting-requests", 4]
    quick = "from logitry.service.bodies import limits; limits.MAX_SILENT_SECONDS = 0.005"
    with serving([f"plain={plain_model}", f"chatty={long_model}"], *flags, key=KEY, prelude=quick) as started:
        yield started
        assert "Traceback" not in started.log()


@pytest.fixture(scope="module")
def browser():
    """It finds every name that ends in .test on loopback, and no other. Its microphone beeps."""
    chromium = needs.program("chromium", "chromium-browser")
    with sync_playwright() as playwright:
        rules = "--host-resolver-rules=MAP *.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(executable_path=chromium, args=[rules, "--use-fake-device-for-media-stream"])
