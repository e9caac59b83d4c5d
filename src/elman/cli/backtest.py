"""`elman backtest`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from elman.atomic import replace_file
from elman.cli.flags import ModelFile, Series, with_reading
from elman.cli.output import notice, print_result
from elman.data.tables import frame_to_csv
from elman.errors import ElmanError
from elman.outputs import reserve
from elman.tasks import load
from elman.tasks.forecast.model import ForecastModel

EXAMPLE = "load.elman load.csv --every 24 --plot backtest.png"


@with_reading()
def command(
    model: ModelFile,
    data: Annotated[
        list[Path], typer.Argument(metavar="DATA", help="A table like the one the model was trained on.")
    ],
    every: Annotated[
        int | None, typer.Option(metavar="N", help="Rows from one cutoff to the next. Default: the horizon.")
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Write the rows there, and do not print them."),
    ] = None,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw the last forecasts, in FILE.png, .svg or .pdf.")
    ] = None,
    series: Series = None,
    **reading: Any,
) -> None:
    """Print what a forecaster would have said at past cutoffs, beside what happened."""
    loaded = load(model)
    if not isinstance(loaded, ForecastModel):
        raise ElmanError(
            f"Only a forecaster has a backtest, and this model's task is {loaded.task}. Use elman eval."
        )
    with reserve(output, model, data, flag="-o", kind="text"), reserve(plot, model, data, flag="--plot"):
        text = frame_to_csv(loaded.backtest(data, every, plot=plot, series=series, **reading))
        if output:
            replace_file(output, text.encode(errors="backslashreplace"))
        else:
            print_result(text)
    for path in filter(None, [output, plot]):
        notice(f"Wrote {path}.")
