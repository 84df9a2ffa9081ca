from logitry.resources import machine


def test_a_containers_limits_count(tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "_CGROUP", tmp_path)
    cores = machine.usable_cores()
    (tmp_path / "cpu.max").write_text("max 100000\n")
    (tmp_path / "memory.max").write_text("max\n")
    assert machine.usable_cores() == cores and machine.free_memory() > 10**8
    (tmp_path / "cpu.max").write_text("50000 100000\n")
    (tmp_path / "memory.max").write_text(f"{10**8}\n")
    assert machine.usable_cores() == 1 and machine.free_memory() < 10**8
