"""Refuses a job that cannot fit in memory, before the system kills it for trying."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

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
from elman.runtime.memory_budget import memory_here

_COPIES = 6  # of each weight: itself, its gradient, Adam's two moments, the best so far, and a packed one
_SMALL = 1e-4  # of the memory: such weights are counted, but are no reason to count
_ADVICE = "Give a smaller --hidden, --layers, --batch or --window."
_COUNTED = (Layers, Windowed, Attention, Dropout)


@contextmanager
def within_memory(device: torch.device) -> Iterator[None]:
    """Counts each weight as it is declared and each batch as it reaches a layer, before either takes up pages.

    So no task needs a formula for its own size. The count errs low: what is refused could not have run.
    """
    processes = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    count = _Count(torch.cuda.mem_get_info()[1] if device.type == "cuda" else memory_here() // processes)
    with (
        register_module_parameter_registration_hook(count.on_weight),
        register_module_forward_pre_hook(count.on_batch),
    ):
        try:
            yield
        except (MemoryError, RuntimeError) as error:
            if isinstance(error, MemoryError | torch.OutOfMemoryError) or "allocate memory" in str(error):
                raise ElmanError(f"This job ran out of memory. {_ADVICE} Or give less data.") from error
            raise


class _Count:
    """All sizes are in bytes. Modules are held weakly, since trial networks come and go."""

    def __init__(self, room: int) -> None:
        self._room = room
        self._modules: WeakSet[nn.Module] = WeakSet()
        self._kept: WeakKeyDictionary[nn.Module, int] = WeakKeyDictionary()  # by each, in the pass in hand
        self._largest = 0  # of the passes that have fitted beside these modules

    def on_weight(self, module: nn.Module, name: str, weight: nn.Parameter | None) -> None:
        self._modules.add(module)
        self._largest = 0
        if weight is not None and weight.nbytes > _SMALL * self._room:
            # A pretrained encoder is not frozen yet, so only a recurrent layer is known to learn.
            weights = [*self._weights(), (module, weight)]
            self._need(sum(one.nbytes * (_COPIES if isinstance(at, Layers) else 1) for at, one in weights))

    def on_batch(self, module: nn.Module, inputs: tuple[Any, ...]) -> None:
        if not (isinstance(module, _COUNTED) and inputs and isinstance(inputs[0], Tensor)):
            return
        kept, passing = _arrays(module, *inputs)
        if module in self._kept or not torch.is_grad_enabled():  # another pass has begun
            self._kept.clear()
        self._kept[module] = kept if torch.is_grad_enabled() else 0
        if (batch := sum(self._kept.values()) + passing) > self._largest:
            weights = sum(one.nbytes * (_COPIES if one.requires_grad else 1) for _, one in self._weights())
            self._need(weights + batch)
            self._largest = batch

    def _weights(self) -> list[tuple[nn.Module, Tensor]]:
        """Each once, however many modules share it."""
        held = {id(one): (at, one) for at in self._modules for one in at.parameters(recurse=False)}
        return list(held.values())

    def _need(self, size: int) -> None:
        if size > self._room:
            raise ElmanError(
                f"This job cannot fit in the {self._room / 2**30:,.1f} GiB of memory here: it needs "
                f"{size / 2**30:,.1f} GiB at the very least. {_ADVICE}"
            )


def _arrays(module: nn.Module, x: Tensor, *others: Any) -> tuple[int, int]:
    """The bytes that a call keeps for the backward pass, and those that it holds besides while it runs."""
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
