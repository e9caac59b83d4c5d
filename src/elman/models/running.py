"""What runs a saved network."""

from __future__ import annotations

from elman.runtime import Runtime
from elman.runtime.network import Network


def runtime_for(network: Network) -> Runtime:
    """Compiled kernels, or torch for a baseline backbone. Only then is torch imported."""
    if not network.baselines:
        return Runtime(network)
    from elman.models.torch_engine import TorchEngine

    return Runtime(network, TorchEngine)
