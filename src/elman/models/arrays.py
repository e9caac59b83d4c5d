"""Between torch and the arrays that a model file holds."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor, nn

from elman.runtime.network import Array


def to_array(tensor: Tensor) -> Array:
    return tensor.detach().to("cpu", torch.float32, copy=True).numpy()


def to_tensor(array: np.ndarray, module: nn.Module) -> Tensor:
    """The array on the module's device, with whole numbers as torch indexes by them."""
    dtype = torch.int64 if array.dtype.kind in "iu" else None
    return torch.as_tensor(array, dtype=dtype, device=next(module.parameters()).device)
