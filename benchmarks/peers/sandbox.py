"""Where peers and their converters run: with loopback as their only network, and a home of their own."""

import os
import subprocess
import sys
from pathlib import Path

from .environments import CACHE, CHECKOUT

HOME = CACHE / "home"


def sandboxed(command: list[str | Path]) -> list[str | Path]:
    """`command` in a network namespace with loopback alone, because several peers call home. Needs Linux."""
    return ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh", *command]


def sandbox_variables(home: Path = HOME) -> dict[str, str]:
    """Telemetry off, and every cache of compiled code under `home`, so that a new `home` gives a cold start."""
    consent = home / "intel/openvino_telemetry"
    consent.parent.mkdir(parents=True, exist_ok=True)
    consent.write_text("0")
    return os.environ | {
        "HOME": str(home),
        "XDG_CACHE_HOME": str(home / ".cache"),
        "TORCHINDUCTOR_CACHE_DIR": str(home / ".cache/inductor"),
        "PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin",  # where `ip` lives
        "DO_NOT_TRACK": "1",
        "HF_HUB_OFFLINE": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "ORT_DISABLE_TELEMETRY": "1",
        "VLLM_NO_USAGE_STATS": "1",
        "VLLM_HOST_IP": "127.0.0.1",
    }


def run_sandboxed(command: list[str | Path]) -> None:
    subprocess.run(sandboxed(command), check=True, cwd=CHECKOUT, env=sandbox_variables(), stdout=sys.stderr)
