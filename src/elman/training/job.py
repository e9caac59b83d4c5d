"""What a task hands to the training loop."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from elman.runtime.model_file import Bundle
from elman.training.budget import Budget

if TYPE_CHECKING:
    from torch import Tensor, nn

    from elman.models.backbone import State


@dataclass(frozen=True)
class TrainingPlan:
    budget: Budget
    learning_rate: float
    weight_decay: float
    checks: int  # validations, spread evenly over the run
    unit: str  # what a step consumes, in the plural: "characters", "rows"
    units_a_step: int
    units_an_epoch: int
    score: str = "loss"  # what `validate` gives, such as "loss" or "token error rate"
    average: float = 0.0  # the share of the run over which weights are averaged, for each check and the model
    good_enough: float = -math.inf  # a check that scores this or lower ends the run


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
