"""How long a run may last, and the learning rate that fits it."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass

from elman.training.measured import broadcast_measurement
from elman.training.options import Options

DEFAULT_MINUTES = 3.0
_WARM_UP = 0.03  # of the run


def deadline_for(options: Options) -> float:
    """When a run that starts now must stop computing, by `time.monotonic`. Steps and epochs have no clock."""
    if options.steps or options.epochs:
        return math.inf
    seconds = 60 * (options.minutes or DEFAULT_MINUTES)
    return time.monotonic() + seconds - min(0.1 * seconds, 2.5)  # Python starts, saves and exits in the rest


def seconds_left(deadline: float) -> float:
    """For choices such as a model's size, which every process of a run, and its resumption, must make alike."""
    return broadcast_measurement(max(deadline - time.monotonic(), 0.0))


@dataclass(frozen=True)
class Budget:
    """A run ends after `steps` updates or at the deadline, whichever comes first."""

    steps: int
    deadline: float = math.inf

    def spent(self, steps: int, began: float, reserve: float = 0.0) -> float:
        """The share used by the updates made since `began`, with `reserve` seconds kept for what follows."""
        allowed = self.deadline - reserve - began
        by_clock = (time.monotonic() - began) / allowed if allowed > 0 else 1.0
        return min(1.0, max(steps / self.steps, by_clock))


def rate_scale(before: float, after: float) -> float:
    """For the update between two shares of the run: a short warm-up, then a straight line down to zero."""
    return min(1.0, after / _WARM_UP, (1 - before) / (1 - _WARM_UP))
