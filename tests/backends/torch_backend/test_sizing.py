"""The division of a device's memory. Only the number of free bytes is made up."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from logitry import InvalidRequest
from logitry.backends.protocol import ModelSetup
from logitry.backends.torch import sizing
from logitry.backends.torch.backend import TorchBackend
from logitry.contract.images import Crop
from logitry.contract.options import EngineOptions
from logitry.models.config import Config
from logitry.models.families import describe
from logitry.models.files.weights import DummyWeights

GIB = 2**30
TEXT = {"model_type": "llama", "vocab_size": 300, "hidden_size": 64, "intermediate_size": 64}
TEXT |= {"num_hidden_layers": 16, "num_attention_heads": 8, "head_dim": 128}
TOWER = {"hidden_size": 1152, "intermediate_size": 4304, "num_hidden_layers": 27, "num_attention_heads": 16}
TOWER |= {"patch_size": 14, "image_size": 28}
SLOT_BYTES, TOWER_BYTES = 16 * 2 * 8 * 128 * 2, 27 * (4 * 1152**2 + 2 * 1152 * 4304) * 2
MODEL = describe(Config({"model_type": "idefics3", "text_config": TEXT, "vision_config": TOWER, "image_token_id": 9}))
SETUP = ModelSetup(MODEL, DummyWeights(), 2048, np.ones(300, bool))
OPTIONS = EngineOptions(dtype="bfloat16", threads=1)


def give(monkeypatch, free):
    monkeypatch.setattr(sizing, "has_own_memory", lambda device: True)
    monkeypatch.setattr(sizing, "free_bytes", lambda device: free)


def bytes_lost_to_vision(options=OPTIONS):
    setups = SETUP._replace(model=replace(MODEL, vision=None)), SETUP
    blind, seeing = (sizing.choose_sizes(each, options, torch.device("cpu"), torch.bfloat16, 0) for each in setups)
    return (blind.slots - seeing.slots) * SLOT_BYTES


def test_vision_weights_that_fit_in_the_margin_cost_no_slots(monkeypatch):
    give(monkeypatch, 20 * GIB)
    assert bytes_lost_to_vision() == 0


def test_the_cache_gives_up_only_what_the_margin_lacks(monkeypatch):
    give(monkeypatch, 4 * GIB)
    assert bytes_lost_to_vision() == pytest.approx(TOWER_BYTES - 0.2 * GIB, rel=0.02)
    assert 0 < bytes_lost_to_vision(replace(OPTIONS, quantization="int8")) < TOWER_BYTES / 3


def test_a_device_too_small_for_the_vision_weights_keeps_its_cache_and_refuses_images(monkeypatch):
    give(monkeypatch, GIB // 2)
    backend = TorchBackend(SETUP, OPTIONS, "cpu")
    assert bytes_lost_to_vision() == 0 and backend.capacity.slots > 2048
    with pytest.raises(InvalidRequest, match="not its vision weights"):
        backend.vision.prepare(Crop(b"", (1, 1), lambda: np.zeros((28, 28, 3), np.float32))).result()
    backend.close()
