"""What `elman.save` makes of a user's modules: a traced network, which has been checked against them."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from elman.errors import ElmanError
from elman.models.restore import NetworkModule
from elman.models.running import runtime_for
from elman.nn import Scan, scan_trees
from elman.nn.layers import Layers
from elman.nn.saving import evaluated, first_tensor, resized, trace
from elman.nn.tracer.places import failing_line
from elman.runtime import Runtime
from elman.runtime.network import Network

_LONGEST_CHECK = 1000  # steps
_TOLERANCE = 1e-3  # of the largest output. A mistake in tracing lands far above it


def checked_network(module: Any, example: Any) -> Network:
    if example is None and isinstance(module, Scan) and (known := module.input_layouts()):
        module = _Joined(module, *known)
    if (
        example is None
        or not isinstance(module, nn.Module)
        or isinstance(module, nn.Sequential | nn.RNNBase | Layers)
    ):
        module = InOrder(module)
    example = module.example() if example is None else torch.as_tensor(example)
    like = next(module.parameters(), example)
    example = example.to(like if example.is_floating_point() else like.device)
    precision = torch.finfo(like.dtype if like.is_floating_point() else torch.float32).eps
    frame, forward, traced = 1, None, example
    if isinstance(module, NetworkModule) and module.frame > 1:
        frame, forward = module.frame, module.on_frames
        traced = resized(example, 1, frame).reshape(1, 1, -1)
    # A trace freezes Python's numbers, so one that came from the input's shape shows only at another.
    steps = max(min(example.shape[1], _LONGEST_CHECK), 12 * frame)
    inputs = resized(example, 2, steps), resized(example, 1, min(steps, 200 * frame) + 7)
    for counts_steps in (False, True):
        network = trace(module, traced, forward, frame, counts_steps)
        runtime = runtime_for(network)
        if not (fault := next(filter(None, (_fault(module, runtime, x, precision) for x in inputs)), None)):
            return network
    raise ElmanError(
        f"A model file cannot hold this module: {fault}. It seems to depend on the batch size or on the number "
        "of steps. Nothing was written."
    )


def _fault(module: nn.Module, runtime: Runtime, x: Tensor, precision: float) -> str | None:
    on = f"on an input of shape {list(x.shape)} it"
    try:
        with evaluated(module, x):
            expected = first_tensor(module(x.clone())).float().cpu().numpy()
    except (RuntimeError, IndexError, ValueError) as error:
        return f"{on} fails ({error}) {failing_line(error)}"
    found = runtime.predict(x.cpu().float() if x.is_floating_point() else x.cpu())
    if len(x) == 1 and found.squeeze().shape == expected.squeeze().shape:  # as after `.squeeze()`
        found = found.reshape(expected.shape)
    limit = max(_TOLERANCE, 8 * precision) * np.abs(expected[np.isfinite(expected)]).max(initial=1e-3)
    same = found.shape == expected.shape and np.allclose(found, expected, 0, limit, equal_nan=True)
    return None if same else f"{on} gives other outputs than its trace does"


class InOrder(nn.Module):
    """Modules that are applied in order to [B, T, ...], with the states of recurrent ones dropped."""

    def __init__(self, modules: Any) -> None:
        super().__init__()
        self.parts = nn.ModuleList(_flattened(modules))

    def forward(self, x: Tensor) -> Tensor:
        for part in self.parts:
            if len(sizes := getattr(part, "input_sizes", ())) > 1:
                x = x.split(sizes, -1)
            time_first = not getattr(part, "batch_first", True)
            x = first_tensor(part(x.transpose(0, 1))).transpose(0, 1) if time_first else first_tensor(part(x))
        return x

    def example(self) -> Tensor:
        """An input that the first module with a size takes."""
        for part in self.parts:
            like = next(part.parameters(), torch.empty(0))
            if isinstance(part, nn.Embedding):
                return torch.arange(len(like), device=like.device)[None, :64]
            if isinstance(part, Scan) and (known := part.input_layouts()):
                part = _Joined(part, *known)
            if size := getattr(part, "input_size", None) or getattr(part, "in_features", None):
                return torch.randn(2, 5, size, generator=torch.Generator().manual_seed(0)).to(like.float())
            if like.numel() or isinstance(part, Scan):
                break
        raise ElmanError(
            "The size of the network's input is not known. Give an input for it, as in "
            "elman.save(net, path, example=x). For a Scan, you can also call it once before saving."
        )


def _flattened(modules: Any) -> Iterator[nn.Module]:
    if type(modules) in (list, tuple, nn.Sequential, nn.ModuleList):
        for part in modules:
            yield from _flattened(part)
    elif isinstance(modules, nn.Module):
        yield modules
    else:
        raise ElmanError(f"Expected a torch module, or a list of them, but got {type(modules).__name__}.")


class _Joined(nn.Module):
    """A Scan whose inputs are the columns of one, and so are its outputs."""

    def __init__(self, layer: Scan, nesting: Any, layouts: list[Any]) -> None:
        super().__init__()
        self.layer, self.nesting, self.layouts = layer, nesting, layouts
        self.sizes = [math.prod(shape) for shape, _ in layouts]
        self.input_size = sum(self.sizes)

    def forward(self, x: Tensor) -> Tensor:
        parts = zip(x.split(self.sizes, -1), self.layouts, strict=True)
        inputs = [part.reshape(*x.shape[:2], *shape).to(dtype) for part, (shape, dtype) in parts]
        outputs = scan_trees.flatten(self.layer(scan_trees.rebuild(self.nesting, inputs))[0], "the output")[1]
        return torch.cat([one.reshape(*x.shape[:2], -1).float() for one in outputs], -1)
