"""The engine's statistics in Prometheus's text format."""

from collections.abc import Iterator
from typing import Any

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_DESCRIPTIONS = {
    "requests_running": "Prompts being computed.",
    "requests_waiting": "Prompts in the queue.",
    "requests_preparing": "Calls being read and compiled, before the queue.",
    "kv_tokens_used": "KV slots held by live requests.",
    "kv_tokens_peak": "The most KV slots ever held by live requests.",
    "state_bytes_per_row": "The size of a recurrent model's state.",
    "state_bytes_used": "Recurrent state held by live requests.",
    "state_bytes_peak": "The most recurrent state ever held by live requests.",
    "state_bytes_cached": "Recurrent state in the prefix cache's snapshots.",
    "steps_total": "Forward passes.",
    "scheduler_passes_total": "Windows of steps planned.",
    "preemptions_total": "Times that a request gave up its KV slots.",
    "prompt_tokens_computed_total": "Prompt tokens computed.",
    "prompt_tokens_cached_total": "Prompt tokens found in the prefix cache.",
    "generation_tokens_total": "Tokens generated.",
    "tokens_proposed_total": "Tokens that speculation proposed.",
    "tokens_accepted_total": "Proposed tokens that were right.",
    "time_to_first_token_seconds": "From a request's arrival to its first token.",
    "time_per_token_seconds": "Between a request's later tokens.",
}


def exposition(stats: dict[str, Any]) -> bytes:
    return generate_latest(_Snapshot(stats))


class _Snapshot(Collector):
    def __init__(self, stats: dict[str, Any]) -> None:
        self._stats = stats

    def collect(self) -> Iterator[Metric]:
        for name, description in _DESCRIPTIONS.items():
            value = self._stats[name]
            if isinstance(value, dict):
                buckets = [(floatToGoString(bound), count) for bound, count in value["buckets"].items()]
                yield HistogramMetricFamily(f"logitry_{name}", description, buckets, value["sum"])
            else:
                family = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
                yield family(f"logitry_{name}", description, value)
