import errno
import sys

import psutil
import pytest

from elman.runtime.memory_budget import free_memory, is_out_of_memory, memory_limit

linux = pytest.mark.skipif(sys.platform != "linux", reason="cgroups and these limits are Linux's")
MIB = 2**20
NO_LIMIT = 9223372036854771712  # as version 1 writes it


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    """Lays out /proc/self and a cgroup file system, for a process of 100 MiB on a large machine."""
    memory = psutil.Process().memory_info()._replace(rss=150 * MIB, shared=50 * MIB)
    machine = psutil.virtual_memory()._replace(total=2**36, available=2**35)
    monkeypatch.setattr(psutil.Process, "memory_info", lambda _: memory)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: machine)
    monkeypatch.setattr("elman.cgroups._PROC", tmp_path)

    def lay_out(membership, root, source, files):
        (tmp_path / "cgroup").write_text(membership)
        (tmp_path / "mountinfo").write_text(
            f"37 36 0:33 / {tmp_path}/cpu rw - cgroup cgroup rw,cpu\n"
            f"40 36 0:36 {root} {tmp_path}/fs rw,relatime shared:9 - {source}\n"
        )
        for name, text in files.items():
            (tmp_path / "fs" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "fs" / name).write_text(f"{text}\n")

    return lay_out


V1, V2 = "cgroup cgroup rw,memory", "cgroup2 cgroup2 rw,nsdelegate"
LAYOUTS = {
    "version 2, in a container": ("0::/", "/", V2, {"memory.max": 1024 * MIB}, 924),
    "version 2, on a parent": (
        "0::/job/step",
        "/",
        V2,
        {
            "job/step/memory.max": "max",
            "job/memory.max": 1024 * MIB,
            "job/memory.current": 900 * MIB,
            "job/memory.stat": f"anon 1\nactive_file {100 * MIB}\ninactive_file {200 * MIB}",
        },
        424,
    ),
    "version 1, under a scheduler": (
        "5:cpu:/other\n4:memory:/slurm/job/step\n0::/",
        "/",
        V1,
        {
            "memory.limit_in_bytes": NO_LIMIT,
            "other/memory.limit_in_bytes": MIB,
            "slurm/job/step/memory.limit_in_bytes": 4096 * MIB,
            "slurm/job/memory.limit_in_bytes": 1024 * MIB,
            "slurm/job/memory.usage_in_bytes": 600 * MIB,
            "slurm/job/memory.stat": f"inactive_file 0\ntotal_inactive_file {300 * MIB}",
        },
        724,
    ),
    "version 1, on a parent that the container cannot see": (
        "4:memory:/docker/abc",
        "/docker/abc",
        V1,
        {"memory.limit_in_bytes": NO_LIMIT, "memory.stat": f"hierarchical_memory_limit {1024 * MIB}"},
        924,
    ),
}


@linux
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_cgroups_limit_is_found(layout, cgroups):
    *files, free = LAYOUTS[layout]
    cgroups(*files)
    assert (memory_limit(), free_memory()) == (1024 * MIB, free * MIB)


@linux
def test_without_a_limit_it_is_the_machines_memory(cgroups):
    assert memory_limit() == 2**36
    cgroups("0::/", "/", V2, {"memory.max": "max"})
    assert memory_limit() == 2**36


@linux
@pytest.mark.parametrize("name", ["RLIMIT_AS", "RLIMIT_DATA"])
def test_a_ulimit_is_found(name, cgroups, monkeypatch):
    import resource

    limits = {getattr(resource, name): 2**33}
    monkeypatch.setattr(resource, "getrlimit", lambda kind: (limits.get(kind, resource.RLIM_INFINITY),) * 2)
    assert free_memory() < memory_limit() == 2**33


def test_a_failed_allocation_is_known_in_each_systems_words():
    words = [
        "DefaultCPUAllocator: can't allocate memory: you tried to allocate 8 bytes.",
        "DefaultCPUAllocator: not enough memory: you tried to allocate 8 bytes.",
        "CUDA out of memory. Tried to allocate 2.00 GiB",
        "std::bad_alloc",
    ]
    assert all(map(is_out_of_memory, [*map(RuntimeError, words), MemoryError(), OSError(errno.ENOMEM, "")]))
    assert not any(map(is_out_of_memory, [RuntimeError("size mismatch"), OSError(errno.ENOSPC, "")]))
