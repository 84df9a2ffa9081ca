import pytest

from tests.batch.table_jobs import CLEAN


@pytest.fixture
def source(tmp_path):
    (tmp_path / "in.csv").write_text(CLEAN)
    return tmp_path / "in.csv"
