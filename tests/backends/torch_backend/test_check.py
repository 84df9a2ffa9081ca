"""The check at load, with the portable operations standing in for the kernels, and faults put into those."""

import contextlib
import io
import subprocess
import sys
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
import torch

from logitry.backends.torch import backend, runners
from logitry.backends.torch.check import __main__ as program
from logitry.backends.torch.check import trials, verdict
from logitry.backends.torch.check.verdict import Mode, checked_mode
from logitry.contract.options import EngineOptions
from logitry.resources import disk_cache
from tests.backends.cases import beams, samples
from tests.backends.driver import Driver
from tests.backends.subjects import tied
from tests.backends.torch_backend.test_dispatch import stand_in_for_the_kernels

pytest.importorskip("triton")
CPU, OPTIONS = torch.device("cpu"), EngineOptions(kv_cache_tokens=2000, threads=1)


@pytest.fixture(autouse=True)
def a_gpu_never_checked(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(verdict, "runs_triton", lambda device: True)


@pytest.fixture
def kernels(monkeypatch):
    """The stand-ins. The check runs in this process, where it sees what a test does to them."""
    stand_ins = stand_in_for_the_kernels(monkeypatch)

    def run(command, **_):
        with contextlib.redirect_stdout(io.StringIO()) as output:
            code = program.main(command[-2:])
        return subprocess.CompletedProcess(command, code, output.getvalue().encode(), b"")

    stand_ins.checks = Mock(side_effect=run)
    monkeypatch.setattr(verdict, "subprocess", SimpleNamespace(**vars(subprocess) | {"run": stand_ins.checks}))
    return stand_ins


def mode():
    return checked_mode(CPU, torch.float32)


def load_and_generate():
    """The driver holds each step to the plain rules."""
    loaded = backend.TorchBackend(tied(37).setup, OPTIONS, "cpu")
    Driver(loaded, tied(37)).run(samples([1, 2]) + beams([3], 2), steps=3)
    return loaded


def test_a_pass_is_remembered_and_a_damaged_record_is_rebuilt(kernels, caplog):
    assert load_and_generate().captured_rows
    assert (mode(), kernels.checks.call_count) == (Mode.GRAPHS, 1)
    [record] = disk_cache.folder().iterdir()
    record.write_bytes(record.read_bytes().replace(b"[2", b"[0"))
    assert (mode(), mode(), kernels.checks.call_count) == (Mode.GRAPHS, Mode.GRAPHS, 2)
    assert "did not pass" not in caplog.text


def failing(error):
    return lambda original: Mock(side_effect=error)


def with_swapped_heads(original):
    return lambda *given: original(*given).flip(1)


def without_the_carried_state(original):
    return lambda net, store, runs, *rest: original(net, store, runs._replace(reads=runs.reads * 0 - 1), *rest)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "spoil", "cause"),
    [
        ("activate", failing(RuntimeError("CUDA error: an illegal memory access\nwas met")), "illegal memory access"),
        ("rotate_and_store", with_swapped_heads, "in a small gpt_oss"),
        ("delta_rule", without_the_carried_state, "in a small qwen4"),
        ("convolve", lambda original: lambda *given: original(*given) * np.nan, "in a small lfm2"),
        ("select", lambda original: lambda batch, logits: original(batch, logits.roll(1, 1)), "the candidates"),
    ],
)
def test_a_kernel_that_fails_or_differs_never_serves(kernels, caplog, name, spoil, cause):
    setattr(kernels, name, spoil(getattr(kernels, name)))
    assert checked_mode(CPU, torch.bfloat16) == Mode.PORTABLE
    for _ in range(2):
        caplog.clear()
        assert not load_and_generate().captured_rows
        assert "portable operations will run" in caplog.text and cause in caplog.text
    assert kernels.checks.call_count == 2  # one for each dtype


@pytest.mark.parametrize(
    ("capture", "cause"),
    [
        (Mock(side_effect=RuntimeError("operation not permitted when stream is capturing")), "is capturing"),
        (lambda self, work: lambda: None, "differ from the portable"),
    ],
    ids=["failure", "mismatch"],
)
def test_bad_graphs_leave_the_kernels_in_use(kernels, monkeypatch, caplog, capture, cause):
    monkeypatch.setattr(runners.Replayer, "_capture", capture)
    assert mode() == Mode.KERNELS
    kernels.select = Mock(side_effect=kernels.select)
    assert not load_and_generate().captured_rows
    assert (kernels.select.call_count, kernels.checks.call_count) == (3, 1)
    assert "without them" in caplog.text and cause in caplog.text


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError("Tried to allocate 2.00 MiB"),
        RuntimeError("Triton Error [CUDA]: out of memory"),
        OSError(28, "No space left on device"),
    ],
    ids=str,
)
def test_trouble_that_may_pass_is_not_remembered(kernels, caplog, error):
    kernels.norm = kernels.add_and_norm = Mock(side_effect=error)
    assert mode() == Mode.PORTABLE
    assert "tries again" in caplog.text and not disk_cache.folder().exists()


