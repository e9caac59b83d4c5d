"""`elman eval`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from elman.cli.figures import heading, print_figures
from elman.cli.flags import (
    BeamWidth,
    ImageEncoder,
    Json,
    LengthPenalty,
    ModelFile,
    with_reading,
)
from elman.cli.output import notice, print_json
from elman.outputs import reserve
from elman.tasks import load

EXAMPLE = "plays.elman held-out.txt"


@with_reading()
def command(
    model: ModelFile,
    data: Annotated[
        list[Path],
        typer.Argument(metavar="DATA", help="Files or folders; for translate, source then target."),
    ],
    train: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FILE...", help="The training data, to fit the baselines on.", show_default=False
        ),
    ] = None,
    plot: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Draw a regression's predictions, in FILE.png, .svg or .pdf."),
    ] = None,
    beam: BeamWidth = None,
    length_penalty: LengthPenalty = None,
    encoder: ImageEncoder = None,
    json: Json = False,
    **reading: Any,
) -> None:
    """Score a model on data, beside a baseline. For text, the loss is in nats a token."""
    loaded = load(model)
    options: dict[str, Any] = {"beam": beam, "length_penalty": length_penalty, "encoder": encoder}
    options |= {**reading, "plot": plot}
    with reserve(plot, model, data, train, flag="--plot"):
        figures = loaded.evaluate(data, train=train or None, **options)
    if json:
        print_json(figures)
    else:
        print(heading(figures))
        print_figures(loaded, figures)
    if plot:
        notice(f"Wrote {plot}.")
    if loaded.baseline_wins(figures):
        notice(f"The {figures['baseline']['name']} baseline beats the model on this data.")
