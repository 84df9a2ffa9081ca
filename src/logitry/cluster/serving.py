"""The server on Ray Serve. The routes run in front of the replicas: in this command, or in a deployment."""

import contextlib
import copy
import io
import logging
import os
import socket
from collections.abc import Iterator, Mapping
from typing import Any

from fastapi import FastAPI
from ray import serve
from ray.serve.handle import DeploymentHandle

from logitry.cluster.catalog_log import CatalogLog
from logitry.cluster.placement import Reservation, connected, fitted_reservation, replica_failure, reservation_for
from logitry.cluster.replicas import Replica, ReplicatedResponder, narrow_replica_port
from logitry.cluster.router import PrefixRouter
from logitry.contract import checks
from logitry.contract.errors import InvalidRequest
from logitry.server.app import create_app
from logitry.server.run import listening, run
from logitry.service.options import ServeOptions

_SPARE_REQUESTS = 256
_FRONT_REQUESTS = 2**16
_HEALTH_SECONDS = 2
_ONE_LOOP = {"RAY_SERVE_RUN_USER_CODE_IN_SEPARATE_THREAD": "0"}  # a replica never blocks its loop


def serve_replicas(sources: Mapping[str, str], options: ServeOptions) -> None:
    with listening(options.host, options.port) as listener, connected(options.ray_address):
        name = f"logitry-{socket.gethostname()}-{listener.getsockname()[1]}"
        log = CatalogLog()
        with _deployed(name, sources, options, log) as replicas:
            run(listener, ReplicatedResponder(replicas, log), sources, options)


@contextlib.contextmanager
def _deployed(
    name: str, sources: Mapping[str, str], options: ServeOptions, log: CatalogLog
) -> Iterator[DeploymentHandle]:
    logging.getLogger("ray.serve").setLevel(logging.ERROR)
    if name in serve.status().applications:
        serve.delete(name)  # this port is ours, so the command that left it was killed
    reservation = fitted_reservation(options, options.replicas or 1)
    try:
        serve.start(proxy_location="Disabled")
        try:
            replicas = serve.run(
                _replicas(sources, options, reservation, os.getcwd(), log), name=name, route_prefix=None
            )
        except RuntimeError as error:
            application = serve.status().applications.get(name)
            causes = [each.message for each in application.deployments.values()] if application else []
            raise replica_failure("\n".join([str(error), *causes])) from None
        yield copy.copy(replicas)  # Serve closes its own handle on the loop that used it, which would be gone by then
    finally:
        if options.ray_address is not None:
            _withdraw(name)
            log.delete()


def _withdraw(name: str) -> None:
    serve.delete(name)
    # Left running with no proxies, Serve would keep later applications from having any.
    if not (status := serve.status()).applications and not status.proxies:
        with contextlib.redirect_stdout(io.StringIO()):  # Ray reports the end of Serve's controller as a fault
            serve.shutdown()


def built_application(args: Mapping[str, Any]) -> serve.Application:
    given = {"api_key": os.environ.get("LOGITRY_API_KEY")} | dict(args)
    listed = given.pop("model", None)
    models = [checks.text("model", each) for each in (listed if isinstance(listed, list) and listed else [listed])]
    for name in ("host", "port", "ray_address"):
        if name in given:
            raise InvalidRequest(
                f"{name} has no effect here: Serve picks the cluster, and listens at http_options", name
            )
    options = ServeOptions.checked(given)
    sources = options.named_models(models)
    front = serve.deployment(
        serve.ingress()(Front), name="Front", max_ongoing_requests=_FRONT_REQUESTS, ray_actor_options={"num_cpus": 0}
    )
    log = CatalogLog()
    return front.bind(_replicas(sources, options, reservation_for(options), None, log), options, log)


class Front:
    def __init__(self, replicas: DeploymentHandle, options: ServeOptions, log: CatalogLog) -> None:
        narrow_replica_port()
        self._routes = create_app(ReplicatedResponder(replicas, log), options, options.allowed_hosts)

    def __serve_build_asgi_app__(self) -> FastAPI:
        return self._routes


def _replicas(
    sources: Mapping[str, str], options: ServeOptions, each: Reservation, folder: str | None, log: CatalogLog
) -> serve.Application:
    # More than the engines ever hold, with every key's share, so that they do the batching and the refusing.
    waiting = options.max_waiting_requests * (2 if len(options.api_key) > 1 else 1)
    most_requests = len(sources) * (options.max_num_seqs + waiting) + _SPARE_REQUESTS
    deployment = serve.deployment(
        Replica,
        name="Engine",
        num_replicas=options.replicas or 1,
        ray_actor_options=each.actor_options() | {"runtime_env": {"env_vars": _ONE_LOOP}},
        max_ongoing_requests=most_requests,
        max_queued_requests=most_requests,
        request_router_config={"request_router_class": PrefixRouter},
        health_check_period_s=_HEALTH_SECONDS,
        max_constructor_retry_count=1,
        logging_config={"enable_access_log": False},
    )
    return deployment.bind(sources, options, folder, log)
