import pytest

from tests.engines import load
from tests.images.tiny import save_seeing_model


@pytest.fixture(scope="package")
def model(tmp_path_factory):
    return save_seeing_model(tmp_path_factory.mktemp("seeing"))


@pytest.fixture(scope="package")
def llm(model):
    with load(model) as loaded:
        yield loaded
