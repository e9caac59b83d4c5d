"""Every table, for every task and stream, is read here.

    table = read_table("load.csv", ReadOptions(decimal=","))
    table, schema, line = read_series("load.csv", ReadOptions(), Roles(target=["kw"]), one_target=False)

One rule decides each doubt: list the readings that fit the whole column or file. If one is left, take it. If several
are left and they differ, refuse, and name the place and the option that decides.

`reader` finds the cells, with `layout` and `workbook`. A `Table` holds them as written, and `numbers` and `times` say
what they mean. `roles` finds what each column is for, which a `Schema` keeps for the model. `series` puts the rows in
order, with `frequency` and `reshape`. `lines` reads a table that is still arriving, and `writer` writes one.
"""

from elman.data.tables.frequency import Frequency
from elman.data.tables.lines import BadRow, Cells, LineReader, RowReader, read_rows
from elman.data.tables.numbers import LARGEST, MISSING
from elman.data.tables.reader import read_table, to_pandas
from elman.data.tables.schema import Roles, Schema, unseen_notice, upgrade_schema
from elman.data.tables.series import (
    SeriesTable,
    Timeline,
    evenly_spaced,
    filled,
    mean_and_scale,
    note_gaps,
    order_rows,
    read_series,
    read_series_for,
    steps_between,
    thinned,
    with_finest_step,
)
from elman.data.tables.table import MAX_CATEGORIES, Rows, Table, list_columns
from elman.data.tables.times import Times
from elman.data.tables.writer import frame_to_csv, to_csv

__all__ = [
    "LARGEST",
    "MAX_CATEGORIES",
    "MISSING",
    "BadRow",
    "Cells",
    "Frequency",
    "LineReader",
    "Roles",
    "RowReader",
    "Rows",
    "Schema",
    "SeriesTable",
    "Table",
    "Timeline",
    "Times",
    "evenly_spaced",
    "filled",
    "frame_to_csv",
    "list_columns",
    "mean_and_scale",
    "note_gaps",
    "order_rows",
    "read_rows",
    "read_series",
    "read_series_for",
    "read_table",
    "steps_between",
    "thinned",
    "to_csv",
    "to_pandas",
    "unseen_notice",
    "upgrade_schema",
    "with_finest_step",
]
