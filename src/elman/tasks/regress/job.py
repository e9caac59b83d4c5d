"""Trains a model of every row by truncated backpropagation through time, with the state carried between windows."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn

from elman.data.ragged import Ragged
from elman.data.tables import Rows, SeriesTable
from elman.models.backbone import State
from elman.models.ensemble import build_ensemble, mean, members
from elman.models.rows import Features, Numbers, RowModel, RowNetwork, run_members
from elman.models.running import runtime_for
from elman.nn.saving import trace
from elman.runtime.model_file import Bundle
from elman.tasks.regress.baselines import BASELINE_ROWS
from elman.tasks.regress.options import RegressOptions
from elman.tasks.regress.regressor import Data, Regressor, is_sequence_to_one
from elman.tasks.regress.split import RowSplit
from elman.tasks.series.job import Fold, SeriesJob, fold_in_time, fold_of_series
from elman.tasks.series.preprocessing import has_target
from elman.tasks.series.seen_rows import record_seen
from elman.training.device import time_step
from elman.training.job import Budget, TrainingPlan, seconds_left
from elman.training.measured import resuming_format_1
from elman.training.ranks import ranks

_FINAL_ROWS = 1_000_000  # that the figures at the end of a run are on, at most
_ROWS_A_SECOND = 40_000  # at the least, when they are worked out
_EPOCHS = 40
_MIN_STEPS = 600
_MAX_MEMBERS = 5  # by default
_MAX_LASSO = 0.03
_RESTART_ROWS = 2_000  # on average, so that the model learns to start from an empty state in mid-series too


class RegressJob(SeriesJob):
    kind: ClassVar[type[Regressor]] = Regressor

    def __init__(
        self, table: SeriesTable, options: RegressOptions, deadline: float, whole_series: bool | None = None
    ) -> None:
        """`whole_series` says whether to hold out whole series. By default, that depends on their number."""
        super().__init__(table, options, deadline)
        split = self.split = RowSplit(self.kind, table, options, whole_series)
        self.table_lines, self.split_lines, self.regressor = split.table_lines, split.lines, split.regressor
        # Both are made now, so that their time comes out of the budget and not after it.
        most, regressor = options.affordable(BASELINE_ROWS), self.regressor
        self.baselines = regressor.fit_baselines(split.train, split.places, split.valid, split.held_out, most)
        train = regressor.recognisable(split.train)
        valid = train if split.valid is split.train else regressor.recognisable(split.valid)
        self.seen = record_seen(train, split.stops, valid)
        self.chunks, self.scored = split.chunks()
        self.final_rows = split.held_out[-options.affordable(_FINAL_ROWS) :]
        self.deadline -= len(self.final_rows) / _ROWS_A_SECOND

        line, rows, window = split.train.line, len(split.places), options.window or 64
        longest = int(line.lengths.max())
        self.features = Features(
            regressor.covariate_mean, regressor.covariate_scale, regressor.early, longest
        )
        self.train_inputs = self._inputs(split.train)
        self.valid_inputs = self.train_inputs if split.valid is split.train else self._inputs(split.valid)
        self.opens_series = np.zeros(len(line.rows), bool)
        self.opens_series[line.starts] = True
        few_starts = longest > _RESTART_ROWS or len(line.ids) == 1
        self.restart_chance = min(0.25, window / _RESTART_ROWS) if few_starts else 0.0
        actual = split.train.actual[split.train.with_target(line.starts, split.stops)]
        self.lasso = 0.0 if resuming_format_1() else min(_MAX_LASSO, 1 / self._independent_rows(actual))

        self.window = min(window, rows)
        self.batch = options.batch or int(np.clip(rows // (4 * self.window), 4, 32))
        rows_per_step = self.batch * self.window
        epochs = options.epochs or max(_EPOCHS, _MIN_STEPS * rows_per_step / rows)
        steps = options.steps or math.ceil(epochs * rows / rows_per_step)
        self.members, sizes = options.ensemble or 1, (self.features.output_size, len(regressor.outputs))
        rate = self._build(
            *sizes, widest=0.4 * math.sqrt(rows), dropout=0.1, rate_at_64_units=0.005, steps=steps
        )
        if not (options.ensemble or options.hidden or self.deadline == math.inf or resuming_format_1()):
            # Longer training would only memorise, so time that is left over goes to more networks.
            seconds = 1.5 * steps * time_step(lambda: self.loss(0, None)[0], self.device)
            seconds *= 1 + (options.folds or 0)
            self.members = int(np.clip(seconds_left(self.deadline) / seconds, 1, _MAX_MEMBERS))
            self.network = self._network(*sizes).to(self.device)
        self.plan = TrainingPlan(
            Budget(steps, self.deadline),
            learning_rate=rate,
            weight_decay=0.1,
            checks=20,
            unit="rows",
            units_per_step=rows_per_step,
            units_per_epoch=rows,
        )

    def describe(self) -> list[str]:
        lines = super().describe()
        if self.regressor.early and not self.fold_name:
            lines.append("It reads each series' age and its drift too, so give it series from their start.")
        if self.members > 1 and not self.fold_name:
            lines.append(
                f"Those parameters are of {self.members} such networks, which are averaged. See --ensemble."
            )
        return lines

    def loss(self, step: int, state: State | None) -> tuple[Tensor, State | None]:
        train, ring = self.split.train, self.split.places
        # The batch's sequences start evenly spaced in the training rows, and wrap around at their end.
        starts = np.arange(self.batch)[:, None] * len(ring) // self.batch + step * self.window
        places = ring[(starts + np.arange(self.window)) % len(ring)]
        resets = self.opens_series[places]
        random = np.random.default_rng([self.options.seed, step])
        resets[:, 0] |= random.random(self.batch) < self.restart_chance
        if not len(own := ranks().share(self.batch)):
            return torch.zeros(()), None
        if state and any(one.shape[1] != len(own) for one in state.values()):
            state = None  # a checkpoint of format 1 may come from a fold with another number of rows
        wanted, weights = self._wanted(train, places)
        shares = self._tensor(weights[own] / max(int(np.count_nonzero(weights)), 1))
        x = self._tensor(self.train_inputs[places[own]])
        outputs, state = run_members(self.network, x, state, self._tensor(resets[own]))
        loss = mean([(self._errors([y], wanted[own]) * shares).sum() for y in outputs])
        # Few independent rows cannot tell a cause from a coincidence. A Laplace prior on each input's weights then
        # keeps the inputs that matter most. It adds to the gradient, and not to the loss that is shown.
        penalty = self.lasso * self._noise(loss.detach(), shares)
        penalty = penalty * mean([member.group_lasso() for member in members(self.network)])
        return loss + (penalty - penalty.detach()), state

    def validate(self) -> float:
        wanted, weights = self._wanted(self.split.valid, self.chunks)
        weights = weights * self.scored[..., None]
        outputs, _ = run_members(self.network, self._tensor(self.valid_inputs[self.chunks]))
        return (self._errors(outputs, wanted) * self._tensor(weights)).sum().item() / (
            float(weights.sum()) or 1
        )

    def bundle(self) -> Bundle:
        """The scaling is part of the network, so that streams and exports work in the table's own units."""
        split, regressor = self.split, self.regressor
        model = RowModel(self.features, self.network, self._answer()).to(self.device)
        network = trace(model, self._tensor(regressor.covariate_mean[None, None]))
        firsts = np.clip(self.final_rows[0], split.firsts, split.valid.line.bounds[1:])
        outputs = regressor.run(runtime_for(network), split.valid, firsts)
        record = {
            "batch": self.batch,
            "window": self.window,
            "dropout": self.shape.dropout,
            "ensemble": self.members,
            "valid_fraction": self.options.valid_fraction,
            "figures": regressor.score(outputs, self.baselines, split.valid, self.final_rows),
        }
        settings, arrays = self.seen
        own = {
            "sequence_to_one": is_sequence_to_one(split.train.line, split.train.actual),
            "training": record,
            "private": settings["private"] | {"baselines": self.baselines},
        }
        return regressor.bundle(regressor.task, network, settings | own | regressor.settings(), arrays)

    def _network(self, inputs: int, outputs: int) -> nn.Module:
        return build_ensemble(partial(RowNetwork, self.cell, inputs, outputs, self.shape), self.members)

    def _find_fold(self, number: int, folds: int) -> Fold:
        train, find = self.split.train, fold_of_series if self.split.whole_series else fold_in_time
        return find(train.line, has_target(train.actual), number, folds)

    def _fold_job(self, table: SeriesTable, options: RegressOptions, deadline: float, fold: Fold) -> Self:
        return type(self)(table, replace(options, ensemble=self.members), deadline, fold.whole_series)

    def _inputs(self, data: Data) -> np.ndarray:
        """[N, F] the features, which are worked out once since training reads a series in windows."""
        series = Ragged(data.inputs, data.line.lengths)
        inputs = np.empty((len(data.inputs), self.features.output_size), np.float32)
        for rows in series.groups(1 << 16):
            group = series.take(rows)
            inputs[series.places(rows)] = self.features(torch.from_numpy(group.padded())).numpy()[group.mask]
        return inputs

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, device=self.device)

    # What differs for labels.

    def _answer(self) -> Callable[[list[Tensor]], Tensor]:
        return Numbers(self.regressor.target_mean, self.regressor.target_scale, self.regressor.nonnegative)

    def _wanted(self, data: Data, places: Rows) -> tuple[np.ndarray, np.ndarray]:
        """[B, T, targets] what the network should give, and the weight of each: zero where none was recorded."""
        wanted = self.regressor.scaled_targets(data, places)
        return np.nan_to_num(wanted), (~np.isnan(wanted)).astype(np.float32)

    def _errors(self, outputs: list[Tensor], wanted: np.ndarray) -> Tensor:
        """[B, T, targets] the loss of these members together."""
        return (mean(outputs) - self._tensor(wanted)).square()

    def _noise(self, loss: Tensor, shares: Tensor) -> Tensor:
        """What turns a log-likelihood into this process's share of the loss: for squares, twice their mean."""
        return 2 * loss

    def _independent_rows(self, actual: np.ndarray) -> float:
        """What these targets are worth in rows that owe nothing to their neighbours, by their autocorrelation."""
        worth = 1.0
        for values in (column[~np.isnan(column)] for column in actual.T):
            if values.std() > 0:
                change = min(1.0, np.square(np.diff(values)).mean() / (2 * values.var()))
                worth = max(worth, len(values) * change / (2 - change))
        return float(worth)
