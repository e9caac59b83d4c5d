"""Cross-validation in time order: the second half is cut into folds, and each trains on all before it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from elman.encoding.series import order_rows, places_between
from elman.tasks.series.reading import Reading
from elman.training.folds import FoldOptions
from elman.training.table_options import TableOptions


@dataclass(frozen=True, kw_only=True)
class SeriesOptions(TableOptions, FoldOptions):
    pass


Chosen = TypeVar("Chosen", bound=SeriesOptions)


def up_to_fold(
    reading: Reading, options: Chosen, number: int, whole_series: bool = False
) -> tuple[Reading, Chosen]:
    """The table without what follows the fold, and options that hold the fold out."""
    assert options.folds
    table, columns, line = reading
    share = 0.5 + 0.5 * (number + 1) / options.folds
    if whole_series:
        places = np.arange(line.bounds[round(share * len(line.ids))])
    else:
        places = places_between(line.starts, line.starts + np.ceil(share * line.lengths).astype(np.int64))
    rows = line.rows[places]
    cells = {name: column[rows] for name, column in table.columns.items()}
    source = f"{table.source}, up to fold {number + 1}"
    table = replace(table, columns=cells, lines=table.lines[rows], source=source, decimal=columns.decimal)
    held_out = replace(options, folds=None, valid_fraction=0.5 / options.folds / share)
    return (table, columns, order_rows(table, columns, None, line.frequency)), held_out
