"""`elman compare`."""

from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer

from elman.analysis.comparison import compare
from elman.analysis.comparison.report import cost_table, quality_table
from elman.cli.flags import Json
from elman.cli.output import notice, print_json, reporting_saved_work
from elman.cli.tables import Report, print_table
from elman.cli.task_options import Command as Command
from elman.cli.task_options import Data, TaskName, with_task_options

EXAMPLE = "text input.txt --report compared.html"


@with_task_options("init")
def command(
    task: TaskName,
    data: Data,
    cell: Annotated[
        list[str] | None,
        typer.Option(
            metavar="A,B",
            help="Built-in cells, yours as FILE.py:NAME, transformer or feedforward. The first sets the size. "
            "Default: the task's cell and those two.",
            show_default=False,
        ),
    ] = None,
    parameters: Annotated[
        str | None,
        typer.Option(
            metavar="N", help="Parameters in each model, such as 500k. Default: as many as the first has."
        ),
    ] = None,
    lengths: Annotated[
        list[str] | None,
        typer.Option(metavar="N,M", help="Where to measure the cost per token. Default: 64,256,1024,4096."),
    ] = None,
    keep: Annotated[Path | None, typer.Option(metavar="FOLDER", help="Save each model there.")] = None,
    report: Report = None,
    json: Json = False,
    **options: Any,
) -> None:
    """Train several backbones at equal parameters and equal time, and compare quality, speed and memory."""
    options = {name: value for name, value in options.items() if value is not None}
    result = compare(
        task,
        data,
        cell=cell or None,
        parameters=parameters,
        lengths=lengths or None,
        keep=keep,
        report=report,
        **options,
    )
    with reporting_saved_work() if keep or report else nullcontext():
        (print_json if json else _print_result)(result)
    if report:
        notice(f"Wrote {report}.")
    endings = {row["ended"] for row in result["backbones"]}
    raise typer.Exit(130 if "interrupted" in endings else 0 if "finished" in endings else 1)


def _print_result(result: dict[str, Any]) -> None:
    for table in (quality_table(result), cost_table(result)):
        print(table.caption)
        print_table(table)
        print()
    print("\n".join(result["verdict"]))
