"""The models of one server: loading them side by side, and which of them a request is for."""

import contextlib
import contextvars
import threading
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from logitry.api.runtime import open_model
from logitry.backends.choice import choose_backend
from logitry.backends.footprint import footprint, in_units
from logitry.contract import checks
from logitry.contract.errors import InvalidRequest, LogitryError
from logitry.resources.machine import holding_back
from logitry.service import catalogs
from logitry.service.abilities import NEEDED_BY
from logitry.service.bodies.errors import check_model
from logitry.service.bodies.json_fields import Json, json_object
from logitry.service.endpoints import Endpoints
from logitry.service.loading import NO_CATALOGS, load_runtime
from logitry.service.options import ServeOptions
from logitry.service.store import HistoryStore

_ONLY_FOR_THE_FIRST: Json = {
    **dict.fromkeys(("revision", "tokenizer", "mmproj", "chat_template", "draft_model")),
    "lora_modules": (),
}


class Models:
    def __init__(self, sources: Mapping[str, str], options: ServeOptions) -> None:
        """`sources` has each model's hub name or path, by its name in requests."""
        self.by_name: dict[str, Endpoints] = {}
        self._changing = threading.Lock() if len(sources) > 1 else contextlib.nullcontext()
        histories = HistoryStore()
        for (name, source), (own, held_back) in zip(sources.items(), _shared_out(sources, options), strict=True):
            with holding_back(held_back), _naming(name, sources):
                self.by_name[name] = Endpoints(load_runtime(source, own), name, own, histories)
            self.by_name[name].runtime.warm_up()
        self.first = next(iter(self.by_name.values()))
        # Only the models that write text have catalogues.
        self._writers = [each for each in self.by_name.values() if not each.runtime.pooling]

    def chosen(self, route: str, body: Any) -> Endpoints:
        if (name := json_object("", body).get("model")) is not None:
            served = {name: each for each in self.by_name.values() for name in each.names}
            check_model(checks.text("model", name), served)
            return served[name]
        able = [each for each in self.by_name.values() if NEEDED_BY[route] in each.abilities]
        # A reranker can classify, but its one label says little about a lone text.
        return min(able, key=lambda each: "rerank" in each.abilities, default=self.first)

    def catalog_listing(self) -> Json:
        return catalogs.listing(self._writers[0].runtime.catalogs) if self._writers else {"object": "list", "data": []}

    def change_catalog(self, route: str, body: bytes) -> Json:
        """Each model spells the items for itself. The first decides whether the change is taken."""
        if not self._writers:
            raise InvalidRequest(NO_CATALOGS)
        with self._changing:
            card = catalogs.change(self._writers[0].runtime.catalogs, route, body)
            # In a context of its own, so that a client who leaves now does not stop it halfway.
            refusals = contextvars.Context().run(lambda: dict(self._passed_on(route, body)))
        return card | {"not_for": refusals} if refusals and "deleted" not in card else card

    def close(self) -> None:
        for each in self.by_name.values():
            each.runtime.close()

    def _passed_on(self, route: str, body: bytes) -> Iterator[tuple[str, str]]:
        """The models that refuse the change, and why. They lose the catalogue, so that none has a stale one."""
        for each in self._writers[1:]:
            try:
                catalogs.change(each.runtime.catalogs, route, body)
            except InvalidRequest as error:
                with contextlib.suppress(InvalidRequest):
                    each.runtime.catalogs.remove(catalogs.method_and_name(route)[1])
                yield each.model, str(error)


def _shared_out(sources: Mapping[str, str], options: ServeOptions) -> Iterator[tuple[ServeOptions, int]]:
    """Just before each model loads: its options, and the bytes that it must leave to the others.

    The models with a cache on a device get equal parts of what all the weights leave free.
    """
    if len(sources) == 1:
        yield options, 0
        return
    plans = []
    for place, (name, source) in enumerate(sources.items()):
        own = replace(options, **_ONLY_FOR_THE_FIRST) if place else options
        with _naming(name, sources):
            checkpoint = open_model(source, own)
            # A length that is meant for a chat model must not take an embedder past the one that it was trained with.
            most = (open_model(source, replace(own, max_model_len=None)) if checkpoint.readout else checkpoint).model
            own = replace(own, max_model_len=own.max_model_len and min(own.max_model_len, most.max_positions))
            plans.append((checkpoint, own, choose_backend(checkpoint.model, own)[1], footprint(checkpoint.model, own)))
    has_writer = any(checkpoint.readout is None for checkpoint, *_ in plans)
    for checkpoint, own, device, needs in plans:
        weights = [other.weights for _, _, its_device, other in plans if its_device == device]
        caches = sum(other.readout is None for other, _, its_device, _ in plans if its_device == device)
        if checkpoint.readout and has_writer:
            own = replace(own, catalog=(), catalog_columns=())
        if (spare := needs.free - sum(weights)) < 0:
            sizes = f"{in_units(sum(weights))} in all, and {in_units(needs.free)} of memory is free"
            raise LogitryError(f"the models' weights take {sizes}. Fewer or smaller models would help.")
        # Measured again, since a CPU's cache takes its memory only as it fills.
        yield own, max(footprint(checkpoint.model, own).free - needs.weights - spare // max(caches, 1), 0)


@contextlib.contextmanager
def _naming(name: str, sources: Mapping[str, str]) -> Iterator[None]:
    try:
        yield
    except LogitryError as error:
        if len(sources) > 1:
            error.args = (f"{name}: {error}",)
        raise
