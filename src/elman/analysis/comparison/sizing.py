"""Finds the width at which a task's network has a given number of weights.

Only a task knows what it builds around a backbone, so widths are tried by preparing its job.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from elman.analysis.comparison.candidates import Candidate
from elman.errors import DivergedError
from elman.models.backbone import count_weights
from elman.models.config import BackboneConfig, BaselineBackbone, Core, backbone_defaults
from elman.models.windowed import Windowed
from elman.nn import Recurrent
from elman.tasks import find_task
from elman.training.device import find_device, seeded
from elman.training.job import Job, deadline_for
from elman.training.loop import fit
from elman.training.memory_budget import within_memory
from elman.training.options import Options
from elman.training.progress import silence

# Large hidden sizes are multiples of 4, which matmuls prefer.
_WIDTHS = [*range(1, 128), *range(128, 16_385, 4)]
_TRIES = 5


@dataclass(frozen=True)
class Sized:
    candidate: Candidate
    options: dict[str, Any]
    parameters: int  # of the task's whole network
    input_size: int
    shape: BackboneConfig  # of its widest backbone

    def facts(self) -> dict[str, Any]:
        sizes = {"layers": self.shape.layers, "hidden": self.options["hidden"], "parameters": self.parameters}
        return {"name": self.candidate.name, **sizes, "ended": "not run", "scores": None}


def first_job(candidate: Candidate, data: Any, seconds: float | None) -> Job:
    """The job that `elman train` would make of it in this time."""
    return _prepare(candidate, data, minutes=seconds and seconds / 60)


def weights_of(job: Job) -> int:
    return sum(weight.numel() for weight in job.network.parameters())


def matched(candidate: Candidate, data: Any, wanted: int, first: Job) -> Sized:
    """The candidate at the width that comes nearest to `wanted` weights."""
    _, shape, cell = _widest(first)
    layers = candidate.options.get("layers")
    if not layers and any(getattr(one, "num_layers", 1) > 1 for one in first.network.modules()):
        # The budget chose that depth, and a job that is given its width would not.
        layers = max(shape.layers, backbone_defaults(candidate.cell).layers)
    nearest: list[Job] = []  # only one job is kept, since each holds the data

    def count(hidden: int) -> int:
        job = _prepare(candidate, data, hidden=hidden, layers=layers, steps=1, epochs=None, minutes=None)
        nearest[:] = [min([*nearest, job], key=lambda one: abs(weights_of(one) - wanted))]
        return weights_of(job)

    def rough(hidden: int) -> int:
        return count_weights(
            candidate.cell, hidden, BackboneConfig(hidden, layers or backbone_defaults(candidate.cell).layers)
        )

    if candidate.cell.name == cell.name and wanted == weights_of(first):
        start = candidate.options.get("hidden") or shape.hidden
    else:
        like = count_weights(cell, shape.hidden, shape) * wanted / weights_of(first)
        start = _WIDTHS[bisect_left(_WIDTHS, like, hi=len(_WIDTHS) - 1, key=rough)]
    hidden, job = nearest_width(count, wanted, start), nearest[0]
    # One update now, so that no backbone spends its own time on imports and compiling.
    with _quietly(candidate.settings()), suppress(DivergedError):
        if fit(job, False)["ended"] == "interrupted":
            raise KeyboardInterrupt
    options = candidate.options | {"hidden": hidden, "layers": layers}
    return Sized(candidate, options, weights_of(job), *_widest(job)[:2])


def nearest_width(count: Callable[[int], int], wanted: int, hidden: int) -> int:
    """The secant method from `hidden`, on the squared width, in which the count is nearly linear."""
    counts = {hidden: count(hidden)}
    for _ in range(_TRIES - 1):
        best, *others = sorted(counts, key=lambda width: abs(counts[width] - wanted))
        miss = wanted - counts[best]
        if not miss:
            break
        if others:
            slope = max((counts[others[0]] - counts[best]) / (others[0] ** 2 - best**2), 1e-3)
            guess = min(math.sqrt(max(best**2 + miss / slope, 1)), 4 * max(counts))
        else:  # far enough to show the slope, even if most weights are the embedding's
            stride = max(abs(best * (math.sqrt(wanted / counts[best]) - 1)), best / 8, 1)
            guess = best + math.copysign(stride, miss)
        hidden = min(_WIDTHS, key=lambda width: abs(width - guess))
        if hidden in counts:
            break
        counts[hidden] = count(hidden)
    return min(counts, key=lambda width: abs(counts[width] - wanted))


def _prepare(candidate: Candidate, data: Any, **changes: Any) -> Job:
    settings = candidate.settings(**changes)
    with _quietly(settings):
        return find_task(candidate.task).prepare(data, settings, deadline_for(settings))


@contextmanager
def _quietly(settings: Options) -> Iterator[None]:
    """Silences the notices about the data, which training will give."""
    with silence(), within_memory(find_device(settings.device)), seeded(settings):
        yield


def _widest(job: Job) -> tuple[int, BackboneConfig, Core]:
    """The input size, shape and kind of the network's widest backbone. Its layers may be separate modules."""
    parts: dict[str, list[tuple[int, BackboneConfig, Core]]] = {}
    for name, one in job.network.named_modules():
        if isinstance(one, Recurrent):
            found = one.input_size, BackboneConfig(one.hidden_size, one.num_layers), one.cell
            parts.setdefault(name.partition(".")[0], []).append(found)
        elif isinstance(one, Windowed):
            baseline = (
                one.input_size,
                BackboneConfig(one.hidden_size, one.design.layers),
                BaselineBackbone.of(one.design),
            )
            parts.setdefault(name.partition(".")[0], []).append(baseline)
    layers = max(reversed(parts.values()), key=lambda layers: layers[0][1].hidden)  # of equals, the last
    input_size, shape, cell = layers[0]
    return input_size, BackboneConfig(shape.hidden, sum(layer[1].layers for layer in layers)), cell
