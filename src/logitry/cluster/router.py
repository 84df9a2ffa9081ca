"""Routing by prefix, as Ray Serve takes it. It runs in the process that calls the replicas."""

from collections import Counter
from typing import Any

from ray.serve.request_router import PendingRequest, ReplicaID, RequestRouter, RunningReplica

from logitry.cluster.prefixes import Affinity


class PrefixRouter(RequestRouter):
    # With the default of 0.1 s, a replica that is merely busy would lose its prefixes.
    queue_len_response_deadline_s = 1.0

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._affinity: Affinity[ReplicaID] = Affinity()
        # By request. Serve's own counts lag, and would send a whole burst to one replica.
        self._places: dict[str, ReplicaID] = {}

    async def choose_replicas(
        self, candidate_replicas: list[RunningReplica], pending_request: PendingRequest | None = None
    ) -> list[list[RunningReplica]]:
        if pending_request is None:
            return [candidate_replicas]
        request = pending_request.metadata.internal_request_id
        replicas = {replica.replica_id: replica for replica in candidate_replicas}
        loads = Counter(self._places.values())
        ranked = self._affinity.ranked(pending_request.kwargs["marks"], {each: loads[each] for each in replicas})
        self._places[request] = ranked[0]
        pending_request.future.add_done_callback(lambda routing: routing.cancelled() and self._places.pop(request, 0))
        pending_request.routing_context.should_backoff = True
        return [[replicas[each]] for each in ranked]

    def on_request_completed(self, replica_id: ReplicaID, internal_request_id: str) -> None:
        self._places.pop(internal_request_id, None)
