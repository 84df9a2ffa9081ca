import pytest

from tests.checkpoints import load_oracle
from tests.engines import load
from tests.vision.cases import CASES, save_case


@pytest.fixture(scope="package", params=CASES)
def name(request):
    return request.param


@pytest.fixture(scope="package")
def model(name, tmp_path_factory):
    return save_case(name, tmp_path_factory.mktemp(name))


@pytest.fixture(scope="package")
def oracle(model):
    return load_oracle(model)


@pytest.fixture(scope="package")
def alone(model):
    """With nothing cached."""
    with load(model, enable_prefix_caching=False) as llm:
        yield llm
