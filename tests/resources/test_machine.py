import os
from types import SimpleNamespace

import psutil
import pytest

from logitry.resources import machine

CORES, AVAILABLE = 64, 10_000


class Cgroups:
    """A made-up /proc/self and the cgroup tree that it points to."""

    def __init__(self, folder, version):
        self.folder, self.version = folder, version

    def join(self, path, mounted_from="/"):
        mounts = ["20 1 8:1 / / rw - ext4 /dev/sda1 rw", "21 20 0:5 / /mnt/my\\040disk rw - tmpfs  rw"]
        if self.version == 2:
            lines = [f"0::{path}"]
            mounts.append(f"30 20 0:9 {mounted_from} {self.folder}/unified rw shared:9 - cgroup2 cgroup2 rw")
        else:
            lines = ["5:name=systemd:/other", f"4:memory:{path}", "3:cpuset:/other", f"2:cpu,cpuacct:{path}", "0::/"]
            mounts.append(f"30 20 0:9 / {self.folder}/unified rw - cgroup2 cgroup2 rw")
            for names in ("cpuset", "memory", "cpu,cpuacct"):
                mounts.append(f"31 20 0:8 {mounted_from} {self.folder}/{names} rw - cgroup cgroup rw,{names}")
        self._write("proc", {"cgroup": "\n".join(lines), "mountinfo": "\n".join(mounts)})

    def limit_cpu(self, path, quota):
        if self.version == 2:
            self._write(f"unified/{path}", {"cpu.max": f"{quota or 'max'} 1000"})
        else:
            self._write(f"cpu,cpuacct/{path}", {"cpu.cfs_quota_us": quota or -1, "cpu.cfs_period_us": 1000})

    def limit_memory(self, path, limit, used, active=0, inactive=0, shared=0):
        cache = active + inactive + shared
        if self.version == 2:
            stat = f"file {cache}\nshmem {shared}\nactive_file {active}\ninactive_file {inactive}"
            self._write(f"unified/{path}", {"memory.max": limit or "max", "memory.current": used, "memory.stat": stat})
        else:
            stat = f"active_file 1\ntotal_cache {cache}\ntotal_active_file {active}\ntotal_inactive_file {inactive}"
            files = {"memory.limit_in_bytes": limit or 2**63 - 4096, "memory.usage_in_bytes": used, "memory.stat": stat}
            self._write(f"memory/{path}", files)

    def _write(self, path, files):
        (self.folder / path).mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            (self.folder / path / name).write_text(f"{content}\n")


@pytest.fixture(params=[1, 2], ids=["v1", "v2"])
def cgroups(request, tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "_PROCESS", tmp_path / "proc")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(CORES), raising=False)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=AVAILABLE))
    return Cgroups(tmp_path, request.param)


def usable():
    return machine.usable_cores(), machine.free_memory()


def test_with_no_cgroups_or_no_limits_the_whole_machine_is_usable(cgroups):
    assert usable() == (CORES, AVAILABLE)
    cgroups.join("/job")
    cgroups.limit_cpu("job", None)
    cgroups.limit_memory("job", None, used=500)
    assert usable() == (CORES, AVAILABLE)


@pytest.mark.parametrize("tightest", ["", "pod", "pod/job:1"])
def test_the_tightest_of_the_ancestors_counts(cgroups, tightest):
    cgroups.join("/pod/job:1")
    for path in ("", "pod", "pod/job:1"):
        cgroups.limit_cpu(path, 2500 if path == tightest else 8000)
        cgroups.limit_memory(path, 5000, used=4000 if path == tightest else 1000)
    for unrelated in ("other", "pod/sibling", "pod/job:1/child"):
        cgroups.limit_cpu(unrelated, 1000)
        cgroups.limit_memory(unrelated, 10, used=0)
    assert usable() == (3, 1000)


def test_a_container_that_sees_only_its_own_subtree(cgroups):
    cgroups.join("/docker/abc/job", mounted_from="/docker/abc")
    cgroups.limit_cpu("", 500)
    cgroups.limit_memory("job", 700, used=200)
    assert usable() == (1, 500)


def test_file_cache_is_free_and_shared_memory_is_not(cgroups):
    cgroups.join("/")
    cgroups.limit_memory("", 5000, used=4900, active=1000, inactive=2000, shared=400)
    assert machine.free_memory() == 3100
    cgroups.limit_memory("", 5000, used=5100)
    assert machine.free_memory() == 0


def test_the_real_machine_has_something_to_use():
    assert 1 <= machine.usable_cores() <= os.cpu_count()
    assert 0 < machine.free_memory() <= psutil.virtual_memory().total


def test_a_limit_on_the_address_space_counts(monkeypatch):
    limit = psutil.Process().memory_info().vms + 2**26
    monkeypatch.setattr(machine.resource, "getrlimit", lambda _: (limit, limit))
    assert machine.free_memory() == pytest.approx(2**26, rel=0.1)
