"""A layer uses its threads only while they pay, and its results do not show which it did."""

import math

import pytest
import torch

import elman
from elman.cgroups import cpu_quota
from elman.compiler import threads
from elman.nn import pool


class Machine:
    """A clock that each call moves on by that call's cost."""

    def __init__(self, monkeypatch):
        self.now, self.governor = 0.0, threads.Governor()
        monkeypatch.setattr(threads, "perf_counter", lambda: self.now)

    def mean_seconds(self, alone, together, calls=2000):
        def call(parallel):
            self.now += together(at) if parallel else alone

        began = self.now
        for at in range(calls):  # noqa: B007
            self.governor.run(100, call)
        return (self.now - began) / calls


@pytest.mark.parametrize("alone", [2e-4, 5e-3, 1.0])
def test_the_faster_way_is_found_as_the_load_comes_and_goes(alone, monkeypatch):
    machine = Machine(monkeypatch)
    assert machine.mean_seconds(alone, lambda at: alone / 2) < 0.53 * alone
    # Most calls are still quick, but every third waits for a core.
    assert (
        machine.mean_seconds(alone, lambda at: alone / 2 + (at % 3 == 0) * max(0.004, 3 * alone))
        < 1.2 * alone
    )
    machine.mean_seconds(alone, lambda at: alone / 2)
    assert machine.mean_seconds(alone, lambda at: alone / 2) < 0.53 * alone


@pytest.mark.skipif(not pool.pool(), reason="needs torch's OpenMP pool")
@pytest.mark.parametrize(
    ("cell", "batch", "hidden"), [("lnlstm", 9, 40), ("lnlstm", 3, 144), ("gla", 4, 128), ("gla", 3, 128)]
)
def test_one_thread_gives_the_bits_that_several_do(cell, batch, hidden, monkeypatch):
    torch.manual_seed(0)
    layer = elman.nn.Recurrent(getattr(elman.cells, cell), 24, hidden)
    x, found, asked = torch.randn(batch, 40, 24, requires_grad=True), [], []
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    for parallel in (True, False):
        monkeypatch.setattr(
            threads.Governor, "run", lambda _, work, call, way=parallel: asked.append(call(way))
        )
        with elman.backend("compiled"):
            y = layer(x, lengths=torch.arange(batch) + 41 - batch)[0]
            found.append([y, *torch.autograd.grad(y.square().sum(), [x, *layer.parameters()])])
    assert len(asked) == 4
    assert all(map(torch.equal, *found))


@pytest.mark.parametrize(
    ("kind", "files", "expected"),
    [
        ("cgroup2", {"cpu.max": "150000 100000", "job/cpu.max": "max 100000"}, 1.5),
        ("cgroup", {"job/cpu.cfs_quota_us": "50000", "job/cpu.cfs_period_us": "100000"}, 0.5),
        ("cgroup", {"job/cpu.cfs_quota_us": "-1", "job/cpu.cfs_period_us": "100000"}, math.inf),
    ],
)
def test_a_containers_cpu_quota_limits_the_threads(kind, files, expected, tmp_path, monkeypatch):
    (tmp_path / "job").mkdir()
    own = {
        "cgroup": "0::/job" if kind == "cgroup2" else "3:cpu,cpuacct:/job",
        "mountinfo": f"30 20 0:26 / {tmp_path} rw - {kind} cgroup rw,cpu,cpuacct",
    }
    for name, text in (files | own).items():
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr("elman.cgroups._PROC", tmp_path)
    assert cpu_quota() == expected
    assert pool.within_quota.__wrapped__(8) == {1.5: 2, 0.5: 1, math.inf: 8}[expected]
