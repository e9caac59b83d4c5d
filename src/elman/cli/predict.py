"""`elman predict`."""

import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from elman.atomic import replace_file
from elman.cli.flags import (
    BeamWidth,
    ImageEncoder,
    LengthPenalty,
    ModelFile,
    Series,
    with_reading,
)
from elman.cli.output import notice, print_result
from elman.data.audio import write_audio
from elman.errors import ElmanError
from elman.outputs import Kind, reserve
from elman.tasks import load

EXAMPLE = "load.elman load.csv --plot load.png"


@with_reading()
def command(
    model: ModelFile,
    data: Annotated[
        list[Path],
        typer.Argument(
            metavar="DATA",
            help="A file like the one the model was trained on, or - for standard input. For captions, images too.",
        ),
    ],
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="FILE", help="Write the predictions there, and do not print them."
        ),
    ] = None,
    plot: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Draw a forecast, a regression or a translation's attention, in FILE.png, .svg or .pdf.",
        ),
    ] = None,
    series: Series = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="Write a page of images with their captions.")
    ] = None,
    beam: BeamWidth = None,
    n_best: Annotated[
        int | None,
        typer.Option(metavar="N", help="Print the N best outputs or labels for each input, with scores."),
    ] = None,
    length_penalty: LengthPenalty = None,
    encoder: ImageEncoder = None,
    **reading: Any,
) -> None:
    """Print a model's predictions for a file."""
    loaded = load(model)
    task = loaded.task
    if len(data) > 1 and not loaded.predicts_several_files:
        raise ElmanError(f"A {task} model predicts for one file at a time, but {len(data)} were given.")
    options = {"plot": plot, "series": series, "report": report, "beam": beam, "n_best": n_best}
    reading |= options | {"length_penalty": length_penalty, "encoder": encoder}
    predict_sound = getattr(loaded, "predict_sound", None)
    if predict_sound and not output:
        raise ElmanError("This model's predictions are a sound. Name its file, as in -o out.wav.")
    kind: Kind | None = None if predict_sound else "text"
    with (
        _with_standard_input(data) as sources,
        reserve(
            output, model, sources, sys.stdin if sources != data else None, encoder, flag="-o", kind=kind
        ),
        reserve(plot, model, sources, flag="--plot"),
        reserve(report, model, sources, flag="--report"),
    ):
        given = sources if len(sources) > 1 else sources[0]
        if predict_sound and output:
            write_audio(output, predict_sound(given, **reading))
        elif output:
            replace_file(
                output, loaded.format_predictions(given, **reading).encode(errors="backslashreplace")
            )
        else:
            print_result(loaded.format_predictions(given, **reading))
    for path in filter(None, [output, plot, report]):
        notice(f"Wrote {path}.")


@contextmanager
def _with_standard_input(data: list[Path]) -> Iterator[list[Path]]:
    """Puts a path that the readers can open in place of `-`."""
    dash, piped = Path("-"), Path("/dev/stdin")
    if dash not in data or dash.exists():
        yield data
        return
    if sys.stdin is None:
        raise ElmanError("- stands for standard input, which is closed.")
    with ExitStack() as stack:
        # Windows has no /dev/stdin, and Linux cannot open it where it is a socket, as under Node.js.
        if sys.platform == "win32" or not piped.exists() or stat.S_ISSOCK(os.stat(piped).st_mode):
            piped = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="elman-")), "stdin")
            with piped.open("wb") as copy:
                shutil.copyfileobj(sys.stdin.buffer, copy)
        yield [piped if path == dash else path for path in data]
