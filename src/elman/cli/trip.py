"""`elman trip`."""

from dataclasses import fields
from typing import Any

import typer

from elman.analysis.report.page import reserve_page
from elman.analysis.trip import collect
from elman.analysis.trip.options import TripOptions
from elman.analysis.trip.report import subtitle, tables, verdict, write
from elman.cli.flags import Json, declared_flags, with_flags
from elman.cli.output import notice, print_json
from elman.cli.tables import Report, print_table
from elman.errors import ElmanError
from elman.training.options import Options

EXAMPLE = "--task copy --cell gru,lstm --distances 20,100"
_FLAGS = declared_flags(TripOptions, Options)


@with_flags({one.name: _FLAGS[one.name] for one in fields(TripOptions)})
def command(report: Report = None, json: Json = False, **options: Any) -> None:
    """Train small networks on a task that needs one early step, and find how far back each can reach."""
    with reserve_page(report):
        rows, stop = collect(TripOptions.from_keywords(options), progress=True)
        if report is not None and rows:
            write(report, rows)
    if json:
        print_json(rows)
    elif rows:
        print(subtitle(rows))
        for table in tables(rows):
            print_table(table)
        print("", *verdict(rows), sep="\n")
    if report is not None and rows:
        notice(f"Wrote {report}.")
    if stop is not None:
        raise typer.Exit(2 if isinstance(stop, ElmanError) else 130)
