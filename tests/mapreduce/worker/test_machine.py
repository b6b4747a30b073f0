"""A worker keeps to the limits of its control group."""

import pytest

from mapreduce.worker import machine


@pytest.mark.parametrize(
    ("own", "limited"),
    [("", ""), ("system.slice/w.service", "system.slice/w.service"), ("a/b", "a")],
)
def test_the_tightest_limit_from_its_own_group_up_counts(tmp_path, monkeypatch, own, limited):
    (tmp_path / own).mkdir(parents=True, exist_ok=True)
    (tmp_path / own / "memory.max").write_text("max\n")
    (tmp_path / own / "cpu.max").write_text("max 100000\n")
    (tmp_path / limited / "memory.max").write_text("1048576\n")
    (tmp_path / limited / "cpu.max").write_text("50000 100000\n")
    (tmp_path / "membership").write_text(f"1:cpu:/elsewhere\n0::/{own}\n")
    monkeypatch.setattr(machine, "CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "MEMBERSHIP", tmp_path / "membership")
    assert (machine.cores(), machine.memory_bytes()) == (1, 1 << 20)
