"""One run of a trip: train a fresh network, test it, and give a verdict."""

from __future__ import annotations

import logging
import math
import time
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from elman.analysis.trip.options import MAX_FLOATS, Trial
from elman.analysis.trip.samples import Judge, Samples
from elman.analysis.trip.summary import SOLVED, Row
from elman.errors import DivergedError, ElmanError
from elman.models.arrays import to_array, to_tensor
from elman.models.backbone import Backbone, State, build_backbone, count_weights
from elman.models.config import BackboneConfig, Core, backbone_defaults, spanning
from elman.nn import Recurrent
from elman.training.budget import Budget
from elman.training.device import find_device, seeded_session
from elman.training.job import TrainingPlan
from elman.training.loop import fit
from elman.training.memory_budget import within_memory
from elman.training.ranks import ranks

# The network of one run, and what the training loop needs of it.

GOOD_ENOUGH = 0.01  # the validation error that ends a run
_VALID_SAMPLES = 256
_STEPS_A_CHECK = 50
_RATE = 0.01
_FLOATS_AT_ONCE = 1 << 21  # in the outputs, when testing


class Network(nn.Module):
    def __init__(self, cell: Core, judge: Judge, shape: BackboneConfig) -> None:
        super().__init__()
        # As wide as the layer, since some cells meet their input element-wise.
        H = shape.hidden
        self.reader = nn.Embedding(judge.tokens, H) if judge.tokens else nn.Linear(judge.channels[0], H)
        nn.init.normal_(self.reader.weight, std=0.1)  # loud noise would saturate a plain cell from the start
        self.backbone = build_backbone(cell, H, shape)
        self.head = nn.Linear(self.backbone.output_size, judge.classes or 1)

    def forward(self, samples: Samples) -> Tensor:
        """Scores [B, K, classes], or standardised numbers [B, K, 1], at the steps where answers are due."""
        y, _ = self.backbone(self.reader(to_tensor(samples.inputs, self)))  # padding comes after those steps
        B, K = samples.answers.shape
        due = samples.lengths[:, None] - K + np.arange(K)
        return self.head(y[to_tensor(np.arange(B)[:, None], self), to_tensor(due, self)]).float()


@dataclass(frozen=True)
class _Steps(Budget):
    """The learning rate follows the steps alone, so a run that the clock does not stop is the same anywhere."""

    def spent(self, steps: int, began: float, reserve: float = 0.0) -> float:
        return 1.0 if time.monotonic() + reserve >= self.deadline else steps / self.steps


