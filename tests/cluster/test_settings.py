"""What is decided before any process of Ray starts."""

import os
import sys

import pytest

from logitry import InvalidRequest
from logitry.cli import main
from logitry.cluster import build_app
from logitry.cluster.environment import prepare_for_ray
from logitry.cluster.placement import even_share, left_to_others

USAGE, OPEN_PORTS = "RAY_USAGE_STATS_ENABLED", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"


def test_a_missing_extra_is_named(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "ray", None)
    assert main(["serve", "any", "--replicas", "2"]) == 1
    assert "pip install 'logitry[ray]'" in capsys.readouterr().err


@pytest.mark.parametrize("address", ["head", ":6379", "head:0", "head:port", "head:99999", "ray://head:10001", "[::1"])
def test_a_malformed_address_is_refused(address):
    with pytest.raises(InvalidRequest, match="HOST:PORT"):
        prepare_for_ray(address)


@pytest.mark.parametrize(("given", "expected"), [({}, "0"), ({OPEN_PORTS: "1", USAGE: "1"}, "1")])
def test_a_local_ray_reports_nothing_and_opens_its_ports_only_on_request(monkeypatch, given, expected):
    monkeypatch.setattr(os, "environ", dict(given))
    prepare_for_ray(None)
    assert (os.environ[USAGE], os.environ[OPEN_PORTS]) == ("0", expected)


@pytest.mark.parametrize(
    ("nodes", "replicas", "share"),
    [([8], 1, 8), ([8], 3, 2), ([8, 8], 3, 4), ([0, 16, 2], 2, 8), ([2], 3, 1), ([0], 1, 1)],
)
def test_replicas_share_the_cpus_evenly(nodes, replicas, share):
    assert even_share(nodes, replicas) == share


@pytest.mark.parametrize(
    ("name", "value"), [("model", None), ("port", 80), ("replica", 2), ("replicas", 0), ("device", "cuda:1")]
)
@pytest.mark.filterwarnings("ignore::pydantic.PydanticDeprecatedSince20")  # from importing Ray Serve
def test_the_builder_refuses_an_argument_by_name(name, value):
    with pytest.raises(InvalidRequest, match=name) as refusal:
        build_app({"model": "any", name: value})
    assert refusal.value.param == name


@pytest.mark.parametrize(
    ("cpus_each", "replicas", "free", "usable"),
    [
        (2, 4, 100, 25),
        (2, 4, 60, 25),
        (2, 4, 10, 10),
        (2, 9, 100, 25),
        (2, 2, 100, 50),
        (2, 1, 120, 120),
        (8, 4, 120, 120),
    ],
)
def test_the_replicas_that_may_share_a_node_share_its_memory(cpus_each, replicas, free, usable):
    node = {"CPU": 8, "memory": 70, "object_store_memory": 30}
    assert free - left_to_others(node, cpus_each, replicas, free) == usable
