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
from elman.analysis.trip.report import SOLVED, Row
from elman.analysis.trip.samples import Samples, Scorer
from elman.errors import DivergedError, ElmanError
from elman.models.arrays import to_array, to_tensor
from elman.models.backbone import Backbone, State, build_backbone, count_weights
from elman.models.config import BackboneConfig, BaselineBackbone, Core, backbone_defaults, spanning
from elman.nn import Recurrent
from elman.training.device import find_device, seeded
from elman.training.job import Budget, TrainingPlan
from elman.training.loop import fit
from elman.training.memory_budget import within_memory
from elman.training.ranks import ranks

log = logging.getLogger("elman")
GOOD_ENOUGH = 0.01  # the validation error that ends a run
LATER = 500  # a solved run is also tested with this many idle steps first
_VALID_SAMPLES, _TEST_SAMPLES, _UNSEEN_SAMPLES = 256, 1024, 256
_VALIDATE_EVERY = 50
_STAGE_SAMPLES, _STAGE_ERROR = 128, 0.3  # a curriculum's stage is learned at this validation error
_LEARNING_RATE = 0.01
_TEST_BATCH_FLOATS = 1 << 21  # in the outputs, when testing


class TripNetwork(nn.Module):
    def __init__(self, cell: Core, scorer: Scorer, shape: BackboneConfig) -> None:
        super().__init__()
        # As wide as the layer, since some cells combine their input with the state element-wise.
        H = shape.hidden
        self.embedding = nn.Embedding(scorer.tokens, H) if scorer.tokens else nn.Linear(scorer.channels[0], H)
        nn.init.normal_(self.embedding.weight, std=0.1)  # large inputs would saturate a vanilla RNN at once
        self.backbone = build_backbone(cell, H, shape)
        self.head = nn.Linear(self.backbone.output_size, scorer.classes or 1)

    def forward(self, samples: Samples) -> Tensor:
        """Logits [B, K, classes], or standardised numbers [B, K, 1], at the steps where answers are due."""
        # Padding comes after those steps.
        y, _ = self.backbone(self.embedding(to_tensor(samples.inputs, self)))
        B, K = samples.answers.shape
        due = samples.lengths[:, None] - K + np.arange(K)
        return self.head(y[to_tensor(np.arange(B)[:, None], self), to_tensor(due, self)]).float()


@dataclass(frozen=True)
class _StepBudget(Budget):
    """The learning rate follows the steps alone, so a run that the clock does not stop is the same anywhere."""

    def spent(self, steps: int, began: float, reserve: float = 0.0) -> float:
        return 1.0 if time.monotonic() + reserve >= self.deadline else steps / self.steps