class TripJob:
    """Every batch is drawn afresh, so there is nothing to memorise."""

    def __init__(self, trial: Trial, deadline: float) -> None:
        self.trial, options = trial, trial.options
        self.batch, self.steps = options.batch or 1, 0
        shape = self.shape = BackboneConfig(
            options.hidden or 1, options.layers or backbone_defaults(trial.cell).layers
        )
        first = self.draw("valid", 4 * _VALID_SAMPLES)  # enough of them to show every token
        self.judge, self.valid = Judge.of(trial.task, first), first.take(slice(_VALID_SAMPLES))
        length = first.inputs.shape[1]
        # A rival must be able to see the furthest test too, or it would fail that before it began.
        seen = length + max(0, max(trial.unseen_distances, default=0) - trial.distance)
        cell = trial.cell if getattr(trial.cell, "window", None) else spanning(trial.cell, seen)
        self.weights = count_weights(cell, shape.hidden, shape)
        if self.weights > MAX_FLOATS:
            raise ElmanError(
                f"{cell.name} needs {self.weights:,} weights at distance {trial.distance:,}, and the limit is "
                f"{MAX_FLOATS:,}. Lower --hidden or --distances."
            )
        self.network = Network(cell, self.judge, shape)
        _initialize(self.network.backbone, trial.initialize, length)
        self.network.to(find_device(options.device))
        steps = options.steps or 1
        self.plan = TrainingPlan(
            _Steps(steps, deadline),
            options.learning_rate or _RATE * backbone_defaults(cell).rate_scale,
            weight_decay=0.0,
            checks=math.ceil(steps / _STEPS_A_CHECK),
            unit="samples",
            units_a_step=self.batch,
            units_an_epoch=self.batch * steps,
            score="error rate",
            good_enough=GOOD_ENOUGH,
        )

    def draw(
        self, purpose: str, count: int, distance: int | None = None, start: int | None = None
    ) -> Samples:
        """Each purpose has a random stream of its own, which is the same for every cell."""
        rng = np.random.default_rng([self.trial.options.seed, *purpose.encode()])
        return self.trial.task.draw(count, rng, distance or self.trial.distance, self.trial.items, start)

    def describe(self) -> list[str]:
        return []

    def loss(self, step: int, state: State | None) -> tuple[Tensor, None]:
        self.steps = step
        samples = self.judge.checked(self.draw(f"step {step}", self.batch)).take(ranks().share(self.batch))
        if not len(samples):
            return torch.zeros(()), None
        scores, judge = self.network(samples).flatten(0, 1), self.judge
        answers = to_tensor(samples.answers, self.network).flatten()
        if judge.classes:
            total = cross_entropy(scores, answers, reduction="sum")
        else:
            total = (scores[:, 0] - (answers - judge.mean) / judge.deviation).square().sum()
        return total / (self.batch * samples.answers.shape[1]), None

    def validate(self) -> float:
        """Errors on single answers count too: they rank networks that get no whole sample right."""
        misses = ~self.judge.hits(self.guesses(self.valid), self.valid.answers)
        return float(misses.any(1).mean() + misses.mean()) / 2

    def sample(self) -> str:
        return ""

    def guesses(self, samples: Samples) -> np.ndarray:
        rows = max(1, _FLOATS_AT_ONCE // (samples.inputs.shape[1] * self.network.head.in_features))
        with torch.no_grad():
            parts = [self.network(samples.take(slice(at, at + rows))) for at in range(0, len(samples), rows)]
        scores, judge = to_array(torch.cat(parts)), self.judge
        return scores.argmax(-1) if judge.classes else scores[..., 0] * judge.deviation + judge.mean


@lru_cache(maxsize=64)
def scheme_for(cell: Core, scheme: str) -> str:
    """The initialisation that was asked for, or none if the cell lacks the weights that it sets."""
    with torch.random.fork_rng([]):
        try:
            _initialize(backbone := build_backbone(cell, 4, BackboneConfig(4, 1)), scheme, 10)
        except ElmanError:
            return "none"
    return scheme if isinstance(backbone, Recurrent) else "none"


def _initialize(backbone: Backbone, scheme: str, length: int) -> None:
    if scheme != "none" and isinstance(backbone, Recurrent):
        backbone.initialize(scheme, **({"longest_lag": 2 + 1.5 * length} if scheme == "chrono" else {}))


# One run of a trip: train a fresh network, test it, and give a verdict.

log = logging.getLogger("elman")
LATER = 500  # the position at which the first step that matters is tested
_TEST_SAMPLES = 1024
_UNSEEN_SAMPLES = 256


def run(trial: Trial, deadline: float, show_progress: bool) -> Row:
    began = time.monotonic()
    with within_memory(find_device(trial.options.device)), seeded_session(trial.options):
        job = TripJob(trial, deadline)
        try:
            outcome = fit(job, show_progress)
        except DivergedError:
            outcome = {"ended": "diverged", "steps": job.steps}
        if outcome["ended"] == "interrupted":
            raise KeyboardInterrupt
        job.network.eval()
        samples = job.judge.checked(job.draw("test", _TEST_SAMPLES))
        scores = job.judge.scores(job.guesses(samples), samples)
        verdict = _verdict(scores["accuracy"], outcome, job.plan.budget.steps)
        unseen = _unseen(job) if verdict == "solved" else []
    return {
        "task": trial.task.name,
        "cell": trial.cell.name,
        "hidden": job.shape.hidden,
        "layers": job.shape.layers,
        "initialize": trial.initialize,
        "seed": trial.options.seed,
        "items": trial.items,
        "distance": trial.distance,
        "verdict": verdict,
        **scores,
        "unseen": unseen,
        "weights": job.weights,
        "steps": outcome["steps"],
        "diverged": outcome["ended"] == "diverged",
        "seconds": time.monotonic() - began,
    }


def _verdict(accuracy: float, outcome: dict[str, Any], steps: int) -> str:
    if accuracy >= SOLVED:
        return "solved"
    ended_itself = outcome["ended"] == "diverged" or outcome.get("valid_loss", math.inf) <= GOOD_ENOUGH
    return "failed" if ended_itself or outcome["steps"] == steps else "out of time"


def _unseen(job: TripJob) -> list[Row]:
    """Scores at distances, and at a position, that training never showed."""
    trial = job.trial
    tests: list[tuple[int, int | None]] = [(distance, None) for distance in trial.unseen_distances]
    tests += [(trial.distance, LATER)] if trial.task.takes("start") else []
    rows = []
    for distance, start in tests:
        try:
            samples = job.judge.checked(job.draw("unseen", _UNSEEN_SAMPLES, distance, start))
        except ElmanError as error:  # a user's task need not make sense at every distance
            log.warning(f"The extra test at distance {distance:,} is left out. {error}")
            continue
        rows.append({"distance": distance, "start": start} | job.judge.scores(job.guesses(samples), samples))
    return rows
