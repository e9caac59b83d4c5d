"""`elman trip`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from elman.analysis.report.page import check_page
from elman.analysis.report.trip import subtitle, tables, write
from elman.analysis.trip import collect
from elman.analysis.trip.generators import BUILT_IN
from elman.analysis.trip.options import LADDER, SCHEMES, USUAL_BATCH, USUAL_STEPS, TripOptions
from elman.analysis.trip.summary import verdict
from elman.cli.flags import Json
from elman.cli.output import notice, print_json
from elman.cli.tables import print_table
from elman.cli.task_options import with_task_options
from elman.errors import ElmanError

EXAMPLE = "--task copy --cell gru,lstm --distances 20,100"
_LISTS = "Lists: a run for each combination"
_CLIMB = f"{LADDER[0]}, {LADDER[1]}, {LADDER[2]} ... {LADDER[-1]}"


def _option(panel: str | None, metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help, rich_help_panel=panel, show_default=False)


@with_task_options(only=("positions", "learning_rate", "threads", "device"))
def command(
    task: Annotated[
        list[str] | None,
        _option(_LISTS, "A,B", f"{', '.join(BUILT_IN)}, or yours as FILE.py:NAME. Default: recall."),
    ] = None,
    cell: Annotated[
        list[str] | None,
        _option(
            _LISTS,
            "A,B",
            "Built-in cells, yours as FILE.py:NAME, transformer or feedforward. Default: rnn,gru,lstm.",
        ),
    ] = None,
    distances: Annotated[
        list[str] | None, _option(_LISTS, "N,M", f"Steps to the answer. Default: {_CLIMB}, until one fails.")
    ] = None,
    hidden: Annotated[list[str] | None, _option(_LISTS, "N,M", "Units a layer. Default: 32.")] = None,
    items: Annotated[
        list[str] | None, _option(_LISTS, "N,M", "Things to remember at once. Default: by task.")
    ] = None,
    initialize: Annotated[
        list[str] | None,
        _option(
            _LISTS,
            "A,B",
            f"The first weights: {', '.join(SCHEMES)}. Default: chrono, if the cell has a forget gate.",
        ),
    ] = None,
    seed: Annotated[
        list[str] | None, _option(_LISTS, "N,M", "For the weights and the samples. Default: 0.")
    ] = None,
    steps: Annotated[
        int | None, _option("Budget", "N", f"Updates before a run has failed. Default: {USUAL_STEPS}.")
    ] = None,
    test_distances: Annotated[
        list[str] | None,
        _option(None, "N,M", "Also test a solved run here. Default: half and twice its distance."),
    ] = None,
    layers: Annotated[
        int | None, _option("Model", "N", "Layers. Default: 1, and 2 for transformer and feedforward.")
    ] = None,
    window: Annotated[
        int | None,
        _option("Tuning", "N", "Steps that a transformer or feedforward sees. Default: a whole sample."),
    ] = None,
    batch: Annotated[
        int | None, _option("Tuning", "N", f"Samples in a batch. Default: {USUAL_BATCH}.")
    ] = None,
    minutes: Annotated[
        float | None,
        _option("Budget", "M", "Time for all the runs. Default: 3, or no limit with --steps."),
    ] = None,
    report: Annotated[Path | None, typer.Option(metavar="FILE.html", help="Write a page of charts.")] = None,
    json: Json = False,
    **shared: Any,
) -> None:
    """Train small networks on a task that needs one early step, and find how far back each can reach."""
    given = {name: value for name, value in locals().items() if name not in ("report", "json", "shared")}
    if report is not None:
        check_page(report)
    rows, stop = collect(TripOptions.from_keywords(given | shared), progress=True)
    if json:
        print_json(rows)
    elif rows:
        print(subtitle(rows))
        for table in tables(rows):
            print_table(table)
        print("", *verdict(rows), sep="\n")
    if report is not None and rows:
        write(report, rows)
        notice(f"Wrote {report}.")
    if stop is not None:
        raise typer.Exit(2 if isinstance(stop, ElmanError) else 130)
