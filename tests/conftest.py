import gc
import signal

import pytest
from hypothesis import HealthCheck, settings

from logitry.constraints.grammars.workers import WORKERS
from logitry.models import open_checkpoint
from logitry.models.files.hub import model_folder
from logitry.text.tokenizers.tokenizer import Tokenizer
from tests.checkpoints import SMOLLM, load_oracle, save_tiny_model
from tests.conventions import save_marked_model
from tests.engines import load
from tests.models.hub import hub  # noqa: F401

settings.register_profile(
    "repeatable", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("repeatable")

# A background job starts with Ctrl-C ignored, and so would every process that a test starts and then interrupts.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "browser" in item.fixturenames:
            item.add_marker(pytest.mark.slow)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Importing torch and transformers leaves millions of objects, which the garbage collector need never walk."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(20_000)  # the models that they import later leave more
        gc.enable()


def pytest_unconfigure():
    gc.unfreeze()  # or Triton reports its objects as leaks


@pytest.fixture(scope="session", autouse=True)
def grammar_workers():
    """Otherwise each engine that compiles a grammar starts a process for it."""
    release = WORKERS.hold()
    yield
    release()


@pytest.fixture(scope="session")
def smollm():
    """The hub name of a real chat model, which has been downloaded."""
    model_folder(SMOLLM, None, with_weights=True)
    return SMOLLM


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """The folder of a random Llama with SmolLM2's tokenizer and chat template, and 512 positions."""
    return save_tiny_model(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def micro_model(tmp_path_factory):
    """Like `tiny_model`, with only the first 500 tokens: single bytes and the commonest merges."""
    return save_tiny_model(tmp_path_factory.mktemp("micro"), vocab_size=500)


@pytest.fixture(scope="session")
def marked_model(tmp_path_factory):
    return save_marked_model(tmp_path_factory.mktemp("marked"))


@pytest.fixture(scope="session")
def micro_llm(micro_model):
    with load(micro_model, kv_cache_tokens=16384) as llm:
        yield llm


@pytest.fixture(scope="session")
def micro_oracle(micro_model):
    return load_oracle(micro_model)


@pytest.fixture(scope="session")
def micro_tokenizer(micro_model):
    return Tokenizer(open_checkpoint(micro_model))
