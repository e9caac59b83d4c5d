"""How much memory this process may use: the machine's, or less under a container, a scheduler or `ulimit`."""

from __future__ import annotations

import errno
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from elman.cgroups import cgroup_folders, read_lines
from elman.errors import ElmanError

_SURELY_FITS = 1 << 28  # bytes
_FEWER = "Give it fewer sequences at a time, or stream a long one."
# torch's words on Linux and macOS, on Windows, on a GPU, and from C++.
_ALLOCATION_FAILED = re.compile("allocate memory|not enough memory|out of memory|bad[_ ]alloc")
# By the type of the file system: the files of the limit and of the usage, and the prefix of memory.stat's keys.
_CGROUP_FILES = {
    "cgroup": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
    "cgroup2": ("memory.max", "memory.current", ""),
}


class _Limit(NamedTuple):
    total: int  # bytes
    free: int


def memory_limit() -> int:
    """The tightest limit, in bytes."""
    return min(limit.total for limit in _limits())


def free_memory() -> int:
    """The bytes that can still be taken before some limit is reached."""
    return min(limit.free for limit in _limits())


def check_memory(floats: int, steps: int, advice: str = _FEWER) -> None:
    """Refuse a call that cannot fit. A small model file can describe a network whose every step is vast.

    `floats` is the least that so many `steps` need, over all the sequences that are run at once.
    """
    if 4 * floats > _SURELY_FITS and 4 * floats > (limit := memory_limit()):
        raise ElmanError(
            f"For {steps:,} steps at once this model needs {floats / 2**28:,.1f} GiB of memory, and there is "
            f"{limit / 2**30:,.1f} GiB here. {advice}"
        )


def is_out_of_memory(error: BaseException) -> bool:
    """Whether the error is a failed allocation, as Python, the system or torch reports one."""
    if isinstance(error, RuntimeError):
        return bool(_ALLOCATION_FAILED.search(str(error)))
    return isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno == errno.ENOMEM)


def _limits() -> Iterator[_Limit]:
    import psutil

    machine, own = psutil.virtual_memory(), psutil.Process().memory_info()
    if sys.platform != "linux":  # swap grows on demand there, so little free memory is no danger
        yield _Limit(machine.total, machine.total)
        return
    import resource

    yield _Limit(machine.total, machine.available + psutil.swap_memory().free)
    for kind, used in ((resource.RLIMIT_AS, own.vms), (resource.RLIMIT_DATA, own.data)):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            yield _Limit(limit, limit - used)
    for folder, version in cgroup_folders("memory"):
        with suppress(OSError, ValueError):  # "max" is no limit, and a root has no such file
            yield _cgroup_limit(folder, *_CGROUP_FILES[version], own.rss - own.shared)


def _cgroup_limit(folder: Path, limit_file: str, usage_file: str, prefix: str, own_usage: int) -> _Limit:
    limit, used = int((folder / limit_file).read_text()), own_usage
    with suppress(OSError, ValueError):
        stat = {key: int(value) for key, value in map(str.split, read_lines(folder / "memory.stat"))}
        # In version 1 this covers the ancestors that a container cannot see.
        limit = min(limit, stat.get("hierarchical_memory_limit", limit))
        # The system drops cached files before it kills anything.
        cached = stat.get(prefix + "active_file", 0) + stat.get(prefix + "inactive_file", 0)
        used = max(used, int((folder / usage_file).read_text()) - cached)
    return _Limit(limit, limit - used)
