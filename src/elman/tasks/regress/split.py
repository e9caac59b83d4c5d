"""A table's training rows and validation rows, for a model of every row."""

from __future__ import annotations

import logging

import numpy as np

from elman.data.ragged import places_between
from elman.data.tables import Rows, SeriesTable, Table, Timeline, steps_between, thinned
from elman.errors import ElmanError
from elman.tasks.regress.options import RegressOptions
from elman.tasks.regress.regressor import Data, Regressor, has_many_series
from elman.tasks.series.options import DEFAULT_VALID_FRACTION
from elman.tasks.series.preprocessing import has_target
from elman.tasks.series.seen_rows import first_to_validate
from elman.wording import counted

log = logging.getLogger("elman")
_MIN_ROWS = 10
_CHUNK = 1_024  # rows that a validation scores in one stretch,
_WARM_UP = 256  # after it has read these
_VALID_ROWS = 48 * _CHUNK  # that each validation scores, at most


class RowSplit:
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

    def __init__(
        self, kind: type[Regressor], table: SeriesTable, options: RegressOptions, whole_series: bool | None
    ) -> None:
        """Only a fold says whether to hold out `whole_series`. It is then the last of them, or the end of each."""
        self.options = options
        self._fit(kind, table, whole_series)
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

    def _fit(self, kind: type[Regressor], series: SeriesTable, whole_series: bool | None) -> None:
        table, schema, line = series
        if not schema.inputs:
            raise ElmanError(
                f"{table.source} has no column to predict {schema.targets[0]!r:.80} from. Name some with "
                "--inputs or, to predict it from its own past, use `elman train forecast`."
            )
        actual = kind.targets_of(series)
        recorded = has_target(actual)
        if recorded.sum() < _MIN_ROWS:
            raise ElmanError(
                f"Training needs at least {_MIN_ROWS} rows with a target, but {table.source} has {recorded.sum()}."
            )
        find_stops = kind.training_stops if whole_series is None else Regressor.training_stops
        if whole_series is None:
            whole_series = has_many_series(line, actual)
        self.whole_series = whole_series and self.options.valid is None
        self.stops = line.bounds[1:]
        if self.options.valid is None:
            fraction = self.options.valid_fraction or DEFAULT_VALID_FRACTION
            self.stops = find_stops(line, actual, fraction, self.whole_series)
        self.places = places_between(line.starts, self.stops)
        self.regressor = kind.learn(series, actual, self.places)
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
            self.firsts = first_to_validate(*map(self.regressor.recognisable, (self.valid, train)))
        self.held_out = self.valid.with_target(self.firsts, self.valid.line.bounds[1:])
        if not len(self.held_out):
            raise ElmanError(
                "The validation data has no row with a target, other than those of training. "
                "Give other rows with --valid."
            )
        rows = (self.valid.line.bounds[1:] - self.firsts).sum()
        which = options.validation_source(len(self.stops))
        if self.whole_series:
            held = self.stops == train.line.starts
            which = f"of {'the last ' * bool(held[held.argmax() :].all())}{held.sum():,} series"
        self.lines = [f"{counted(len(self.places), 'row')} to train on, and {rows:,} {which} to validate on."]


def _note_repeats(table: Table, line: Timeline) -> None:
    if len(repeats := np.flatnonzero(steps_between(line) == 0)):
        log.warning(
            f"Kept {counted(len(repeats), 'row')} with a duplicate time, as at "
            f"{table.place(line.rows[repeats[0]])}. If these are several series, see --id."
        )
