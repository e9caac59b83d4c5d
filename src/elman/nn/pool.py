"""Finds torch's OpenMP thread pool. A second pool would fight its workers, which spin while they wait."""

from __future__ import annotations

import ctypes
import os
import sys
from ctypes import c_int, c_uint, c_void_p
from functools import cache
from pathlib import Path

import torch

from elman.cgroups import cpu_quota
from elman.compiler.threads import Pool

# Whether idle threads sleep at once, so that each parallel region has to wake them. OpenMP reads this only as it loads.
SLEEPS = os.environ.get("OMP_WAIT_POLICY", "").lower() == "passive" or sys.platform == "darwin"
_forked = False


def threads() -> int:
    """The threads that a kernel may use now."""
    return within_quota(torch.get_num_threads()) if pool() and not _forked else 1


@cache
def within_quota(threads: int) -> int:
    """torch counts the host's cores. Threads past a container's quota would spend it on waiting for one another."""
    return max(1, int(min(threads, cpu_quota() + 0.5)))


def describe() -> str:
    if not pool():
        return "one thread, because this build of torch does not export its OpenMP pool"
    if _forked:
        return "one thread, because OpenMP's threads do not survive a fork"
    return "one thread" if threads() == 1 else f"up to {threads()} of torch's threads"


@cache
def pool() -> Pool | None:
    try:
        return _msvc_pool() if sys.platform == "win32" else _gnu_pool()
    except (OSError, AttributeError):
        return None


def _gnu_pool() -> Pool:
    # Symbols are looked up through torch's own extension, and so in the OpenMP runtime that it links.
    library = ctypes.CDLL(torch._C.__file__)
    fork = ctypes.CFUNCTYPE(None, c_void_p, c_void_p, c_uint, c_uint)(("GOMP_parallel", library))
    return Pool(
        lambda function, data, count: fork(function, data, count, 0), _addresses(library, "GOMP_barrier")
    )


def _msvc_pool() -> Pool:
    """Intel's runtime, which torch ships for Windows, has the entry points that MSVC's OpenMP code calls."""
    library = ctypes.CDLL(str(Path(torch.__file__).with_name("lib") / "libiomp5md.dll"))
    set_count = ctypes.CFUNCTYPE(None, c_int)(("_vcomp_set_num_threads", library))
    fork = ctypes.CFUNCTYPE(None, c_int, c_int, c_void_p, c_void_p)(("_vcomp_fork", library))

    def parallel(function: int, data: int | bytes, count: int) -> None:
        set_count(count)  # for the next region alone
        fork(True, 1, function, data)

    return Pool(parallel, _addresses(library, "_vcomp_barrier"))


def _addresses(library: ctypes.CDLL, barrier: str) -> tuple[int, int, int]:
    names = ("omp_get_thread_num", "omp_get_num_threads", barrier)
    number, count, wait = (ctypes.cast(library[name], c_void_p).value or 0 for name in names)
    return number, count, wait


def _after_fork() -> None:
    global _forked
    _forked = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
