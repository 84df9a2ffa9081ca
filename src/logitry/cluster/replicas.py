"""An engine for each model as a replica of Ray Serve, and all of them as one Responder."""

import asyncio
import contextlib
import functools
import uuid
from collections.abc import AsyncGenerator, Mapping
from typing import Any, NamedTuple, cast

import ray.util
from ray._common.network_utils import build_address
from ray._common.tls_utils import add_port_to_grpc_server
from ray.exceptions import RayError
from ray.serve._private import replica as serve_replica
from ray.serve.exceptions import BackPressureError, DeploymentUnavailableError, RayServeException
from ray.serve.handle import DeploymentHandle, DeploymentResponseGenerator

from logitry.cluster.catalog_log import CatalogLog, LogReader, LogWriter
from logitry.cluster.gathering import gathered
from logitry.cluster.placement import settling_in
from logitry.cluster.prefixes import prefix_marks
from logitry.contract.errors import LogitryError
from logitry.server.responder import LocalResponder, Piece, error_piece
from logitry.service.bodies.errors import Refusal
from logitry.service.bodies.json_fields import Json
from logitry.service.catalogs import is_change
from logitry.service.options import ServeOptions

_MOST_BYTES_ON_THE_LOOP = 2**16
_PIECES_PER_SECOND, _LONGEST_PAUSE_SECONDS = 50, 0.5  # for all of a replica's streams, and for each
_REPORT_SECONDS = 5
_NO_REPLICA = "no replica is running"
_NOT_APPLIED = f"{_NO_REPLICA}: the change is kept, and the next one to start applies it"


class Report(NamedTuple):
    replica: uuid.UUID
    failure: str | None
    stats: dict[str, dict[str, Any]]
    model_facts: dict[str, Json]


def narrow_replica_port() -> None:
    """After the constructor, Serve opens a port on all interfaces, and has no setting for that. Use the node's own."""
    address = build_address(ray.util.get_node_ip_address(), 0)
    serve_replica.add_port_to_grpc_server = lambda server, _: add_port_to_grpc_server(server, address)


class Replica:
    def __init__(self, sources: Mapping[str, str], options: ServeOptions, folder: str | None, log: CatalogLog) -> None:
        narrow_replica_port()
        with settling_in(options, folder) as own:
            self._responder = LocalResponder(sources, own)
        self._changes = LogReader(log, self._responder.change_catalog)
        self._id = uuid.uuid4()
        self._requests = 0

    async def respond(
        self, route: str, body: bytes, tenant: str, *, marks: list[int], changes: int
    ) -> AsyncGenerator[Piece, None]:
        """`marks` is for the router, which sees only a call's arguments. So many `changes` must come first."""
        await self._changes.catch_up(changes)
        self._requests += 1
        try:
            async with contextlib.aclosing(
                gathered(self._responder.respond(route, body, tenant), self._pause)
            ) as pieces:
                async for piece in pieces:
                    yield piece
        finally:
            self._requests -= 1

    def _pause(self) -> float:
        return min(self._requests / _PIECES_PER_SECOND, _LONGEST_PAUSE_SECONDS)

    async def outcome(self, number: int) -> Piece | None:
        return await self._changes.outcome(number)

    async def report(self) -> Report:
        responder = self._responder
        return Report(self._id, await responder.failure(), await responder.stats(), await responder.model_facts())

    async def check_health(self) -> None:
        """Serve replaces a replica that raises here."""
        self._changes.look_ahead()
        if (failure := await self._responder.failure()) is not None:
            raise LogitryError(failure)


class ReplicatedResponder:
    def __init__(self, replicas: DeploymentHandle, log: CatalogLog) -> None:
        self._replicas = replicas
        self._changes = LogWriter(log, self._outcome)
        self._running: list[Report] = []
        self._last: dict[uuid.UUID, Report] = {}  # of every replica there has been

    async def respond(self, route: str, body: bytes, tenant: str) -> AsyncGenerator[Piece, None]:
        if is_change(route):
            yield await self._changes.change(route, body) or error_piece(route, LogitryError(_NOT_APPLIED))
            return
        is_long = len(body) > _MOST_BYTES_ON_THE_LOOP
        marks = await asyncio.to_thread(prefix_marks, body, tenant) if is_long else prefix_marks(body, tenant)
        respond = self._replicas.options(method_name="respond", stream=True)
        pieces = cast(
            DeploymentResponseGenerator, respond.remote(route, body, tenant, marks=marks, changes=self._changes.length)
        )
        streamed = False
        try:
            async for piece in pieces:
                streamed = piece.streamed
                yield piece
        except BackPressureError:
            yield error_piece(route, Refusal(429, "queue_full", "the queue for a replica is full"))
        except (RayError, RayServeException) as error:
            message = f"the replica stopped before it had answered ({type(error).__name__}): send the request again"
            yield error_piece(route, LogitryError(message), streamed)
        finally:
            pieces.cancel()

    async def failure(self) -> str | None:
        failures = [report.failure for report in await self._reports()] or [_NO_REPLICA]
        return failures[0] if all(failures) else None

    async def stats(self) -> dict[str, dict[str, Any]]:
        running = {report.replica for report in await self._reports()}
        each = [report.stats if report.replica in running else _left_behind(report) for report in self._known()]
        return functools.reduce(_added, each)

    async def model_facts(self) -> dict[str, Json]:
        await self._reports()
        return self._known()[-1].model_facts

    async def _outcome(self, number: int) -> Piece | None:
        try:
            answers = await self._replicas.broadcast("outcome", number).results_async(return_exceptions=True)
        except DeploymentUnavailableError:
            return None
        return next((answer for answer in answers if isinstance(answer, Piece)), None)

    def _known(self) -> list[Report]:
        if not self._last:
            raise LogitryError(_NO_REPLICA)
        return list(self._last.values())

    async def _reports(self) -> list[Report]:
        try:
            call = self._replicas.broadcast("report")
            answers = await call.results_async(timeout_s=_REPORT_SECONDS, return_exceptions=True)
        except DeploymentUnavailableError:
            answers = []
        except TimeoutError:  # one silent replica, which Serve will drop, must not fail the whole server
            return self._running
        self._running = [answer for answer in answers if isinstance(answer, Report)]
        self._last |= {report.replica: report for report in self._running}
        return self._running


def _left_behind(report: Report) -> dict[str, dict[str, Any]]:
    """A stopped replica's counters and histograms stay in the sums, which must never fall. Its gauges do not."""
    return {
        model: {name: each if name.endswith("_total") or isinstance(each, dict) else 0 for name, each in stats.items()}
        for model, stats in report.stats.items()
    }


def _added(one: Any, other: Any) -> Any:
    return {key: _added(value, other[key]) for key, value in one.items()} if isinstance(one, dict) else one + other
