import pytest

from logitry import LLM
from tests.server.serving import edited_copy, serving


@pytest.fixture(scope="package")
def server(tiny_model, tmp_path_factory):
    cities = tmp_path_factory.mktemp("catalog") / "cities.txt"
    cities.write_text("Oslo\nLima\nNew York\n")
    with serving(
        tiny_model, "--dtype", "float32", "--catalog", f"cities={cities}", "--allow-catalog-updates"
    ) as started:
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
