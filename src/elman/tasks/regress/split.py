"""A table made ready to train a regression model: its scales, and the rows on each side of the split."""

from __future__ import annotations

import logging

import numpy as np

from elman.encoding.ragged import places_between
from elman.encoding.series import Rows, Timeline, steps_between, thinned
from elman.errors import ElmanError
from elman.formats.table import Table
from elman.tasks.regress.regressor import Data, Regressor
from elman.tasks.series.options import SeriesOptions
from elman.tasks.series.reading import Reading, describe_table, held_out_from
from elman.tasks.series.recorded import after_marked, count_marked, has_target
from elman.tasks.series.schema import fit_schema
from elman.tasks.series.seen_rows import Marks, first_to_validate, mark
from elman.wording import counted

log = logging.getLogger("elman")
_MANY_SERIES = 10  # with so many, whole series are held out: a run to failure has its answers at its end
_MIN_ROWS = 10
_PIECE = 1_024  # rows that a check scores in one stretch,
_WARM_UP = 256  # after it has read these
_MOST_CHECKED = 48 * _PIECE


class Split:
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
