"""Working memory that is used again between calls: fresh pages cost as much as a small layer's whole pass."""

from __future__ import annotations

import ctypes
import mmap
import sys
import weakref
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from elman.compiler.plan import LINE

_KEPT_BYTES = 512 << 20
_KEPT_BLOCKS = 16
_MAPPED_BYTES = 8 << 20
_MADV_HUGEPAGE = 14


class _Block:
    def __init__(self, floats: int) -> None:
        self.array = np.empty(floats + LINE, np.float32)  # NumPy asks for huge pages where it can
        self.start = -self.array.ctypes.data // 4 % LINE
        self.floats = floats


# Blocks come back from finalisers, on any thread and at any moment, so this list is only ever changed by single
# atomic calls, and has no lock to deadlock on.
_free: list[_Block] = []


def borrow(floats: int) -> NDArray[np.float32]:
    """Uninitialised floats on a cache line. Their memory is lent again only once nothing refers to them."""
    block = _take(floats) or _Block(floats + floats // 8)
    # Through a memoryview, so that slices of the loan keep the loan alive, not just the block.
    loan = np.frombuffer(block.array.data, np.float32, floats, block.start * 4)
    weakref.finalize(loan, _give_back, block).atexit = False
    return loan


def ask_for_huge_pages(address: int, size: int) -> None:
    """For a large result, which malloc maps afresh at every call: small pages would fault one at a time."""
    if size >= _MAPPED_BYTES and sys.platform == "linux":
        start = -(-address // mmap.PAGESIZE) * mmap.PAGESIZE
        span = (address + size - start) // mmap.PAGESIZE * mmap.PAGESIZE
        ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(span), _MADV_HUGEPAGE)


def _take(floats: int) -> _Block | None:
    for block in sorted(_free.copy(), key=lambda block: block.floats):
        if floats <= block.floats <= 4 * floats + (1 << 16):
            with suppress(ValueError):  # another thread took it first
                _free.remove(block)
                return block
    return None


def _give_back(block: _Block) -> None:
    if 4 * block.floats <= _KEPT_BYTES:
        _free.append(block)
    with suppress(IndexError):
        while len(_free) > _KEPT_BLOCKS or 4 * sum(kept.floats for kept in _free.copy()) > _KEPT_BYTES:
            _free.pop(0)
