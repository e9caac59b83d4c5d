"""Refuses what cannot fit in memory. A small file can describe a network whose every step is vast."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

from elman.errors import ElmanError

_SURELY_FITS = 1 << 28  # bytes
_FEWER = "Give it fewer sequences at a time, or stream a long one."


def memory_here() -> int:
    """Bytes: the machine's, or a container's limit where that is less."""
    import psutil

    with suppress(OSError, ValueError):
        return min(psutil.virtual_memory().total, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return psutil.virtual_memory().total


def check_room(floats: int, steps: int, advice: str = _FEWER) -> None:
    """`floats` are what so many steps need at the least, over all the sequences that are run at once."""
    if 4 * floats > _SURELY_FITS and 4 * floats > (room := memory_here()):
        raise ElmanError(
            f"For {steps:,} steps at once this model needs {floats / 2**28:,.1f} GiB of memory, and there is "
            f"{room / 2**30:,.1f} GiB here. {advice}"
        )
