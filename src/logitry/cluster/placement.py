"""Joining a cluster, and what each replica reserves on it."""

import contextlib
import importlib.util
import logging
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import ray
from ray.exceptions import RayError
from ray.util import placement_group, remove_placement_group

from logitry.contract.errors import InvalidRequest, LogitryError
from logitry.contract.options import EngineOptions
from logitry.resources.machine import free_memory, holding_back
from logitry.service.options import BatchOptions

_PLACING_SECONDS = 5
_OUR_ERROR = re.compile(r"^logitry\.[\w.]+: (.+)", re.MULTILINE)
Options = TypeVar("Options", bound=BatchOptions)


@dataclass(frozen=True)
class Reservation:
    cpus: int
    gpus: int

    def actor_options(self) -> dict[str, Any]:
        return {"num_cpus": self.cpus, "num_gpus": self.gpus}


@contextlib.contextmanager
def connected(address: str | None) -> Iterator[None]:
    """With no address, this starts a local Ray, which also ends if this process is killed."""
    try:
        ray.init(address or "local", include_dashboard=False, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, RuntimeError, ValueError, RayError) as error:
        task = f"join the Ray cluster at {address}" if address else "start a local Ray"
        cause = str(error.__cause__ or error).strip().rpartition("\n")[2]  # some hold a whole traceback
        raise LogitryError(f"cannot {task}: {cause}") from None
    try:
        yield
    finally:
        ray.shutdown()


def reservation_for(options: EngineOptions) -> Reservation:
    """As far as the options say."""
    if options.device not in ("auto", "cpu", "cuda"):
        message = f"device must be auto, cpu or cuda, not {options.device!r}: Ray picks each replica's GPU"
        raise InvalidRequest(message, "device")
    return Reservation(options.threads or 1, int(options.device == "cuda"))


def fitted_reservation(options: BatchOptions, replicas: int) -> Reservation:
    """With the defaults filled in from the cluster, which is known to have room for it."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    wanted = reservation_for(options)
    if _may_choose_gpu(options) and any(node.get("GPU") for node in nodes):
        wanted = replace(wanted, gpus=1)
    if not wanted.gpus and options.threads is None:
        wanted = replace(wanted, cpus=even_share([int(node.get("CPU", 0)) for node in nodes], replicas))
    _check_room(wanted, replicas)
    return wanted


def even_share(cpus_of_nodes: list[int], replicas: int) -> int:
    """The most CPUs that every replica can have, and at least 1."""
    shares = range(1, max(cpus_of_nodes) + 1)
    return max((share for share in shares if sum(cpus // share for cpus in cpus_of_nodes) >= replicas), default=1)


def _may_choose_gpu(options: EngineOptions) -> bool:
    is_open = options.device == "auto" and options.backend != "native" and not options.native_only
    return is_open and importlib.util.find_spec("torch") is not None


def _check_room(each: Reservation, replicas: int) -> None:
    """Left alone, Ray would wait for ever for more nodes."""
    total = ray.cluster_resources()
    if replicas * each.cpus <= total.get("CPU", 0):
        trial = placement_group([{"CPU": each.cpus, "GPU": each.gpus}] * replicas)
        try:
            if trial.wait(_PLACING_SECONDS):
                return
        finally:
            remove_placement_group(trial)
    free = ray.available_resources()
    has = " and ".join(f"{total.get(kind, 0):g} {kind} ({free.get(kind, 0):g} free)" for kind in ("CPU", "GPU"))
    raise LogitryError(
        f"cannot place {replicas} replicas of {each.cpus} CPU and {each.gpus} GPU each on a cluster with {has}: "
        "lower --replicas or --threads, or add nodes"
    )


@contextlib.contextmanager
def settling_in(options: Options, folder: str | None) -> Iterator[Options]:
    """For a replica to load in: the command's folder if this node has it, and only the replica's part of the node."""
    if folder is not None and os.path.isdir(folder):
        os.chdir(folder)
    context = ray.get_runtime_context()
    reserved = context.get_assigned_resources()
    [node] = (each["Resources"] for each in ray.nodes() if each["NodeID"] == context.get_node_id())
    device = "cpu" if options.device == "auto" and not reserved.get("GPU") else options.device
    threads = options.threads or max(int(reserved.get("CPU", 0)), 1)
    sizes_own_cache = options.kv_cache_tokens is None and not reserved.get("GPU")
    with holding_back(left_to_others(node, threads, options.replicas or 1, free_memory()) if sizes_own_cache else 0):
        yield replace(options, device=device, threads=threads)


def left_to_others(node: Mapping[str, float], cpus_each: int, replicas: int, free: int) -> int:
    """Of the `free` bytes. A cache takes memory only as it fills, so each replica would otherwise count on them all."""
    neighbours = min(replicas, int(node.get("CPU", 0)) // cpus_each)
    # What the node had when Ray started, which is the same for a replica that loads after the others.
    at_first = int(node.get("memory", 0) + node.get("object_store_memory", 0))
    return max(free - at_first // neighbours, 0) if neighbours > 1 else 0


def replica_failure(report: str) -> LogitryError:
    """Ray passes on a constructor's error only as the text of its traceback."""
    ours = _OUR_ERROR.findall(report)
    return LogitryError(ours[-1] if ours else f"a replica failed: {report}")
