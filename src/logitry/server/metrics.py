"""The engine's statistics in Prometheus's text format."""

from collections.abc import Iterator, Mapping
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


def exposition(stats: Mapping[str, Mapping[str, Any]], requests: Mapping[tuple[str, str, str], int]) -> bytes:
    """`stats` are a responder's. `requests` are counted by route, model and status."""
    return generate_latest(_Snapshot(stats, requests))


class _Snapshot(Collector):
    def __init__(self, stats: Mapping[str, Mapping[str, Any]], requests: Mapping[tuple[str, str, str], int]) -> None:
        self._stats, self._requests = stats, requests

    def collect(self) -> Iterator[Metric]:
        requests = CounterMetricFamily("logitry_requests", "HTTP requests.", labels=("route", "model", "status"))
        for labels, count in self._requests.items():
            requests.add_metric(labels, count)
        yield requests
        for name, description in _DESCRIPTIONS.items():
            values = {model: stats[name] for model, stats in self._stats.items() if name in stats}
            yield _family(f"logitry_{name}", description, values)


def _family(name: str, description: str, by_model: Mapping[str, Any]) -> Metric:
    labels = ["model"] if len(by_model) > 1 else []
    if any(isinstance(value, dict) for value in by_model.values()):
        histogram = HistogramMetricFamily(name, description, labels=labels)
        for model, value in by_model.items():
            buckets = [(floatToGoString(bound), count) for bound, count in value["buckets"].items()]
            histogram.add_metric([model] * len(labels), buckets, value["sum"])
        return histogram
    family = (CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily)(name, description, labels=labels)
    for model, value in by_model.items():
        family.add_metric([model] * len(labels), value)
    return family
