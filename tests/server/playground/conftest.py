import pytest

from tests.encoder_decoder import tiny
from tests.encoder_decoder.tokenizer_files import save_tokenizer
from tests.server.playground.pages import ELSEWHERE, visit
from tests.server.serving import serving
from tests.speech.tiny import save_tiny

# The page draws a seed for each run, and a test must see the same answers every time.
SEEDED = "{ let state = 1; Math.random = () => (state = (state * 48271) % 2147483647) / 2147483647; }"


@pytest.fixture(scope="package")
def translator(tmp_path_factory):
    folder = tiny.saved(tiny.tiny_model("t5"), tmp_path_factory.mktemp("t5"))
    save_tokenizer("T5", folder)
    return folder


@pytest.fixture(scope="package")
def server(long_model, translator, tmp_path_factory):
    save_tiny(whisper := tmp_path_factory.mktemp("whisper"))
    things = tmp_path_factory.mktemp("catalog") / "things.csv"
    things.write_text("id,text\nH1,house\nS2,shoe\n")
    flags = ["--catalog", f"things={things}", "--catalog-columns", "things=text:text,id:id"]
    models = [f"writer={long_model}", f"translator={translator}", f"listener={whisper}"]
    with serving(models, "--dtype", "float32", "--allowed-hosts", "insecure.test", *flags) as started:
        yield started
        assert "Traceback" not in started.log()


@pytest.fixture
def blank(browser):
    """A page of a new user's browser. No script may fail in it, nor anything be loaded from outside."""
    faults, own = [], ("http://127.0.0.1:", "blob:http://127.0.0.1:", "data:", ELSEWHERE)
    with browser.new_context(permissions=["clipboard-read", "clipboard-write", "microphone"]) as context:
        context.add_init_script(SEEDED)
        context.on("weberror", lambda fault: faults.append(fault.error))
        context.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
        context.on("request", lambda request: request.url.startswith(own) or faults.append(request.url))
        context.on("dialog", lambda dialog: dialog.accept())
        yield context.new_page()
    assert faults == []


@pytest.fixture
def page(blank, server):
    return visit(blank, server.url)
