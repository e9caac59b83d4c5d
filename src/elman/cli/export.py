"""`elman export`."""

from pathlib import Path
from typing import Annotated

import typer

from elman.cli.flags import ModelFile
from elman.cli.output import notice
from elman.tasks import load

EXAMPLE = "plays.elman -o plays.onnx"


def command(
    model: ModelFile,
    output: Annotated[
        Path,
        typer.Option(
            "--output", "-o", metavar="FILE", help="FILE.onnx, FILE.c, or FILE.h for a header-only C library."
        ),
    ],
    prefix: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Starts every C name.", show_default="from the file's name"),
    ] = None,
) -> None:
    """Write a model as ONNX, or as one C99 file with no dependencies."""
    notice(f"Wrote {output}: {load(model).export(output, prefix=prefix)}.")
