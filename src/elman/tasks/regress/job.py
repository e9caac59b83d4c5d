"""Trains on the series end to end, with the state carried from each window into the next, as a stream will."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from elman.bundle.file import Bundle
from elman.bundle.stack import LinearLayer, Scaler, Stack
from elman.encoding.series import Rows
from elman.models.backbone import State
from elman.models.running import runtime_for
from elman.tasks.regress.baseline import fit_baseline
from elman.tasks.regress.regressor import Data
from elman.tasks.regress.split import Split
from elman.tasks.series.folds import Fold, fold_in_time, fold_of_series
from elman.tasks.series.job import SeriesJob
from elman.tasks.series.reading import Reading
from elman.tasks.series.recorded import has_target
from elman.training.budget import Budget
from elman.training.job import Plan
from elman.training.ranks import ranks

if TYPE_CHECKING:
    from elman.tasks.regress import RegressOptions

_EPOCHS = 40
_MIN_STEPS = 600
_RESTART_ROWS = 2_000  # on average, so that the model learns to start from nothing in mid-series too


class RegressJob(SeriesJob):
    def __init__(self, reading: Reading, options: RegressOptions, deadline: float) -> None:
        super().__init__(reading, options, deadline)
        split = self.split = Split(reading, options)
        self.table_lines, self.split_lines, self.regressor = split.table_lines, split.lines, split.regressor
        self.ridge = fit_baseline(split)
        self.pieces, self.scored = split.pieces()

        line, rows, window = split.train.line, len(split.places), options.window or 64
        self.opens_series = np.zeros(len(line.rows), bool)
        self.opens_series[line.starts] = True
        few_starts = line.lengths.max() > _RESTART_ROWS or len(line.ids) == 1
        self.restart_chance = min(0.25, window / _RESTART_ROWS) if few_starts else 0.0

        self.window = min(window, rows)
        self.batch = options.batch or int(np.clip(rows // (4 * self.window), 4, 32))
        rows_a_step = self.batch * self.window
        epochs = options.epochs or max(_EPOCHS, _MIN_STEPS * rows_a_step / rows)
        steps = options.steps or math.ceil(epochs * rows / rows_a_step)
        inputs, outputs = split.train.inputs.shape[1], split.train.actual.shape[1]
        self._build(inputs, outputs, widest=0.4 * math.sqrt(rows), dropout=0.1, steps=steps)
        self.plan = Plan(
            Budget(steps, deadline),
            learning_rate=self._rate(0.005),
            weight_decay=0.1,
            checks=20,
            unit="rows",
            units_a_step=rows_a_step,
            units_an_epoch=rows,
        )

    def loss(self, step: int, state: State | None) -> tuple[Tensor, State | None]:
        train, ring = self.split.train, self.split.places
        # The batch's rows start evenly spaced, and go round the training rows as a ring.
        starts = np.arange(self.batch)[:, None] * len(ring) // self.batch + step * self.window
        places = ring[(starts + np.arange(self.window)) % len(ring)]
        resets = self.opens_series[places]
        random = np.random.default_rng([self.options.seed, step])
        resets[:, 0] |= random.random(self.batch) < self.restart_chance
        if not len(own := ranks().share(self.batch)):
            return torch.zeros(()), None
        if state and any(one.shape[1] != len(own) for one in state.values()):
            state = None  # a checkpoint of format 1 may come from a fold with another number of rows
        total, _, state = self._total_loss(train, places[own], state=state, resets=resets[own])
        return total / max(int((~np.isnan(train.actual[places])).sum()), 1), state

    def validate(self) -> float:
        total, count, _ = self._total_loss(self.split.valid, self.pieces, scored=self.scored)
        return total.item() / count

    def bundle(self) -> Bundle:
        """The scaling goes into the stack, which so takes and gives the table's own units wherever it runs."""
        split, regressor = self.split, self.regressor
        mean, scale = regressor.target_mean.astype(np.float32), regressor.target_scale.astype(np.float32)
        layers = self.network.to_layers()
        head = LinearLayer(layers[-1].weight * scale[:, None], layers[-1].bias * scale + mean)
        stack = Stack((*layers[:-1], head), scaler=Scaler(regressor.other_mean, regressor.other_scale))
        record = {
            "batch": self.batch,
            "window": self.window,
            "dropout": self.shape.dropout,
            "figures": regressor.score(runtime_for(stack), self.ridge, split.valid, split.firsts),
        }
        return regressor.bundle("regress", stack, self.ridge, {"seen": split.seen, "training": record})

    def _find_fold(self, number: int, folds: int) -> Fold:
        train, find = self.split.train, fold_of_series if self.split.whole_series else fold_in_time
        return find(train.line, has_target(train.actual), number, folds)

    def _total_loss(
        self,
        data: Data,
        places: Rows,
        *,
        scored: np.ndarray | None = None,
        state: State | None = None,
        resets: np.ndarray | None = None,
    ) -> tuple[Tensor, int, State]:
        """The summed squared error at these places [B, T], how many values are in it, and the last state."""
        tensor, wanted = self.network.tensor, self.regressor.scaled_targets(data, places)
        real = ~np.isnan(wanted)
        if scored is not None:
            real &= scored[..., None]
        inputs = tensor(self.regressor.standardise(data.inputs[places]))
        outputs, state = self.network(inputs, state, None if resets is None else tensor(resets))
        errors = (outputs - tensor(np.where(real, wanted, 0))) * tensor(real)
        return errors.square().sum(), int(real.sum()), state
