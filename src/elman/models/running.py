"""What runs a saved stack."""

from __future__ import annotations

from elman.runtime import Runtime
from elman.runtime.stack import Stack


def runtime_for(stack: Stack) -> Runtime:
    """Compiled kernels, or for a rival torch, which is imported only then."""
    if not stack.rivals:
        return Runtime(stack)
    from elman.models.torch_engine import TorchEngine

    return Runtime(stack, TorchEngine)
