import pytest

from tests.adapters.random_files import write_adapter
from tests.engines import load


@pytest.fixture(scope="module")
def folders(micro_model, tmp_path_factory):
    return [write_adapter(micro_model, tmp_path_factory.mktemp("adapter"), seed=seed) for seed in range(2)]


@pytest.fixture(scope="module")
def llm(micro_model, folders):
    with load(micro_model) as loaded:
        loaded.add_adapter("first", folders[0])
        loaded.add_adapter("second", folders[1])
        yield loaded
