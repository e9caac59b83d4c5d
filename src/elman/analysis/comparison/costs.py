"""A backbone's time and memory per token, with a whole sequence as its context."""

from __future__ import annotations

import statistics
import time
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from elman.analysis.comparison.sizing import Sized
from elman.models.backbone import Backbone, build_backbone, count_weights
from elman.models.config import spanning
from elman.models.running import runtime_for
from elman.nn.saved_layers import to_layers
from elman.runtime.network import Network
from elman.training.device import find_device, precision, seeded, time_step
from elman.training.memory_budget import within_memory

_TOKENS = 1024  # in a batch, or one sequence where that is longer
_STEPS = 30
# The feed-forward model's weights grow with its window. Past both of these it is no longer the model that was compared.
_MAX_GROWTH, _MANY_WEIGHTS = 8, 4_000_000


def costs(sized: Sized, lengths: list[int]) -> list[dict[str, Any]]:
    """A row for each length, of the backbone alone and unidirectional, with any window set to that length."""
    settings, cell, sizes = sized.candidate.settings(), sized.candidate.cell, (sized.input_size, sized.shape)
    device = find_device(settings.device)
    most = max(_MANY_WEIGHTS, _MAX_GROWTH * count_weights(cell, *sizes))
    rows = []
    for length in lengths:
        weights = count_weights(spanning(cell, length), *sizes)
        rows.append({"length": length, "weights": weights})
        if weights <= most:
            with within_memory(device), seeded(settings):
                backbone = build_backbone(spanning(cell, length), *sizes)
                x = torch.randn(max(1, _TOKENS // length), length, sized.input_size)
                rows[-1] |= _streaming(backbone, x[0].numpy()) | _training(backbone, x.to(device))
    return rows


def saved_bytes(backbone: Backbone, x: Tensor) -> int:
    """The size of the tensors that autograd saves for backward, less the weights. That pass is never run."""
    assert isinstance(backbone, nn.Module)
    kept: dict[int, Tensor] = {}  # by storage, which views share

    def keep(tensor: Tensor) -> Tensor:
        return kept.setdefault(tensor.untyped_storage().data_ptr(), tensor.detach())

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor), precision(x.device):
        backbone(x)
    weights = {weight.untyped_storage().data_ptr() for weight in backbone.parameters()}
    return sum(tensor.untyped_storage().nbytes() for place, tensor in kept.items() if place not in weights)


def _training(backbone: Any, x: Tensor) -> dict[str, Any]:
    backbone.to(x.device)
    tokens = x.requires_grad_().shape[:2].numel()
    return {
        "training_seconds": time_step(lambda: backbone(x)[0].float().square().mean(), x.device) / tokens,
        "training_bytes": round(saved_bytes(backbone, x) / tokens),
    }


def _streaming(backbone: Backbone, xs: np.ndarray) -> dict[str, Any]:
    """The cost of a step in `model.stream()`, after these inputs."""
    stream, times = runtime_for(Network(to_layers(backbone))).stream(), []
    stream.feed(xs)
    for _ in range(_STEPS):
        began = time.perf_counter()
        stream.step(xs[0])
        times.append(time.perf_counter() - began)
    size = sum(values.nbytes for name, values in stream.state.items() if name != "model")
    return {"streaming_seconds": statistics.median(times), "state_bytes": size}
