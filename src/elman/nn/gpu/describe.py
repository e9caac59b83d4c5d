"""Says in words how a step runs in Triton."""

from __future__ import annotations

from torch import Tensor

from elman.kernels.triton.whole import MAX_WEIGHTS
from elman.nn.gpu.passes import passes
from elman.nn.gpu.precision import wanted_precision, with_precision
from elman.nn.step import Step

_PRECISIONS = {"ieee": "float32", "tf32": "TF32, as torch.backends.cudnn.allow_tf32 permits"}


def describe(step: Step, like: Tensor) -> str:
    precision = wanted_precision(like)
    kernels = passes(with_precision(step, precision), None)[0]
    size = f"{kernels.weights * 4 / 1024:.0f} KiB"
    if kernels.scans:
        loop = "an associative scan"
    elif not kernels.weights:
        loop = "one kernel for all steps"
    elif kernels.weights <= MAX_WEIGHTS:
        loop = (
            f"one kernel for all steps, with its {size} of weights on the chip "
            f"(for up to {kernels.most_rows(like.device)} sequences; more go step by step)"
        )
    else:
        loop = (
            "torch's matrix products and fused kernels, replayed as a CUDA graph, "
            f"since {size} of weights do not fit on a multiprocessor ({MAX_WEIGHTS // 256} KiB do)"
        )
    return f"  The time loop: {loop}.\n  Matrix products: in {_PRECISIONS.get(precision, precision)}."
