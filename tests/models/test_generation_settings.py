import shutil
from pathlib import Path

import pytest
from transformers import GenerationConfig

from logitry.models import open_checkpoint
from logitry.models.generation_settings import generation_settings
from tests.checkpoints import edit_config

SPELLED_OUT = GenerationConfig._get_default_generation_params()


@pytest.fixture
def folder(micro_model, tmp_path):
    folder = Path(shutil.copytree(micro_model, tmp_path / "model"))
    (folder / "generation_config.json").unlink()
    edit_config(folder, bos_token_id=5, eos_token_id=6, pad_token_id=None)
    return folder


def test_config_json_stands_in_for_generation_config_json(folder):
    settings = {"do_sample": False, "repetition_penalty": 1.2, "no_repeat_ngram_size": 3, "bad_words_ids": [[9]]}
    edit_config(folder, **settings)
    checkpoint = open_checkpoint(folder)
    assert checkpoint.generation_config == settings | {"bos_token_id": 5, "eos_token_id": 6}
    assert (checkpoint.bos_id, checkpoint.eos_ids, checkpoint.notes) == (5, (6,), ())
    (folder / "generation_config.json").write_text('{"top_k": 4, "eos_token_id": 8}')
    checkpoint = open_checkpoint(folder)
    assert (checkpoint.bos_id, checkpoint.eos_ids) == (5, (8,))
    assert checkpoint.generation_config.keys().isdisjoint(settings)


def test_defaults_that_are_spelled_out_are_no_choice():
    assert generation_settings(SPELLED_OUT, {}) == {}
    assert generation_settings({"text_config": SPELLED_OUT | {"top_p": 0.9}}, {}) == {"top_p": 0.9}
