"""The second request of classifier-free guidance."""

from typing import Any

import numpy as np

from logitry.api.healing import follows_crop
from logitry.contract.controls import Controls
from logitry.contract.images import PlacedCrop
from logitry.contract.params import SamplingParams
from logitry.engine.feature_request import FeatureRequest
from logitry.engine.request import Request
from logitry.speech.spectrogram import silence

_SHARED = "n", "best_of", "beam_width", "cache_salt"
_SHARED_CONTROLS = "max_tokens", "end_ids", "eos_ids", "guidance_scale", "beams", "candidates"


def negative_request(request: Request, given: np.ndarray | None, crops: tuple[PlacedCrop, ...]) -> Request:
    """It has the same groups, and no control that would select. `given` is the negative prompt, if there is one."""
    alike: dict[str, Any] = {
        "params": SamplingParams(**{name: getattr(request.params, name) for name in _SHARED}),
        "controls": Controls(**{name: getattr(request.controls, name) for name in _SHARED_CONTROLS}),
        "constraint": None,
        "stops": None,
        "vocabulary": request.vocabulary,
        "stream": False,
    }
    if isinstance(request, FeatureRequest):
        features = silence(*request.features.values.shape)
        return FeatureRequest(prompt=request.prompt, source=request.source, features=features, **alike)
    tokens = request.given_prompt[-1:] if given is None else given
    source, prompt = (tokens, request.prompt) if len(request.source) else (request.source, tokens)
    can_shorten = given is prompt and len(prompt) > 1 and not follows_crop(prompt, crops)
    if request.healing and can_shorten and prompt[-1] == request.healing.token:
        prompt = prompt[:-1]  # or it would have that token twice
    return Request(prompt=prompt, source=source, crops=crops, **alike)
