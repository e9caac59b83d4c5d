"""Copies torch modules into the torch-free form that is saved, streamed and exported."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from elman.errors import ElmanError, UntraceableError
from elman.nn.internals import tree_leaves
from elman.nn.paths import backend
from elman.nn.saved_layers import FUNCTIONS, taken_whole
from elman.nn.scan_graph import evaluating
from elman.nn.tracer.places import call_traced, failing_line
from elman.nn.tracer.whole import SequenceRecorder
from elman.runtime.network import Network
from elman.runtime.symbolic import BATCH, TIME, NetworkBuilder

_BATCH = 3
_STEPS = (37, 41, 43, 47, 53, 59)  # the first that is no weight's size is traced with


def trace(
    module: nn.Module,
    example: Any,
    forward: Callable[[Tensor], Any] | None = None,
    frame: int = 1,
    counts_steps: bool = False,
) -> Network:
    """What a module computes in evaluation mode, in float32. If it returns several tensors, the first counts.

    Args:
        module: The network.
        example: An input for it: numbers [B, T, D] or tokens [B, T]. Its rows are repeated to other sizes.
        forward: What to call in place of the module, such as one of its methods.
        frame: How many rows of the saved network's input are joined into one of the module's steps.
        counts_steps: Whether a number that equals the traced length stands for the length, as in `sum / T`.
    """
    example = torch.as_tensor(example, device=next((one.device for one in module.parameters()), None))
    if (
        example.dim() not in (2, 3)
        or not example.numel()
        or (example.dim() == 3 and not example.is_floating_point())
    ):
        raise ElmanError(
            f"The example must be numbers [batch, time, inputs] or token numbers [batch, time], "
            f"but is {example.dtype} {list(example.shape)}."
        )
    sizes = {
        size for tensor in (example, *module.state_dict().values()) for size in getattr(tensor, "shape", ())
    }
    steps = min(_STEPS, key=sizes.__contains__)
    # A convolution without padding must leave most of the steps.
    reach = sum(
        (one.kernel_size[0] - 1) * one.dilation[0] for one in module.modules() if isinstance(one, nn.Conv1d)
    )
    steps += 2 * _STEPS[0] * (3 * reach // _STEPS[0]) * _BATCH
    x, builder = resized(example, _BATCH, steps), NetworkBuilder(_BATCH, steps)
    recorder = SequenceRecorder(builder, module, FUNCTIONS)
    recorder.counts_steps = counts_steps
    recorder.bind(x, builder.input((BATCH, TIME, *x.shape[2:]), tokens=not x.is_floating_point()))
    try:
        with evaluated(module, x), taken_whole(recorder, module), recorder.recording():
            y = first_tensor(call_traced(forward or module, x))
        with recorder.translating("its output"):
            return builder.finish(recorder.read(y), frame)
    except UntraceableError as error:
        raise ElmanError(f"A model file cannot hold {type(module).__name__}, because {error}.") from None
    except (RuntimeError, TypeError, IndexError, ValueError) as error:
        if isinstance(error, ElmanError) and not failing_line(error):
            raise
        raise ElmanError(
            f"{type(module).__name__} fails on an input of shape {list(x.shape)}: {error} {failing_line(error)}\n"
            "A saved network takes one input, with any batch size and any number of steps."
        ) from error


@contextmanager
def evaluated(module: nn.Module, x: Tensor) -> Iterator[None]:
    with (
        evaluating(module),
        torch.no_grad(),
        torch.autocast(x.device.type, enabled=False),
        backend("reference"),
    ):
        yield


def resized(example: Tensor, batch: int, steps: int) -> Tensor:
    rows = example.detach().flatten(0, 1)
    return rows[torch.arange(batch * steps) % len(rows)].unflatten(0, (batch, steps))


def first_tensor(result: Any) -> Tensor:
    if not (tensors := [one for one in tree_leaves(result) if isinstance(one, Tensor)]):
        raise UntraceableError(f"it returns {type(result).__name__}, and no tensor")
    return tensors[0]
