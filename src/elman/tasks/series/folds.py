"""Cross-validation in order: the second half is cut into folds, and each trains on all that comes before it.

`marked` [N] is true at the places that the task counts when it holds out a fraction of the table.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from elman.data.ragged import places_between
from elman.data.series import Rows, Timeline, order_rows
from elman.tasks.series.reading import Reading
from elman.tasks.series.recorded import after_marked, count_marked


class Fold(NamedTuple):
    rows: Rows  # the table's, up to the fold's end
    fraction: float  # of those, which is the fold itself
    whole_series: bool

    def cut_from(self, reading: Reading, name: str) -> Reading:
        """The table without what follows the fold."""
        table, columns = reading.table, reading.columns
        table = replace(
            table,
            columns={column: cells[self.rows] for column, cells in table.columns.items()},
            lines=table.lines[self.rows],
            source=f"{table.source}, up to {name}",
            decimal=columns.decimal,
        )
        line = order_rows(table, columns, None, reading.line.frequency)
        return Reading(table, columns, line, self.whole_series)


def fold_in_time(line: Timeline, marked: np.ndarray, number: int, folds: int) -> Fold:
    """A stretch of every series."""
    share = _share_before(number + 1, folds)
    stops = after_marked(line, marked, np.ceil(share * count_marked(line, marked)))
    rows = line.rows[places_between(line.starts, stops)]
    return Fold(rows[rows >= 0], 0.5 / folds / share, whole_series=False)


def fold_of_series(line: Timeline, marked: np.ndarray, number: int, folds: int) -> Fold:
    """Some of the series, whole; or a stretch of each, where there are too few to go round."""
    usable = np.flatnonzero(count_marked(line, marked))
    if len(usable) < 2 * folds:
        return fold_in_time(line, marked, number, folds)
    first, stop = (round(_share_before(fold, folds) * len(usable)) for fold in (number, number + 1))
    return Fold(line.rows[: line.bounds[usable[stop - 1] + 1]], (stop - first) / stop, whole_series=True)


def _share_before(number: int, folds: int) -> float:
    return 0.5 + 0.5 * number / folds
