import numpy as np

from elman.compiler import buffers


def test_memory_is_lent_again_only_when_no_view_of_it_is_left(monkeypatch):
    monkeypatch.setattr(buffers, "_free", [])
    loan = buffers.borrow(1000)
    address, view = loan.ctypes.data, loan[10:20][2:]
    assert address % 64 == 0
    del loan
    other = buffers.borrow(1000)
    assert not np.shares_memory(other, view)
    del view
    assert buffers.borrow(900).ctypes.data == address


def test_what_is_kept_is_bounded(monkeypatch):
    monkeypatch.setattr(buffers, "_free", [])
    monkeypatch.setattr(buffers, "_KEPT_BYTES", 10_000)
    loans = [buffers.borrow(floats) for floats in (1000, 1000, 1000, 5000)]
    loans.clear()
    assert [block.floats for block in buffers._free] == [1125, 1125]
