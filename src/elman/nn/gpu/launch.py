"""Turns generated source into Triton kernels, and starts them. Triton is imported on first use."""

from __future__ import annotations

import hashlib
import linecache
from collections.abc import Mapping
from functools import cache, lru_cache
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

from elman.compiler.triton.builder import Kernel


@cache
def why_no_triton(device: torch.device) -> str | None:
    if find_spec("triton") is None:
        return 'Triton is not installed (pip install "elman[gpu]")'
    if torch.version.hip or torch.cuda.get_device_capability(device) < (8, 0):
        return f"the kernels are for NVIDIA GPUs from Ampere on, and this is a {torch.cuda.get_device_name(device)}"
    try:
        from triton.runtime import driver

        driver.active.get_current_target()  # builds Triton's launcher, which takes a C compiler
    except Exception as error:
        return f"Triton cannot start ({error})"
    return None


@lru_cache(maxsize=1024)
def function(source: str) -> Any:
    """The `kernel` that the source defines. Triton compiles it at its first launch, and caches that on disk."""
    name = f"<elman {hashlib.sha256(source.encode()).hexdigest()[:16]}>"
    # Triton reads the source back with `inspect`.
    linecache.cache[name] = (len(source), None, source.splitlines(True), name)
    scope: dict[str, Any] = {"__name__": "elman_kernel"}
    exec(compile(source, name, "exec"), scope)
    return scope["kernel"]


def launch(
    kernel: Kernel, memory: Mapping[str, Tensor], programs: int, *numbers: int, spans: int = 1
) -> None:
    buffers = [memory[name] for name in kernel.buffers]
    function(kernel.source)[programs, kernel.strips, spans](*buffers, *numbers, num_warps=kernel.warps)
