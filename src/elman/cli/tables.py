"""A page's table, in the terminal."""

from elman.analysis.report.page import Table, shown
from elman.cli.output import print_rows


def print_table(table: Table) -> None:
    """After an empty line, with the numbers set to the right."""
    columns = [[shown(value) for value in column] for column in zip(table.header, *table.rows, strict=True)]
    for column, numeric in zip(columns, table.numeric, strict=True):
        column[:] = [text.rjust(max(map(len, column)) if numeric else 0) for text in column]
    print()
    print_rows(zip(*columns, strict=True))
