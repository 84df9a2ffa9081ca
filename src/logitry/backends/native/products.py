"""The model's matrix products. Their weights lie in one buffer, in the order in which a step reads them."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np

from logitry.backends.native.memory import allocate
from logitry.backends.native.packing import GROUP_BYTES, pack, padded
from logitry.backends.native.records import STRIP, Model, Product
from logitry.backends.native.settings import Settings
from logitry.backends.native.target import Target

_CHUNK_BYTES = 26_000  # also how far ahead the weights are prefetched


class Products:
    def __init__(self, model: Model, settings: Settings, target: Target) -> None:
        self._model = model
        self._settings = settings
        self._target = target
        self._unused = allocate(settings.weight_bytes, np.uint8)
        self._added: list[tuple[Product, Callable[[], np.ndarray], np.ndarray]] = []

    def add(self, read: Callable[[], np.ndarray], shape: tuple[int, int], unit_strips: int = 1) -> Product:
        """A product with the [outputs, inputs] matrix that `read` will return during `load`."""
        (strips, depth), group_bytes = (padded(size) // STRIP for size in shape), GROUP_BYTES[self._settings.precision]
        weights, self._unused = np.split(self._unused, [strips * depth * group_bytes])
        chunks = -(-depth // max(_CHUNK_BYTES // group_bytes, 1))
        product = Product(
            model=self._model,
            most_rows=self._settings.token_capacity,
            depth=depth,
            weights=weights,
            units=strips // unit_strips,
            unit_strips=unit_strips,
            group_bytes=group_bytes,
            chunk_depth=-(-depth // chunks),
        )
        self._added.append((product, read, weights.reshape(strips, depth, group_bytes)))
        return product

    def load(self) -> None:
        added, self._added = self._added, []
        for (product, _, _), (following, _, weights) in pairwise([*added, added[0]]):
            units = int(following.field("units")[0])
            product.set(then=weights, then_home_bytes=units // self._settings.threads * (weights.nbytes // units))

        def fill(job: tuple[Product, Callable[[], np.ndarray], np.ndarray]) -> None:
            product, read, weights = job
            product.set(scales=pack(read(), weights, self._settings.precision, self._target))

        with ThreadPoolExecutor(min(self._settings.threads, 8)) as pool:
            list(pool.map(fill, reversed(added)))  # the head is the largest, so it starts first