@pytest.mark.parametrize(
    ("passed", "ending", "expected", "is_kept", "cause"),
    [
        (["portable"], "os.kill(os.getpid(), signal.SIGSEGV)", Mode.PORTABLE, True, "SIGSEGV"),
        (["portable", "kernels"], "os.abort()", Mode.KERNELS, True, "SIGABRT"),
        (["portable"], "os.kill(os.getpid(), signal.SIGKILL)", Mode.PORTABLE, False, "SIGKILL"),
        (["portable"], "signal.pause()", Mode.PORTABLE, False, "took over"),
        ([], "import no_such_library", Mode.PORTABLE, False, "no_such_library"),
        (["portable", "kernels", "graphs"], "os.abort()", Mode.GRAPHS, True, ""),
    ],
)
def test_the_checks_process_may_die_or_hang(monkeypatch, caplog, passed, ending, expected, is_kept, cause):
    lines = ["import os, resource, signal", "resource.setrlimit(resource.RLIMIT_CORE, (0, 0))"]
    lines += [f"print({verdict.PASSED + name!r}, flush=True)" for name in passed]
    monkeypatch.setattr(verdict, "_COMMAND", [sys.executable, "-c", "\n".join([*lines, ending])])
    monkeypatch.setattr(verdict, "_MOST_SECONDS", 0.3 if "pause" in ending else 60)
    assert (mode(), disk_cache.folder().exists()) == (expected, is_kept)
    assert cause in caplog.text


@pytest.mark.slow
def test_the_real_kernels_fail_in_a_real_process_where_there_is_no_gpu(monkeypatch, caplog):
    monkeypatch.setenv("TRITON_INTERPRET", "0")
    assert not load_and_generate().captured_rows
    assert "portable operations will run" in caplog.text and "tries again" not in caplog.text


def test_any_other_version_or_device_is_checked_anew(monkeypatch, tmp_path):
    names = {verdict._cache_name(CPU, dtype) for dtype in (torch.float32, torch.float32, torch.bfloat16)}
    changes = {"torch.__version__": "9", "torch.version.cuda": "99", "triton.__version__": "9"}
    changes |= {f"{verdict.__name__}._hardware": lambda device: ["another"], f"{verdict.__name__}._SOURCES": tmp_path}
    (tmp_path / "fused").mkdir()
    for target, value in changes.items():
        monkeypatch.setattr(target, value)
        names.add(verdict._cache_name(CPU, torch.float32))
    (tmp_path / "fused/layers.py").write_text("# edited")
    assert len(names | {verdict._cache_name(CPU, torch.float32)}) == 8


def test_a_cache_that_cannot_be_written_stops_nothing(kernels, caplog):
    disk_cache.folder().write_text("a file in the folder's place")
    assert mode() == Mode.GRAPHS
    assert "XDG_CACHE_HOME" in caplog.text


def test_rounding_alone_fails_no_check(monkeypatch):
    """Two sound computations in bfloat16 may lie on either side of float32's result."""
    all_trials, read, rng = trials.trials("bfloat16"), trials._RandomWeights.read, np.random.default_rng(0)
    for trial in (each for each in all_trials if each.dtype == "bfloat16"):
        coarse, fine = (each.run(CPU, Mode.PORTABLE) for each in (trial, trial._replace(dtype="float32")))
        for name, values in fine.items():
            np.testing.assert_allclose(coarse[name], values, rtol=0, atol=trial.tolerance / 2)

    def jittered(self, tensor):  # by a hundred times float32's rounding
        return read(self, tensor) * rng.normal(1, 1e-5, tensor.shape).astype(np.float32)

    exact = [(trial, trial.run(CPU, Mode.PORTABLE)) for trial in all_trials if trial.dtype == "float32"]
    monkeypatch.setattr(trials._RandomWeights, "read", jittered)
    for trial, expected in 5 * exact:
        program._compare(trial, trial.run(CPU, Mode.PORTABLE), expected)
