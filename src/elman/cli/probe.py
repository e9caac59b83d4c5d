"""`elman probe`."""

import shutil
import textwrap
from pathlib import Path
from typing import Annotated, Any

import typer

from elman.cli.flags import ImageEncoder, Json, ModelFile, with_reading
from elman.cli.output import notice, print_json, spelled
from elman.cli.tables import Report
from elman.tasks import load
from elman.training.progress import stderr_console

EXAMPLE = "plays.elman held-out.txt --report memory.html"


@with_reading()
def command(
    model: ModelFile,
    data: Annotated[
        list[Path], typer.Argument(metavar="DATA", help="As for eval; for a bare layer, a table of numbers.")
    ],
    report: Report = None,
    item: Annotated[
        str | None,
        typer.Option(
            metavar="TEXT",
            help="The input to change: a piece of the text, or a column. Default: the one that matters most.",
        ),
    ] = None,
    to: Annotated[str | None, typer.Option(metavar="TEXT", help="The text that replaces the item.")] = None,
    at: Annotated[
        int | None,
        typer.Option(metavar="N", help="The step to change, from 1; or where to start looking for the text."),
    ] = None,
    window: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            help="Steps that a gradient reaches back, and that an answer sees. "
            "Default: as far as the memory reaches.",
        ),
    ] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="For the steps that are sampled.")] = 0,
    encoder: ImageEncoder = None,
    json: Json = False,
    **reading: Any,
) -> None:
    """Measure what a model remembers of its input, and what it drops."""
    chosen: dict[str, Any] = {
        "item": item,
        "to": to,
        "at": at,
        "window": window,
        "seed": seed,
        "encoder": encoder,
    }
    with stderr_console().status("Probing"):
        result = load(model).probe(data, report=report, **chosen, **reading)
    if json:
        print_json(result)
    else:
        print_verdict(result)
    notice(f"Wrote {report}." if report else "For the charts, add --report memory.html.")


def print_verdict(result: dict[str, Any]) -> None:
    from elman.analysis.probe.verdict import GUIDE

    width = min(100, shutil.get_terminal_size().columns)
    for line in (*spelled(result["verdict"]).split("\n"), GUIDE):
        print(textwrap.fill(line, width, initial_indent="- ", subsequent_indent="  "))
