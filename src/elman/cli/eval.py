"""`elman eval`."""

from pathlib import Path
from typing import Annotated

import typer

from elman.cli.figures import print_figures
from elman.cli.flags import (
    BeamWidth,
    DateFormat,
    Decimal,
    Encoding,
    Json,
    LengthPenalty,
    ModelFile,
    PictureEncoder,
)
from elman.cli.output import notice, print_json
from elman.tasks import baseline_wins
from elman.tasks.model import load

EXAMPLE = "plays.elman held-out.txt"


def command(
    model: ModelFile,
    data: Annotated[
        list[Path],
        typer.Argument(metavar="DATA", help="Files or folders; for translate, source then target."),
    ],
    beam: BeamWidth = None,
    length_penalty: LengthPenalty = None,
    encoder: PictureEncoder = None,
    decimal: Decimal = None,
    date_format: DateFormat = None,
    encoding: Encoding = "utf-8",
    json: Json = False,
) -> None:
    """Score a model on data, beside a baseline. For text, the loss is in nats a token."""
    loaded = load(model)
    options = {"beam": beam, "length_penalty": length_penalty, "encoder": encoder}
    figures = loaded.evaluate(data, encoding=encoding, decimal=decimal, date_format=date_format, **options)
    if json:
        print_json(figures)
    else:
        print_figures(loaded.task, figures)
    if baseline_wins(loaded.task, figures):
        notice(f"The {figures['baseline']['name']} baseline beats the model on this data.")
