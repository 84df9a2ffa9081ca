"""What must be settled before Ray is imported, which is when it reads its environment."""

import importlib.util
import os
import socket
from urllib.parse import urlsplit

from logitry.contract.errors import InvalidRequest, LogitryError

_CONNECT_SECONDS = 4


def prepare_for_ray(address: str | None) -> None:
    # Ray alone is not enough: the last two come with its own extras for Serve and Data.
    if not all(map(importlib.util.find_spec, ("ray", "aiohttp", "pyarrow"))):
        raise LogitryError("replicas need Ray: install it with `pip install 'logitry[ray]'`")
    defaults = {"RAY_DATA_DISABLE_PROGRESS_BARS": "1", "RAY_SERVE_RUN_ROUTER_IN_SEPARATE_LOOP": "0"}
    if address is None:
        defaults["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # on Linux too, this binds Ray's ports to loopback
    else:
        _check_reachable(address)
        # Or Ray waits for minutes on a port that belongs to something else.
        defaults["RAY_NUM_REDIS_GET_RETRIES"] = "1"
        for name in ("RAY_py_gcs_connect_timeout_s", "RAY_gcs_rpc_server_connect_timeout_s"):
            defaults[name] = str(_CONNECT_SECONDS)
    os.environ.update(defaults | os.environ | {"RAY_USAGE_STATS_ENABLED": "0"})


def _check_reachable(address: str) -> None:
    if address == "auto":
        return
    try:
        parts = urlsplit(f"//{address}")
        if parts.netloc != address or not parts.hostname or not parts.port:
            raise ValueError
        socket.create_connection((parts.hostname, parts.port), _CONNECT_SECONDS).close()
    except ValueError:
        message = f"ray_address must be `auto` or the head's HOST:PORT, such as 10.0.0.1:6379, not {address!r}"
        raise InvalidRequest(message, "ray_address") from None
    except OSError as error:
        raise LogitryError(f"cannot reach the Ray cluster at {address}: {error.strerror or error}") from None
