"""The limits that a container or a scheduler puts on this process, through Linux's cgroups. See cgroups(7)."""

from __future__ import annotations

import math
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_PROC = Path("/proc/self")
_QUOTA_FILES = {"cgroup": ("cpu.cfs_quota_us", "cpu.cfs_period_us"), "cgroup2": ("cpu.max",)}


def cpu_quota() -> float:
    """How many CPUs' worth of time the process may use. Without a limit it is infinite."""
    least = math.inf
    for folder, kind in cgroup_folders("cpu"):
        words = [
            word for name in _QUOTA_FILES[kind] for line in read_lines(folder / name) for word in line.split()
        ]
        if len(words) == 2 and all(map(str.isdigit, words)):  # "max" and -1 mean no limit
            least = min(least, int(words[0]) / int(words[1]))
    return least


def cgroup_folders(controller: str) -> Iterator[tuple[Path, str]]:
    """This process's cgroup for a controller, and each visible ancestor, with the type of its file system."""
    groups = {}
    for line in read_lines(_PROC / "cgroup"):
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for line in read_lines(_PROC / "mountinfo"):
        mount, _, source = line.partition(" - ")
        kind, *_, options = source.split()
        if kind in groups and (kind == "cgroup2" or controller in options.split(",")):
            root, mount_point = mount.split()[3:5]
            group = groups[kind]
            # A container's mount starts at its own cgroup, whose full path it may not know.
            inner = group.relative_to(root) if group.is_relative_to(root) else PurePosixPath()
            yield from ((Path(mount_point, one), kind) for one in (inner, *inner.parents))


def read_lines(path: Path) -> list[str]:
    try:
        return path.read_text(errors="surrogateescape").splitlines()
    except OSError:
        return []
