"""Matrices as int8 with a scale for each row.

A rounded matrix is held as the float32 array that it stands for, so whatever reads weights needs no second form.
Those that gain from the bytes, which are the kernels, the model file and the exports, ask `are_rounded` and get them
back with `split`. So no flag can disagree with the weights, or be lost when a network is cut up or imported.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]

# A matmul rounds its other operand to 16 bits, with a scale for each block of this many numbers. With 8 bits a single
# row would be no faster, since the time goes in fetching weights, and no two back ends would give the same outputs.
BLOCK = 512
LARGEST = 0x7F7F  # so that both of its bytes are signed digits. A block's sum fits 32 bits
_SMALLEST = 2.0**-100  # of a scale, far from the denormals


def split(matrix: Floats) -> tuple[NDArray[np.int8], Floats]:
    """The nearest int8 [..., K] and their scales [..., 1]. It is exact for a matrix that `rounded` gave."""
    scales = np.maximum(np.abs(matrix).max(-1, keepdims=True) / np.float32(127), np.float32(_SMALLEST))
    # 17 bits of scale and 7 of weight fill a float32's 24, so that their product is exact.
    scales = (scales.view(np.int32) & ~0x7F).view(np.float32)
    with np.errstate(invalid="ignore"):
        return np.rint(matrix / scales).astype(np.int8), scales


def rounded(matrix: Floats) -> Floats:
    whole, scales = split(np.where(np.abs(matrix).max(-1, keepdims=True) < 127 * _SMALLEST, 0, matrix))
    return whole * scales


def are_rounded(*arrays: np.ndarray) -> bool:
    """Whether `split` loses nothing of these matrices, and they are not all zeros."""

    def exact(matrix: Floats) -> bool:
        with np.errstate(all="ignore"):
            return np.array_equal(np.multiply(*split(matrix)), matrix)

    if not all(array.dtype == np.float32 and array.ndim > 1 and array.size for array in arrays):
        return False
    # The first row tells of nearly any other matrix.
    return all(exact(one[..., :1, :]) and exact(one) for one in arrays) and any(one.any() for one in arrays)
