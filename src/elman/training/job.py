"""What a task hands to the training loop: a `Job`, with its plan and its budget."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from elman.runtime.model_file import Bundle
from elman.training.measured import broadcast_measurement
from elman.training.options import Options

if TYPE_CHECKING:
    from torch import Tensor, nn

    from elman.models.backbone import State

DEFAULT_MINUTES = 3.0
_WARM_UP = 0.03  # of the run


def deadline_for(options: Options) -> float:
    """When a run that starts now must stop computing, by `time.monotonic`. --steps and --epochs set none."""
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


@dataclass(frozen=True)
class TrainingPlan:
    budget: Budget
    learning_rate: float
    weight_decay: float
    checks: int  # validations, spread evenly over the run
    unit: str  # what a step consumes, in the plural: "characters", "rows"
    units_per_step: int
    units_per_epoch: int
    score: str = "loss"  # what `validate` gives, such as "loss" or "token error rate"
    average: float = 0.0  # the share of the run over which weights are averaged, for validation and the model
    good_enough: float = -math.inf  # a validation that scores this or lower ends the run


class Trainable(Protocol):
    """A network with its data. The loop sets the network's mode, and owns gradients and precision."""

    @property
    def network(self) -> nn.Module: ...

    @property
    def plan(self) -> TrainingPlan: ...

    def describe(self) -> list[str]:
        """Lines that say what was read and what will be trained."""

    def loss(self, step: int, state: State | None) -> tuple[Tensor, State | None]:
        """The mean loss on batch number `step`, and any state to carry into the next batch.

        It depends on nothing but its arguments, the weights and torch's generator, so that a run can resume.
        Among several processes, each sums over its `ranks().share` of the rows and divides by the count of the
        whole batch: their losses add up to the mean.
        """

    def validate(self) -> float:
        """The score on held-out data that picks the weights to keep. Lower is better."""

    def sample(self) -> str:
        """Something to show of what the network can do by now, or nothing."""


class Job(Trainable, Protocol):
    """A task's job.

    If the figures in its bundle are on a sample that follows the model's speed, it has a method `judge(bundle)`
    too, which scores any model of the same data and options on held-out data that is the same for all.
    """

    def bundle(self) -> Bundle:
        """The network as it stands, with all that its model file needs."""


class Foldable(Job, Protocol):
    def fold(self, number: int, deadline: float) -> Job:
        """A new job that validates on this fold, from 0, and whose bundle records its "figures" there.

        It should validate once, at the end: choosing weights by the fold would flatter the figures.
        """


class Refittable(Job, Protocol):
    def judge_and_keep(self) -> dict[str, Any]:
        """All that the bundle needs from the validation data, as JSON."""

    def refit(self, validated: dict[str, Any]) -> None:
        """Take that in, and change the plan and the batches to train on the validation data too."""
