import pytest
from hypothesis import HealthCheck, settings

from logitry.checkpoint.files import model_folder
from tests.models import SMOLLM, save_tiny_model

settings.register_profile(
    "repeatable", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("repeatable")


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
