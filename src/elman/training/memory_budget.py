"""Stops a job that cannot fit in memory, before the system kills it for trying.

`within_memory` estimates a job's size and refuses what is plainly too large. The estimate errs low, so a
`MemoryGuard` watches what the steps really take, and `watching_memory` what the data does.
"""

from __future__ import annotations

import ctypes
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self
from weakref import WeakKeyDictionary, WeakSet

import psutil
import torch
from torch import Tensor, nn
from torch.nn.modules.module import (
    register_module_forward_pre_hook,
    register_module_parameter_registration_hook,
)

from elman.errors import ElmanError
from elman.models.attention import Attention
from elman.models.windowed import Windowed
from elman.nn.dropout import Dropout
from elman.nn.layers import Layers
from elman.runtime.memory_budget import free_memory, is_out_of_memory, memory_limit

SMALLER = "Give a smaller --hidden, --layers, --batch or --window"
_COPIES = 6  # of each weight: itself, its gradient, Adam's two moments, the best so far, and a packed one
_SMALL = 1e-4  # of the budget: a smaller weight is counted, but does not set off a new count
_COUNTED = (Layers, Windowed, Attention, Dropout)
_RESERVE = 48 << 20  # bytes that are kept free, for writing a checkpoint and for the system's own accounts
_POLL_SECONDS = 1.0
_FASTEST_GROWTH = 4e9  # bytes a second


class TooLargeError(ElmanError):
    """The estimate of a job's memory exceeds the budget."""


@contextmanager
def within_memory(device: torch.device) -> Iterator[None]:
    """Count each weight as it is declared and each batch as it reaches a layer, before either takes up pages.

    So no task needs a formula for its own size. A failed allocation becomes an `ElmanError` too.
    """
    estimate = _Estimate(
        torch.cuda.mem_get_info()[1] if device.type == "cuda" else memory_limit() // _processes()
    )
    with (
        register_module_parameter_registration_hook(estimate.on_weight),  # type: ignore[arg-type]
        register_module_forward_pre_hook(estimate.on_batch),
    ):
        try:
            yield
        except Exception as error:
            estimate.check()  # weights that were only counted fail at their first use, with any kind of error
            if is_out_of_memory(error):
                raise ElmanError(f"This job ran out of memory. {SMALLER}. Or give less data.") from error
            raise
        estimate.check()


class MemoryGuard:
    """While it is open, an allocation that would get the process killed raises an error instead.

    Linux grants any allocation, and kills the process when its pages no longer fit. But it does refuse one past
    RLIMIT_DATA, so the guard keeps that limit at the memory that is free.
    """

    def __init__(self, device: torch.device) -> None:
        # A GPU's driver maps far more than it uses, and the limit is the whole process's.
        self._caps = device.type == "cpu" and threading.current_thread() is threading.main_thread()
        self._original: tuple[int, int] | None = None
        self._next_poll = 0.0

    def __enter__(self) -> Self:
        # Starts torch's threads, whose unused stacks would count against the cap.
        torch.zeros(1 << 17).add_(1)
        self._poll()
        return self

    def __exit__(self, *error: object) -> None:
        self._lift()

    def is_low(self) -> bool:
        """Whether memory is nearly gone. It is cheap enough to ask at every step, and it moves the cap too."""
        return time.perf_counter() >= self._next_poll and self._poll() < _RESERVE

    def _poll(self) -> int:
        self._lift()
        free, self._next_poll = free_memory(), time.perf_counter() + _POLL_SECONDS
        if self._caps and sys.platform == "linux":
            import resource

            share = max(free - _RESERVE // 2, _RESERVE // 2) // _processes()
            cap = psutil.Process().memory_info().data + share
            soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
            if soft == resource.RLIM_INFINITY or cap < soft:
                self._original = soft, hard
                resource.setrlimit(resource.RLIMIT_DATA, (cap, hard))
        return free

    def _lift(self) -> None:
        if self._original:
            import resource

            resource.setrlimit(resource.RLIMIT_DATA, self._original)
            self._original = None


@contextmanager
def watching_memory() -> Iterator[None]:
    """Raises MemoryError inside the block when memory is nearly gone, as when the data is too large to read.

    A `MemoryGuard` would not do there: the libraries that load meanwhile map far more than they use.
    """
    done, reader = threading.Event(), ctypes.c_ulong(threading.get_ident())

    def watch() -> None:
        while (free := free_memory()) >= _RESERVE:
            if done.wait(min(_POLL_SECONDS, free / _FASTEST_GROWTH)):
                return
        ctypes.pythonapi.PyThreadState_SetAsyncExc(reader, ctypes.py_object(MemoryError))

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()


def _processes() -> int:
    """Those of this run that share the machine's memory."""
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1))


