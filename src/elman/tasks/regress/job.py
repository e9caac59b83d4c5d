"""Trains a regression model by truncated backpropagation through time, with the state carried between windows."""

from __future__ import annotations

import logging
import math
from typing import Self

import numpy as np
import torch
from torch import Tensor

from elman.data.ragged import places_between
from elman.data.tables import Rows, SeriesTable, Table, Timeline, steps_between, thinned
from elman.errors import ElmanError
from elman.models.backbone import State
from elman.models.running import runtime_for
from elman.nn.saving import trace
from elman.runtime.model_file import Bundle
from elman.tasks.regress.options import RegressOptions
from elman.tasks.regress.regressor import (
    RIDGE_ROWS,
    Data,
    Regressor,
    has_many_series,
    is_sequence_to_one,
    training_stops,
)
from elman.tasks.series.job import Fold, SeriesJob, fold_in_time, fold_of_series
from elman.tasks.series.options import DEFAULT_VALID_FRACTION
from elman.tasks.series.preprocessing import Preprocessor, has_target
from elman.tasks.series.seen_rows import first_to_validate, record_seen
from elman.training.job import Budget, TrainingPlan
from elman.training.ranks import ranks
from elman.wording import counted

log = logging.getLogger("elman")
_MIN_ROWS = 10
_CHUNK = 1_024  # rows that a validation scores in one stretch,
_WARM_UP = 256  # after it has read these
_VALID_ROWS = 48 * _CHUNK  # that each validation scores, at most
_FINAL_ROWS = 1_000_000  # that the figures at the end of a run are on, at most
_EPOCHS = 40
_MIN_STEPS = 600
_RESTART_ROWS = 2_000  # on average, so that the model learns to start from an empty state in mid-series too


class RegressSplit:
    """A table's training rows and validation rows."""

    regressor: Regressor
    whole_series: bool  # whether whole series are held out, or else the end of each
    train: Data  # the whole table,
    stops: Rows  # [S] of which each series trains up to here,
    places: Rows  # and so on these places
    valid: Data  # the same table, or that of --valid,
    firsts: Rows  # [S] of which each series validates from here on,
    held_out: Rows  # and so on these places, which have a target
    table_lines: list[str]
    lines: list[str]

    def __init__(self, table: SeriesTable, options: RegressOptions, whole_series: bool | None) -> None:
        self.options = options
        self._fit(table, whole_series)
        self._hold_out()

    def chunks(self) -> tuple[Rows, np.ndarray]:
        """[B, T] stretches of the held-out places, to run as a batch; and which are past their warm-up."""
        line = self.valid.line
        into_series = self.held_out - self.firsts[line.series_of(self.held_out)]
        size = int(min(_CHUNK, (line.bounds[1:] - self.firsts).max()))
        begins = thinned(
            np.unique(self.held_out - into_series % _CHUNK), self.options.affordable(_VALID_ROWS) // size
        )
        series = line.series_of(begins)
        starts = np.maximum(line.starts[series], begins - _WARM_UP)
        ends = np.minimum(line.bounds[series + 1], begins + size)
        places = starts[:, None] + np.arange((ends - starts).max())
        return np.minimum(places, ends[:, None] - 1), (places >= begins[:, None]) & (places < ends[:, None])

    def _fit(self, series: SeriesTable, whole_series: bool | None) -> None:
        table, schema, line = series
        if not schema.inputs:
            raise ElmanError(
                f"{table.source} has no column to predict {schema.targets[0]!r:.80} from. Name some with "
                "--inputs or, to predict it from its own past, use `elman train forecast`."
            )
        actual = line.arrange(schema.encode(table, schema.targets, np.float64))
        recorded = has_target(actual)
        if recorded.sum() < _MIN_ROWS:
            raise ElmanError(
                f"Training needs at least {_MIN_ROWS} rows with a target, but {table.source} has {recorded.sum()}."
            )
        if whole_series is None:
            whole_series = has_many_series(line, actual)
        self.whole_series = whole_series and self.options.valid is None
        self.stops = line.bounds[1:]
        if self.options.valid is None:
            fraction = self.options.valid_fraction or DEFAULT_VALID_FRACTION
            self.stops = training_stops(line, actual, fraction, self.whole_series)
        self.places = places_between(line.starts, self.stops)
        self.regressor = Regressor(**vars(Preprocessor.fit(table, schema, line, actual, self.places)))
        if not self.regressor.schema.features(schema.inputs):
            raise ElmanError("The inputs are empty in every training row. Name others with --inputs.")
        self.train = self.regressor.lay_out(table, line)
        self.table_lines = series._replace(schema=self.regressor.schema).describe()
        _note_repeats(table, line)

    def _hold_out(self) -> None:
        options, train = self.options, self.train
        if options.valid is None:
            self.valid, self.firsts = train, self.stops
        else:
            _, self.valid = self.regressor.read(options.valid, options.reading)
            self.firsts = first_to_validate(self.valid, train)
        self.held_out = self.valid.with_target(self.firsts, self.valid.line.bounds[1:])
        if not len(self.held_out):
            raise ElmanError(
                "The validation data has no row with a target, other than those of training. "
                "Give other rows with --valid."
            )
        rows = (self.valid.line.bounds[1:] - self.firsts).sum()
        which = options.validation_source(len(self.stops))
        if self.whole_series:
            which = f"of the last {np.count_nonzero(self.stops == train.line.starts):,} series"
        self.lines = [f"{counted(len(self.places), 'row')} to train on, and {rows:,} {which} to validate on."]


