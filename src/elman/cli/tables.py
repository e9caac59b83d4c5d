"""What the analysis commands share: the --report flag, and a page's table in the terminal."""

from pathlib import Path
from typing import Annotated

import typer

from elman.analysis.report.page import Table, shown
from elman.cli.output import print_rows

Report = Annotated[Path | None, typer.Option(metavar="FILE.html", help="Write a page of charts.")]


def print_table(table: Table) -> None:
    """Prints an empty line, and then the table with its numbers right-aligned."""
    columns = [[shown(value) for value in column] for column in zip(table.header, *table.rows, strict=True)]
    for column, numeric in zip(columns, table.numeric, strict=True):
        column[:] = [text.rjust(max(map(len, column)) if numeric else 0) for text in column]
    print()
    print_rows(zip(*columns, strict=True))
