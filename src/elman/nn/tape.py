"""The one tensor that a compiled forward pass leaves for its backward pass."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Sequence

import torch
from torch import Tensor

from elman.errors import ShapeError
from elman.kernels.buffers import borrow
from elman.kernels.sequences import View

HEADER = 16  # floats
CHANGED = "Expected the tape that the forward pass made, but it has been changed since."


class Tape:
    """A header, then either every step's kept values, or the states at the start of each segment of `span` steps.

    The header holds the number of groups and the span a byte to a float, so that it survives a saved-tensor
    hook that rounds to bfloat16.
    """

    def __init__(self, tensor: Tensor) -> None:
        plain = tensor.dtype == torch.float32 and tensor.is_cpu and tensor.stride() == (1,)
        if not plain or tensor.shape[0] < HEADER or not tensor.data_ptr():
            raise ShapeError(CHANGED)
        self.tensor, self._header = tensor, (ctypes.c_float * HEADER).from_address(tensor.data_ptr())
        self.body = View(tensor.data_ptr() + 4 * HEADER, (tensor.shape[0] - HEADER,), (1,), "float32")

    @staticmethod
    def new(floats: int, groups: int = 0, span: int = 0, own_memory: bool = False) -> Tape:
        """A compiled graph may reuse or resize what an operator returns, so there the tape needs `own_memory`."""
        if own_memory:
            tape = Tape(torch.empty(HEADER + floats, dtype=torch.float32, device="cpu"))
        else:
            tape = Tape(torch.from_numpy(borrow(HEADER + floats)))
        tape._header[:] = list(struct.pack("qq", groups, span))
        return tape

    def groups_and_span(self) -> tuple[int, ...]:
        digits = self._header[:]
        if not all(0 <= digit < 256 and digit.is_integer() for digit in digits):
            raise ShapeError(CHANGED)
        return struct.unpack("qq", bytes(map(int, digits)))

    def checkpoint(self, segment: int, like: Sequence[Tensor]) -> list[Tensor]:
        sizes = [state.numel() for state in like]
        parts = self.tensor.narrow(0, HEADER + segment * sum(sizes), sum(sizes)).split(sizes)
        return [part.view_as(state) for part, state in zip(parts, like, strict=True)]
