"""Finds torch's OpenMP thread pool. A second pool would fight its workers, which spin while they wait."""

from __future__ import annotations

import ctypes
import os
from functools import cache

import torch

from elman.kernels.call import Pool

_forked = False


def threads() -> int:
    """The threads that a kernel may use now."""
    return torch.get_num_threads() if pool() and not _forked else 1


def describe() -> str:
    if not pool():
        return "one thread, because this build of torch does not export its OpenMP pool"
    if _forked:
        return "one thread, because OpenMP's threads do not survive a fork"
    return "one thread" if threads() == 1 else f"up to {threads()} of torch's threads"


@cache
def pool() -> Pool | None:
    try:
        # Symbols are looked up through torch's own extension, and so in the OpenMP runtime that it links.
        library = ctypes.CDLL(torch._C.__file__)
        parallel = library.GOMP_parallel
        others = library.omp_get_thread_num, library.omp_get_num_threads, library.GOMP_barrier
    except (OSError, AttributeError):
        return None
    parallel.argtypes, parallel.restype = (
        (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint),
        None,
    )
    thread, count, barrier = (ctypes.cast(function, ctypes.c_void_p).value or 0 for function in others)
    return Pool(parallel, (thread, count, barrier))


def _after_fork() -> None:
    global _forked
    _forked = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
