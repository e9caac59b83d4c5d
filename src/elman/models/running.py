"""What runs a saved stack."""

from __future__ import annotations

from elman.runtime import Runtime
from elman.runtime.stack import Stack


def runtime_for(stack: Stack) -> Runtime:
    """Compiled kernels, or torch for a baseline backbone. Only then is torch imported."""
    if not stack.rivals:
        return Runtime(stack)
    from elman.models.torch_engine import TorchEngine

    return Runtime(stack, TorchEngine)
