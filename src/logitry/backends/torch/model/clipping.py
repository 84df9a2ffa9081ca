"""Projections whose inputs and outputs may have bounds."""

from collections.abc import Callable

import torch
from torch import Tensor

from logitry.backends.torch.model.loader import Loader
from logitry.models import spec
from logitry.models.spec.weights import Bounds


def projection(loader: Loader, *linears: spec.Linear) -> Callable[[Tensor], Tensor]:
    """Their outputs side by side."""
    if not any(each.input_bounds or each.output_bounds for each in linears):
        return loader.matrix(*linears)

    def clipper(bounds: Bounds | None) -> Callable[[Tensor], Tensor]:
        low, high = (loader.read(bounds.low).item(), loader.read(bounds.high).item()) if bounds else (None, None)
        return lambda x: x.clamp(low, high) if bounds else x

    parts = [(clipper(each.input_bounds), loader.matrix(each), clipper(each.output_bounds)) for each in linears]
    return lambda x: torch.cat([after(matrix(before(x))) for before, matrix, after in parts], 1)