class _Estimate:
    """All sizes are in bytes. Modules are held weakly, since trial networks come and go."""

    def __init__(self, budget: int) -> None:
        self._budget = budget
        self._modules: WeakSet[nn.Module] = WeakSet()
        self._saved: WeakKeyDictionary[nn.Module, int] = WeakKeyDictionary()  # by each, for the backward pass
        self._largest = 0  # of the batches that have fitted beside these modules
        self._declared = 0  # what the weights need, at its highest

    def on_weight(self, module: nn.Module, name: str, weight: nn.Parameter | None) -> nn.Parameter | None:
        """Past the budget, weights go to the meta device: the rest is counted, but takes no memory."""
        self._modules.add(module)
        self._largest = 0
        if weight is None:
            return None
        if weight.nbytes > _SMALL * self._budget:
            # A pretrained encoder is not frozen yet, so only a backbone is known to learn.
            weights = {id(one): (at, one) for at, one in [*self._weights(), (module, weight)]}.values()
            sizes = (one.nbytes * (_COPIES if isinstance(at, Layers) else 1) for at, one in weights)
            self._declared = max(self._declared, sum(sizes))
        return nn.Parameter(weight.to("meta")) if self._declared > self._budget else None

    def on_batch(self, module: nn.Module, inputs: tuple[Any, ...]) -> None:
        self.check()
        if not (isinstance(module, _COUNTED) and inputs and isinstance(inputs[0], Tensor)):
            return
        saved, temporary = _activations(module, *inputs)
        if module in self._saved or not torch.is_grad_enabled():  # another forward pass has begun
            self._saved.clear()
        self._saved[module] = saved if torch.is_grad_enabled() else 0
        if (batch := sum(self._saved.values()) + temporary) > self._largest:
            weights = sum(one.nbytes * (_COPIES if one.requires_grad else 1) for _, one in self._weights())
            self.check(weights + batch)
            self._largest = batch

    def check(self, size: int = 0) -> None:
        if (size := max(size, self._declared)) > self._budget:
            raise TooLargeError(
                f"This job cannot fit in the {self._budget / 2**30:,.1f} GiB of memory here: it needs "
                f"{size / 2**30:,.1f} GiB at the very least. {SMALLER}."
            )

    def _weights(self) -> list[tuple[nn.Module, Tensor]]:
        """Each once, however many modules share it."""
        held = {id(one): (at, one) for at in self._modules for one in at.parameters(recurse=False)}
        return list(held.values())


def _activations(module: nn.Module, x: Tensor, *others: Any) -> tuple[int, int]:
    """The bytes that a call saves for the backward pass, and those that it holds besides while it runs."""
    if isinstance(module, Dropout):
        return (x.nbytes, 2 * x.nbytes) if module.training and module.rate else (0, 0)
    column = x.shape[:-1].numel() * (2 if torch.is_autocast_enabled("cuda") else 4)  # a number for each step
    if isinstance(module, Attention):
        scores = column * module.heads * others[0].keys.shape[2]
        return scores, scores * (2 if torch.is_grad_enabled() else 1)
    assert isinstance(module, Layers | Windowed)
    output = column * module.output_size
    if isinstance(module, Layers):
        between = (module.num_layers - 1) * (2 if module.training and module.dropout else 1)
    else:
        between = module.arrays_kept
    # The output, and in training its gradient.
    return x.nbytes + between * output, output * (2 if torch.is_grad_enabled() else 1)