def _note_repeats(table: Table, line: Timeline) -> None:
    if len(repeats := np.flatnonzero(steps_between(line) == 0)):
        log.warning(
            f"Kept {counted(len(repeats), 'row')} with a duplicate time, as at "
            f"{table.place(line.rows[repeats[0]])}. If these are several series, see --id."
        )


class RegressJob(SeriesJob):
    def __init__(
        self, table: SeriesTable, options: RegressOptions, deadline: float, whole_series: bool | None = None
    ) -> None:
        """`whole_series` says whether to hold out whole series. By default, that depends on their number."""
        super().__init__(table, options, deadline)
        split = self.split = RegressSplit(table, options, whole_series)
        self.table_lines, self.split_lines, self.regressor = split.table_lines, split.lines, split.regressor
        # Both are made now, so that their time comes out of the budget and not after it.
        most = options.affordable(RIDGE_ROWS)
        self.ridge = self.regressor.fit_baseline(split.train, split.places, split.valid, split.held_out, most)
        self.seen = record_seen(split.train, split.stops, split.valid)
        self.chunks, self.scored = split.chunks()

        line, rows, window = split.train.line, len(split.places), options.window or 64
        self.opens_series = np.zeros(len(line.rows), bool)
        self.opens_series[line.starts] = True
        few_starts = line.lengths.max() > _RESTART_ROWS or len(line.ids) == 1
        self.restart_chance = min(0.25, window / _RESTART_ROWS) if few_starts else 0.0

        self.window = min(window, rows)
        self.batch = options.batch or int(np.clip(rows // (4 * self.window), 4, 32))
        rows_per_step = self.batch * self.window
        epochs = options.epochs or max(_EPOCHS, _MIN_STEPS * rows_per_step / rows)
        steps = options.steps or math.ceil(epochs * rows / rows_per_step)
        inputs, outputs = split.train.inputs.shape[1], split.train.actual.shape[1]
        rate = self._build(
            inputs, outputs, widest=0.4 * math.sqrt(rows), dropout=0.1, rate_at_64_units=0.005, steps=steps
        )
        self.plan = TrainingPlan(
            Budget(steps, deadline),
            learning_rate=rate,
            weight_decay=0.1,
            checks=20,
            unit="rows",
            units_per_step=rows_per_step,
            units_per_epoch=rows,
        )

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
        total, _, state = self._total_loss(train, places[own], state=state, resets=resets[own])
        return total / max(int((~np.isnan(train.actual[places])).sum()), 1), state

    def validate(self) -> float:
        total, count, _ = self._total_loss(self.split.valid, self.chunks, scored=self.scored)
        return total.item() / count

    def bundle(self) -> Bundle:
        """The scaling goes into the network, so that streams and exports work in the table's own units."""
        split, regressor = self.split, self.regressor
        tensor = self.network.tensor
        scaling = (
            regressor.covariate_mean,
            regressor.covariate_scale,
            regressor.target_mean,
            regressor.target_scale,
        )
        shift, unit, mean, scale = (tensor(one).float() for one in scaling)
        lowest = tensor(np.where(regressor.nonnegative, 0, -np.inf)).float()

        def predict(x: Tensor) -> Tensor:
            return (self.network((x - shift) / unit)[0] * scale + mean).maximum(lowest)

        network = trace(self.network, shift[None, None], predict)
        earliest = split.held_out[-self.options.affordable(_FINAL_ROWS) :][0]
        firsts = np.clip(earliest, split.firsts, split.valid.line.bounds[1:])
        record = {
            "batch": self.batch,
            "window": self.window,
            "dropout": self.shape.dropout,
            "valid_fraction": self.options.valid_fraction,
            "figures": regressor.score(runtime_for(network), self.ridge, split.valid, firsts),
        }
        settings, arrays = self.seen
        own = {
            "sequence_to_one": is_sequence_to_one(split.train.line, split.train.actual),
            "training": record,
        }
        return regressor.bundle("regress", network, settings | own, arrays | {"private.ridge": self.ridge})

    def _find_fold(self, number: int, folds: int) -> Fold:
        train, find = self.split.train, fold_of_series if self.split.whole_series else fold_in_time
        return find(train.line, has_target(train.actual), number, folds)

    def _fold_job(self, table: SeriesTable, options: RegressOptions, deadline: float, fold: Fold) -> Self:
        return type(self)(table, options, deadline, fold.whole_series)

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
