"""Trains an encoder and a decoder, and chooses their weights by the whole lines that they generate."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from elman.models.backbone import State
from elman.runtime.search import Beam
from elman.tasks.seq2seq.examples import Examples
from elman.tasks.seq2seq.network import Seq2Seq, chrf
from elman.training.batches import EvenBatches
from elman.training.device import time_step
from elman.training.job import Budget, seconds_left
from elman.training.options import Options
from elman.training.ranks import ranks

_MAX_CHECKS = 8
_FEW = 200  # examples: a score of fewer is mostly luck
_MAX_SCORED = 5000
# What an example costs, in passes of training over it: a greedy check, and the figures at the end.
_CHECK_COST, _FINAL_COST = 1.5, 6.0
_SCORING_SECONDS = 4e-5  # for a character of a reference, in the figures at the end
_SHARE = 0.02  # of the run, for each of the two


@dataclass(frozen=True)
class Tuning:
    """A task's defaults. The user's options come first."""

    unit: str  # an input, in the plural
    batch: int  # inputs, on average
    epochs: float  # at the most
    learning_rate: float
    weight_decay: float = 0.05
    smoothing: float = 0.1
    average: float = 0.0


class Seq2SeqJob:
    """A task adds `describe` and `bundle`. Its final figures are for `scored`, for which time is set aside."""

    def __init__(
        self,
        network: Seq2Seq,
        train: Examples,
        valid: Examples,
        options: Options,
        deadline: float,
        tuning: Tuning,
    ) -> None:
        self.network, self.train, self.valid, self.smoothing = network, train, valid, tuning.smoothing
        self.batches = EvenBatches(
            train.inputs.lengths, train.tokens, options.batch or tuning.batch, options.seed
        )
        plan = self.batches.plan(
            options, deadline, tuning.unit, tuning.epochs, tuning.learning_rate, len(valid)
        )
        seen, seconds = float(plan.budget.steps * plan.units_per_step), 0.0
        if deadline < math.inf:
            seconds = example_seconds(network, train.at_most(plan.units_per_step))
            seen = min(seen, seconds_left(deadline) / seconds)
        self.scored = valid.at_most(min(_MAX_SCORED, max(_FEW, int(_SHARE * seen / _FINAL_COST))))
        self.checked = valid.at_most(min(_MAX_SCORED, max(_FEW, int(_SHARE * seen / _CHECK_COST / 4))))
        checks = max(1, min(plan.checks, _MAX_CHECKS, int(_SHARE * seen / _CHECK_COST / len(self.checked))))
        characters = sum(len(line) for lines in self.scored.references for line in lines)
        deadline -= len(self.scored) * _FINAL_COST * seconds + characters * _SCORING_SECONDS
        self.plan = replace(
            plan,
            budget=Budget(plan.budget.steps, deadline),
            checks=checks,
            weight_decay=tuning.weight_decay,
            average=tuning.average,
            score="chrF error",
        )

    def describe_scoring(self) -> str:
        return (
            f"The chrF error is 1 - chrF / 100, of greedy outputs for {len(self.checked):,} validation "
            f"{self.plan.unit}. The figures at the end are of a beam search, for {len(self.scored):,}."
        )

    def loss(self, step: int, state: State | None) -> tuple[Tensor, None]:
        rows = self.batches[step]
        own = rows[ranks().share(len(rows))]
        if not len(own):
            return torch.zeros(()), None
        total = _total_loss(self.network, self.train.take(own), self.smoothing)
        return total / int(self.batches.written[rows].sum()), None

    def validate(self) -> float:
        """1 - chrF of greedy outputs. Unlike BLEU, it ranks single words and poor outputs too."""
        outputs = self.network.generate(self.checked.inputs, Beam(1))
        nats, _, tokens = self.network.teacher_forced(self.checked.at_most(_FEW)).sum(1).tolist()
        # The loss only breaks ties, as when every output is right.
        return 1 - chrf(outputs, self.checked.references) / 100 + 1e-6 * nats / tokens

    def sample(self) -> str:
        return self.network.generate(self.valid.inputs.take(np.arange(1)), Beam(1))[0]


def example_seconds(network: Seq2Seq, examples: Examples) -> float:
    """What training on one example takes. They are timed in a batch of like lengths, as they are trained on."""
    middle = np.argsort(examples.inputs.lengths + examples.tokens, kind="stable")[len(examples) // 2]
    batch = examples.take(np.full(len(examples), middle))
    seconds = time_step(lambda: _total_loss(network, batch, 0.1), next(network.parameters()).device)
    return seconds / len(examples) * examples.tokens.mean() / examples.tokens[middle]


def _total_loss(network: Seq2Seq, batch: Examples, smoothing: float) -> Tensor:
    return network.decoder.total_loss(network.reader(batch.inputs), batch.targets, batch.owners, smoothing)
