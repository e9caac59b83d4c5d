"""Trains on the series end to end, with the state carried from each window into the next, as a stream will."""

from __future__ import annotations

import logging
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from elman.data.ragged import places_between
from elman.data.series import Rows, Timeline, steps_between, thinned
from elman.data.table import Table
from elman.errors import ElmanError
from elman.models.backbone import State
from elman.models.running import runtime_for
from elman.runtime.model_file import Bundle
from elman.runtime.stack import Array, LinearLayer, Scaler, Stack
from elman.tasks.regress.regressor import Data, Regressor
from elman.tasks.series.folds import Fold, fold_in_time, fold_of_series
from elman.tasks.series.job import SeriesJob
from elman.tasks.series.options import SeriesOptions
from elman.tasks.series.reading import Reading, describe_table, held_out_from
from elman.tasks.series.recorded import after_marked, count_marked, has_target
from elman.tasks.series.ridge import fit_ridge
from elman.tasks.series.schema import fit_schema
from elman.tasks.series.seen_rows import Marks, first_to_validate, mark
from elman.training.budget import Budget
from elman.training.job import TrainingPlan
from elman.training.ranks import ranks
from elman.wording import counted

if TYPE_CHECKING:
    from elman.tasks.regress.options import RegressOptions


# Fits the baseline: ridge regression on the inputs of the last few rows.

_WINDOWS = (1, 6, 24, 72)
_MOST_ROWS = 50_000
_MOST_NUMBERS = 1_000  # in a window of several rows


def fit_baseline(split: RegressSplit) -> Array:
    """The weights [window * D + 1, targets], for the window that validates best."""
    D = split.train.inputs.shape[1]
    windows = [rows for rows in _WINDOWS if rows == 1 or rows * D <= _MOST_NUMBERS]
    # Targets that are recorded in different rows are fitted apart, so that none learns from its gaps.
    missing = np.concatenate([np.isnan(data.actual) for data in (split.train, split.valid)])
    targets = list(range(missing.shape[1]))
    groups = [targets] if (missing == missing[:, :1]).all() else [[target] for target in targets]
    tried = [[_fit(split, window, group) for group in groups] for window in windows]
    best = min(tried, key=lambda fits: sum(error for _, error in fits))
    return np.hstack([weights for weights, _ in best])


def _fit(split: RegressSplit, window: int, targets: list[int]) -> tuple[Array, float]:
    def recorded(data: Data, places: Rows) -> Rows:
        return thinned(places[has_target(data.actual[places][:, targets])], _MOST_ROWS)

    def examples(data: Data, places: Rows) -> Iterator[tuple[Array, Array]]:
        for some, inputs in split.regressor.windows(data, places, window):
            yield inputs, split.regressor.scaled_targets(data, some)[:, targets]

    train, valid = recorded(split.train, split.places), recorded(split.valid, split.held_out)
    to_choose_by = examples(split.valid, valid) if len(valid) else examples(split.train, train)
    return fit_ridge(examples(split.train, train), to_choose_by)


# A table made ready to train a regression model: its scales, and the rows on each side of the split.

log = logging.getLogger("elman")
_MANY_SERIES = 10  # with so many, whole series are held out: a run to failure has its answers at its end
_MIN_ROWS = 10
_PIECE = 1_024  # rows that a check scores in one stretch,
_WARM_UP = 256  # after it has read these
_MOST_CHECKED = 48 * _PIECE


