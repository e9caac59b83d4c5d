"""Where a run computes, on how many threads, and how fast."""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch

from elman.errors import ElmanError
from elman.nn.native import bfloat16_is_faster, bfloat16_kernels, has_bfloat16
from elman.nn.pool import within_quota
from elman.training.measured import broadcast_measurement
from elman.training.memory_budget import MemoryGuard
from elman.training.options import Options
from elman.training.ranks import ranks

_log = logging.getLogger("elman")
_precision: ContextVar[str | None] = ContextVar("precision", default=None)  # None outside a run
_NOT_YET_ALLOWED = "float32 unless the job allows bfloat16"
_FEW_WEIGHTS = 30_000  # with fewer, a CPU spends too little on matmuls to gain by bfloat16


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


@contextmanager
def precision(
    device: torch.device, validating: bool = False, weights: float = math.inf, recurrent: bool = False
) -> Iterator[None]:
    """Matmuls in bfloat16, where the run's --precision and the device allow it, for a network of so many weights.

    A CPU validates in float32, as the saved model runs. In a recurrent network it leaves torch's few matmuls in
    float32 too: in bfloat16 they compile for every new shape, and round their results.
    """
    wanted = _precision.get()
    if device.type == "cuda":
        enabled = wanted != "float32" and torch.cuda.is_bf16_supported(including_emulation=False)
        with torch.autocast("cuda", torch.bfloat16, enabled=enabled):
            yield
        return
    pays = wanted == "auto" and weights >= _FEW_WEIGHTS and bfloat16_is_faster()
    enabled = (pays or wanted == "bfloat16") and device.type == "cpu" and has_bfloat16() and not validating
    with torch.autocast("cpu", torch.bfloat16, enabled=enabled and not recurrent), bfloat16_kernels(enabled):
        yield


def _chosen_precision(options: Options, device: torch.device) -> str:
    if device.type != "cpu":
        return options.precision
    if options.precision == "bfloat16" and not has_bfloat16():
        _log.warning("This CPU has no bfloat16 instruction that elman can use, so it computes in float32.")
    return _NOT_YET_ALLOWED if options.precision == "auto" else options.precision


def allow_bfloat16() -> None:
    """Lets `--precision auto` use it on a CPU, for the rest of this run. Not for measured inputs, which it rounds."""
    if _precision.get() == _NOT_YET_ALLOWED:
        _precision.set("auto")


@contextmanager
def seeded(options: Options) -> Iterator[None]:
    """Applies the run's seed, thread count and precision, and gives the caller's back afterwards."""
    device, threads = find_device(options.device), torch.get_num_threads()
    on_gpu, before = device.type == "cuda", _precision.set(_chosen_precision(options, device))
    with torch.random.fork_rng([torch.cuda.current_device()] if on_gpu else []), torch.enable_grad():
        torch.manual_seed(options.seed)
        torch.set_num_threads(options.threads or within_quota(threads))
        try:
            yield
        finally:
            torch.set_num_threads(threads)
            _precision.reset(before)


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
