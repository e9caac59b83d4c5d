"""Where a run computes, on how many threads, and how fast."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from elman.errors import ElmanError
from elman.training.measured import broadcast_measurement
from elman.training.memory_budget import MemoryGuard
from elman.training.options import Options
from elman.training.ranks import ranks


def find_device(name: str) -> torch.device:
    present = {"cpu": True, "cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
    if name == "auto":
        # Not mps: it runs a cell one operation at a time, where the CPU runs a compiled loop.
        name = "cuda" if present["cuda"] else "cpu"
    if name not in present:
        raise ElmanError(f"--device must be auto, {', '.join(present)}, not {name!r}.")
    if not present[name]:
        raise ElmanError(
            f"--device {name} was asked for, but torch {torch.__version__} finds no such device here. "
            "Use --device cpu, or check the driver and that this build of torch supports it."
        )
    return torch.device(name)


def usual_batch(device: torch.device) -> int:
    """Rows enough to keep every process's device busy."""
    rows = min(128, max(32, 8 * torch.get_num_threads())) if device.type == "cpu" else 128
    return broadcast_measurement(rows) * ranks().count


def precision(device: torch.device) -> torch.autocast:
    """bfloat16 matmuls where the GPU has them, and float32 everywhere else."""
    wanted = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.autocast("cuda" if wanted else "cpu", torch.bfloat16, enabled=wanted)


@contextmanager
def seeded(options: Options) -> Iterator[None]:
    """Applies the run's seed and thread count, and gives the caller's back afterwards."""
    on_gpu = find_device(options.device).type == "cuda"
    threads = torch.get_num_threads()
    with torch.random.fork_rng([torch.cuda.current_device()] if on_gpu else []), torch.enable_grad():
        torch.manual_seed(options.seed)
        torch.set_num_threads(options.threads or threads)
        try:
            yield
        finally:
            torch.set_num_threads(threads)


def time_step(loss: Callable[[], torch.Tensor], device: torch.device) -> float:
    """Seconds for a loss and its gradient: the best of a few tries, since the first compiles."""
    times = []
    with MemoryGuard(device):
        for _ in range(4):
            began = time.perf_counter()
            with precision(device):
                value = loss()
            if value.requires_grad:
                value.backward()
            value.item()  # waits for a GPU
            times.append(time.perf_counter() - began)
    return broadcast_measurement(min(times))