class RegressSplit:
    regressor: Regressor
    whole_series: bool  # whether whole series are held out, or else the end of each
    train: Data  # the whole table,
    stops: Rows  # [S] of which each series trains up to here,
    places: Rows  # and so on these places
    valid: Data  # the same table, or that of --valid,
    firsts: Rows  # [S] of which each series validates from here on,
    held_out: Rows  # and so on these places, which have a target
    seen: dict[str, Marks]
    table_lines: list[str]
    lines: list[str]

    def __init__(self, reading: Reading, options: SeriesOptions) -> None:
        self.options = options
        self._fit(reading)
        self._hold_out()

    def pieces(self) -> tuple[Rows, np.ndarray]:
        """[B, T] stretches of the held-out places, to run side by side; and which are past their warm-up."""
        line = self.valid.line
        into_series = self.held_out - self.firsts[line.series_of(self.held_out)]
        size = int(min(_PIECE, (line.bounds[1:] - self.firsts).max()))
        begins = thinned(np.unique(self.held_out - into_series % _PIECE), _MOST_CHECKED // size)
        series = line.series_of(begins)
        starts = np.maximum(line.starts[series], begins - _WARM_UP)
        ends = np.minimum(line.bounds[series + 1], begins + size)
        places = starts[:, None] + np.arange((ends - starts).max())
        return np.minimum(places, ends[:, None] - 1), (places >= begins[:, None]) & (places < ends[:, None])

    def _fit(self, reading: Reading) -> None:
        table, columns, line, whole_series = reading
        if not columns.inputs:
            raise ElmanError(
                f"{table.source} has no column to predict {columns.targets[0]!r:.80} from. Name some with "
                "--inputs or, to predict it from its own past, use `elman train forecast`."
            )
        actual = line.arrange(columns.encode(table, columns.targets, np.float64))
        recorded = has_target(actual)
        if recorded.sum() < _MIN_ROWS:
            raise ElmanError(
                f"Training needs at least {_MIN_ROWS} rows with a target, but {table.source} has {recorded.sum()}."
            )
        if whole_series is None:
            whole_series = bool(np.count_nonzero(count_marked(line, recorded)) >= _MANY_SERIES)
        self.whole_series = whole_series and self.options.valid is None
        self.stops = self._find_stops(line, recorded)
        self.places = places_between(line.starts, self.stops)
        schema = fit_schema(table, columns, line.frequency, line.rows[self.places], actual[self.places])
        if not schema.columns.features(columns.inputs):
            raise ElmanError("The inputs are empty in every training row. Name others with --inputs.")
        self.regressor = Regressor(**vars(schema))
        self.train = self.regressor.lay_out(table, line)
        self.table_lines = describe_table(table, schema.columns, line)
        _note_repeats(table, line)

    def _find_stops(self, line: Timeline, recorded: np.ndarray) -> Rows:
        """Shares are of the rows with a target, which may be few or stop early."""
        stops, fraction = line.bounds[1:].copy(), self.options.valid_fraction or 0.1
        if self.options.valid is not None:
            return stops
        counts = count_marked(line, recorded)
        if self.whole_series:
            usable = np.flatnonzero(counts)
            held_out = usable[-int(np.clip(round(fraction * len(usable)), 1, len(usable) - 1)) :]
            stops[held_out] = line.starts[held_out]
            return stops
        kept = np.maximum(1, counts - np.maximum(1, np.round(fraction * counts)))
        return np.where(counts > 1, after_marked(line, recorded, kept), stops)

    def _hold_out(self) -> None:
        options, train = self.options, self.train
        if options.valid is None:
            self.valid, self.firsts = train, self.stops
        else:
            _, self.valid = self.regressor.read(
                options.valid, options.encoding, options.decimal, options.date_format
            )
            self.firsts = first_to_validate(self.valid, train)
        self.seen = {"train": mark(train, self.stops), "valid": mark(self.valid)}
        places = places_between(self.firsts, self.valid.line.bounds[1:])
        self.held_out = places[has_target(self.valid.actual[places])]
        if not len(self.held_out):
            raise ElmanError(
                "The validation data has no row with a target, other than those of training. "
                "Give other rows with --valid."
            )
        which = held_out_from(options, train.line)
        if self.whole_series:
            which = f"of the last {np.count_nonzero(self.stops == train.line.starts):,} series"
        self.lines = [
            f"{counted(len(self.places), 'row')} to train on, and {len(places):,} {which} to validate on."
        ]


def _note_repeats(table: Table, line: Timeline) -> None:
    if len(repeats := np.flatnonzero(steps_between(line) == 0)):
        log.warning(
            f"Kept {counted(len(repeats), 'row')} with a duplicate time, as at "
            f"{table.place(line.rows[repeats[0]])}. If these are several series, see --id."
        )


_EPOCHS = 40
_MIN_STEPS = 600
_RESTART_ROWS = 2_000  # on average, so that the model learns to start from nothing in mid-series too


class RegressJob(SeriesJob):
    def __init__(self, reading: Reading, options: RegressOptions, deadline: float) -> None:
        super().__init__(reading, options, deadline)
        split = self.split = RegressSplit(reading, options)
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
        rate = self._build(
            inputs, outputs, widest=0.4 * math.sqrt(rows), dropout=0.1, rate_at_64_units=0.005, steps=steps
        )
        self.plan = TrainingPlan(
            Budget(steps, deadline),
            learning_rate=rate,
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
