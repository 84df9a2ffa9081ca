"""Ray calls outside addresses when it starts, so scenarios.py runs in a network namespace that has only loopback."""

import ast
import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from huggingface_hub.constants import HF_HOME

from tests import needs

SCENARIOS = Path(__file__).with_name("scenarios.py")
NAMES = [node.name for node in ast.parse(SCENARIOS.read_bytes()).body if getattr(node, "name", "").startswith("test_")]
# With its own process ids too, so that every process of Ray ends with the run.
ISOLATED = ["unshare", "-rnpf", "--kill-child", "--mount-proc", "sh", "-c", 'ip link set lo up && "$@"; exit $?', "-"]

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def results(request, tmp_path_factory):
    """The report of each selected scenario. They run together, to share clusters."""
    try:
        subprocess.run([*ISOLATED, "true"], check=True, capture_output=True, text=True)
    except (OSError, subprocess.CalledProcessError) as error:
        needs.lacking(f"a network namespace, which unshare and ip cannot make: {getattr(error, 'stderr', error)}")
    home = tmp_path_factory.mktemp("home")
    (home / "ray_bootstrap_config.yaml").write_text("{}")  # or Ray asks the clouds' metadata addresses where it is
    environment = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")} | {
        "HOME": str(home),
        "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache"),
        "HF_HOME": HF_HOME,
        "HF_HUB_OFFLINE": "1",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_worker_niceness": "0",  # or any other work on the machine starves the replicas
        "TINY_MODEL": request.getfixturevalue("tiny_model"),
    }
    chosen = [item.callspec.params["name"] for item in request.session.items if item.path == request.path]
    report = home / "report.xml"
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", f"--junitxml={report}"]
    command += [f"{SCENARIOS}::{name}" for name in chosen]
    run = subprocess.run([*ISOLATED, *command], env=environment, capture_output=True, text=True, timeout=900)
    assert run.returncode in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED), run.stdout + run.stderr
    return list(ElementTree.parse(report).iter("testcase"))


@pytest.mark.parametrize("name", NAMES)
def test_scenario(results, name):
    cases = [case for case in results if case.get("name") == name]
    assert cases
    if problems := [problem.text for case in cases for problem in case]:
        pytest.fail("\n".join(problems), pytrace=False)
