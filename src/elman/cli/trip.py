"""`elman trip`."""

from typing import Annotated, Any

import typer

from elman.cli.flags import Json
from elman.cli.output import print_json
from elman.cli.tables import print_table
from elman.errors import ElmanError
from elman.memory.trip import collect
from elman.memory.trip.generators import BUILT_IN
from elman.memory.trip.options import LADDER, SCHEMES, USUAL_STEPS, TripOptions
from elman.memory.trip.summary import verdict
from elman.report.page import check_page
from elman.report.trip import subtitle, tables, write

EXAMPLE = "--task copy --cell gru,lstm --distances 20,100"
_LISTS, _RUN = "Lists: a run for each combination", "Each run"


def _option(panel: str, metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help, rich_help_panel=panel, show_default=False)


def command(
    task: Annotated[
        list[str] | None,
        _option(_LISTS, "A,B", f"{', '.join(BUILT_IN)}, or yours as FILE.py:NAME. Default: recall."),
    ] = None,
    cell: Annotated[
        list[str] | None,
        _option(
            _LISTS, "A,B", "Built-in cells, FILE.py:NAME, transformer, feedforward. Default: rnn,gru,lstm."
        ),
    ] = None,
    distances: Annotated[
        list[str] | None,
        _option(
            _LISTS,
            "N,M",
            f"Default: {LADDER[0]}, {LADDER[1]}, {LADDER[2]} ... {LADDER[-1]}, until one fails.",
        ),
    ] = None,
    hidden: Annotated[list[str] | None, _option(_LISTS, "N,M", "Units a layer. Default: 32.")] = None,
    items: Annotated[
        list[str] | None, _option(_LISTS, "N,M", "Things to remember at once. Default: by task.")
    ] = None,
    initialize: Annotated[
        list[str] | None,
        _option(_LISTS, "A,B", f"{', '.join(SCHEMES)}. Default: chrono, if the cell has a forget gate."),
    ] = None,
    seed: Annotated[
        list[str] | None, _option(_LISTS, "N,M", "For the weights and the samples. Default: 0.")
    ] = None,
    steps: Annotated[
        int | None, _option(_RUN, "N", f"Updates before a run has failed. Default: {USUAL_STEPS}.")
    ] = None,
    test_distances: Annotated[
        list[str] | None,
        _option(_RUN, "N,M", "Also test a solved run here. Default: half and twice its distance."),
    ] = None,
    layers: Annotated[int | None, _option(_RUN, "N", "Layers. Default: 1, and 2 for a rival.")] = None,
    positions: Annotated[
        str | None, _option(_RUN, "KIND", "A transformer's: rotary, sinusoidal or learned.")
    ] = None,
    window: Annotated[
        int | None, _option(_RUN, "N", "Steps that a rival sees. Default: a whole sample.")
    ] = None,
    batch: Annotated[int | None, _option(_RUN, "N", "Samples in a batch. Default: 32.")] = None,
    learning_rate: Annotated[float | None, _option(_RUN, "R", "AdamW's rate at its peak.")] = None,
    threads: Annotated[int | None, _option(_RUN, "N", "CPU threads. Default: torch's choice.")] = None,
    device: Annotated[str | None, _option(_RUN, "NAME", "auto (default), cpu, cuda or mps.")] = None,
    minutes: Annotated[
        float | None,
        typer.Option(metavar="M", help="Time for all the runs. Default: 3, or no limit with --steps."),
    ] = None,
    report: Annotated[str | None, typer.Option(metavar="FILE.html", help="Write a page of charts.")] = None,
    json: Json = False,
) -> None:
    """Train small networks on a task that needs one early step, and find how far back each can reach."""
    given = {name: value for name, value in locals().items() if name not in ("report", "json")}
    if report is not None:
        check_page(report)
    rows, stop = collect(TripOptions.from_keywords(given), progress=True)
    if json:
        print_json(rows)
    elif rows:
        print(subtitle(rows))
        for table in tables(rows):
            print_table(table)
        print("", *verdict(rows), sep="\n")
    if report is not None and rows:
        write(report, rows)
    raise typer.Exit(0 if stop is None else 2 if isinstance(stop, ElmanError) else 130)