class TripJob:
    """Every batch is drawn afresh, so there is nothing to memorise."""

    def __init__(self, trial: Trial, deadline: float) -> None:
        self.trial, options = trial, trial.options
        self.batch, self.steps = options.batch or 1, 0
        self.stage = 1 if trial.curriculum else trial.distance  # the distance that training is at
        layers = backbone_defaults(trial.cell).layers if isinstance(trial.cell, BaselineBackbone) else 1
        shape = self.shape = BackboneConfig(options.hidden or 1, options.layers or layers)
        first = self.draw("valid", 4 * _VALID_SAMPLES)  # enough of them to show every token
        self.scorer, self.valid = Scorer.of(trial.task, first), first.take(slice(_VALID_SAMPLES))
        length = first.inputs.shape[1]
        # A baseline backbone's window must span the longest test too, or it could not pass that.
        seen = length + max(0, max(trial.unseen_distances, default=0) - trial.distance)
        cell = trial.cell if getattr(trial.cell, "window", None) else spanning(trial.cell, seen)
        self.weights = count_weights(cell, shape.hidden, shape)
        if self.weights > MAX_FLOATS:
            raise ElmanError(
                f"{cell.name} needs {self.weights:,} weights at distance {trial.distance:,}, and the limit is "
                f"{MAX_FLOATS:,}. Lower --hidden or --distances."
            )
        self.network = TripNetwork(cell, self.scorer, shape)
        _initialize(self.network.backbone, trial.initialize, length)
        self.network.to(find_device(options.device))
        steps = options.steps or 1
        self.plan = TrainingPlan(
            _StepBudget(steps, deadline),
            options.learning_rate or _LEARNING_RATE * backbone_defaults(cell).rate_scale,
            weight_decay=0.0,
            checks=math.ceil(steps / _VALIDATE_EVERY),
            unit="samples",
            units_per_step=self.batch,
            units_per_epoch=self.batch * steps,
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
        samples = self.scorer.checked(self.draw(f"step {step}", self.batch, self.stage)).take(
            ranks().share(self.batch)
        )
        if not len(samples):
            return torch.zeros(()), None
        scores, scorer = self.network(samples).flatten(0, 1), self.scorer
        answers = to_tensor(samples.answers, self.network).flatten()
        if scorer.classes:
            total = cross_entropy(scores, answers, reduction="sum")
        else:
            total = (scores[:, 0] - (answers - scorer.mean) / scorer.deviation).square().sum()
        return total / (self.batch * samples.answers.shape[1]), None

    def validate(self) -> float:
        """The error at the full distance. A curriculum also moves on here, past each stage that is learned."""
        while self.stage < self.trial.distance:
            samples = self.scorer.checked(self.draw("stage", _STAGE_SAMPLES, self.stage))
            if self._error(samples) > _STAGE_ERROR:
                break
            self.stage = min(2 * self.stage, self.trial.distance)
        return self._error(self.valid)

    def _error(self, samples: Samples) -> float:
        """Errors on single answers count too: they rank networks that get no whole sample right."""
        misses = ~self.scorer.correct(self.predict(samples), samples.answers)
        return float(misses.any(1).mean() + misses.mean()) / 2

    def sample(self) -> str:
        return ""

    def predict(self, samples: Samples) -> np.ndarray:
        rows = max(1, _TEST_BATCH_FLOATS // (samples.inputs.shape[1] * self.network.head.in_features))
        with torch.no_grad():
            parts = [self.network(samples.take(slice(at, at + rows))) for at in range(0, len(samples), rows)]
        scores, scorer = to_array(torch.cat(parts)), self.scorer
        return scores.argmax(-1) if scorer.classes else scores[..., 0] * scorer.deviation + scorer.mean


@lru_cache(maxsize=64)
def scheme_for(cell: Core, scheme: str) -> str:
    """The initialisation scheme that was asked for, or "none" if the cell lacks the weights that it sets."""
    with torch.random.fork_rng([]):
        try:
            _initialize(backbone := build_backbone(cell, 4, BackboneConfig(4, 1)), scheme, 10)
        except ElmanError:
            return "none"
    return scheme if isinstance(backbone, Recurrent) else "none"


def _initialize(backbone: Backbone, scheme: str, length: int) -> None:
    if scheme != "none" and isinstance(backbone, Recurrent):
        backbone.initialize(scheme, **({"longest_lag": 2 + 1.5 * length} if scheme == "chrono" else {}))


def run(trial: Trial, deadline: float, show_progress: bool) -> Row:
    began = time.monotonic()
    with within_memory(find_device(trial.options.device)), seeded(trial.options):
        job = TripJob(trial, deadline)
        try:
            outcome = fit(job, show_progress)
        except DivergedError:
            outcome = {"ended": "diverged", "steps": job.steps}
        if outcome["ended"] == "interrupted":
            raise KeyboardInterrupt
        job.network.eval()
        samples = job.scorer.checked(job.draw("test", _TEST_SAMPLES))
        scores = job.scorer.scores(job.predict(samples), samples)
        verdict = _verdict(scores["accuracy"], outcome, job.plan.budget.steps)
        unseen = _unseen(job) if verdict == "solved" else []
    return {
        "task": trial.task.name,
        "cell": trial.cell.name,
        "hidden": job.shape.hidden,
        "layers": job.shape.layers,
        "initialize": trial.initialize,
        "curriculum": trial.curriculum,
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
            samples = job.scorer.checked(job.draw("unseen", _UNSEEN_SAMPLES, distance, start))
        except ElmanError as error:  # a user's task need not make sense at every distance
            log.warning(f"The extra test at distance {distance:,} is left out. {error}")
            continue
        rows.append({"distance": distance, "start": start} | job.scorer.scores(job.predict(samples), samples))
    return rows
