"""How precise the matmuls are. States and element-wise work are always float32."""

from __future__ import annotations

import threading

import torch
from torch import Tensor

# The types in which matmuls take their operands. They accumulate, and give their results, in float32.
OPERANDS = {
    "ieee": torch.float32,
    "tf32": torch.float32,
    "bfloat16": torch.bfloat16,
    "float16": torch.float16,
}
_switch = threading.Lock()


def wanted_precision(x: Tensor) -> str:
    """Autocast's type, else a 16-bit layer's own, else what torch allows cuDNN's recurrent layers."""
    device = x.device.type
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else x.dtype
    if dtype != torch.float32:
        return str(dtype).removeprefix("torch.")
    return "tf32" if torch.backends.cudnn.rnn.fp32_precision == "tf32" else "ieee"  # type: ignore[attr-defined]


def multiply(a: Tensor, b: Tensor, out: Tensor, precision: str) -> None:
    """`out = a @ b`, for operands of the precision's type."""
    matmul = torch.backends.cuda.matmul
    if not a.is_cuda:  # under Triton's interpreter
        torch.mm(a.float(), b.float(), out=out)
    elif a.dtype != torch.float32:
        torch.mm(a, b, out_dtype=torch.float32, out=out)
    else:
        # torch has no argument for this, only a switch for the whole process.
        with _switch:
            before = matmul.fp32_precision
            differs = (before == "tf32") != (precision == "tf32")
            try:
                if differs:
                    matmul.fp32_precision = precision
                torch.mm(a, b, out=out)
            finally:
                if differs:
                    matmul.fp32_precision = before


def to_tf32(x: Tensor) -> Tensor:
    """Tensor cores drop the low bits. Adding half of the last place first makes that a rounding."""
    return torch.where(x.isnan(), x, (x.view(torch.int32) + 0x1000).view(torch.float32))
