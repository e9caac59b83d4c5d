"""`elman quantize`."""

import logging
from pathlib import Path
from typing import Annotated, Any

import typer

from elman.analysis.report.summary import score_rows, shown_score
from elman.cli.figures import heading
from elman.cli.flags import ImageEncoder, Json, ModelFile, with_reading
from elman.cli.output import notice, print_json, print_rows, reporting_saved_work
from elman.errors import ElmanError
from elman.outputs import reserve
from elman.runtime.quantize import output_change, typical_inputs
from elman.tasks import load
from elman.tasks.model import Model

EXAMPLE = "plays.elman held-out.txt -o small.elman"


@with_reading()
def command(
    model: ModelFile,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="SMALL", help="The .elman file to write.")
    ],
    data: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[DATA]", help="Data to compare the two models on, as for `elman eval`."),
    ] = None,
    train: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FILE...", help="The training data, to check that DATA is a test.", show_default=False
        ),
    ] = None,
    encoder: ImageEncoder = None,
    json: Json = False,
    **reading: Any,
) -> None:
    """Make a model with int8 weights, and report how much its outputs or its scores change."""
    if not data and (train or encoder or any(value is not None for value in reading.values())):
        raise ElmanError("Those options are for reading data, and none was given. Name it after the model.")
    with reserve(output, model, data, train, flag="-o", kind="model"):
        large = load(model)
        small = large.quantize()
        result: dict[str, Any] = {}
        if data and large.task != "layer":
            result = _scores(large, small, data, train=train or None, encoder=encoder, **reading)
        elif data:
            if len(data) > 1 or train or encoder:
                raise ElmanError(
                    "A bare network is compared on one table of its inputs, with no --train or --encoder."
                )
            result["output_change"] = output_change(*(_rows(one, data[0], reading) for one in (large, small)))
        else:
            xs = typical_inputs(large.bundle.network)
            result["output_change"] = output_change(large.runtime.run(xs), small.runtime.run(xs))
        small.save(output)
    before, after = model.stat().st_size, output.stat().st_size
    with reporting_saved_work():
        notice(f"Wrote {output}: {after:,} bytes, {after / before:.2f} of {before:,}.")
        if json:
            print_json({"bytes": after, "original_bytes": before} | result)
        elif "output_change" in result:
            inputs = "these" if data else "random"
            print(
                f"On {inputs} inputs, the outputs change by {result['output_change']:.2%} of their standard deviation."
            )
        else:
            _print_scores(result["float32"], result["int8"])


def _rows(model: Model, table: Path, reading: dict[str, Any]) -> Any:
    return model.predict(table, **reading).reshape(-1, model.bundle.network.output_size)


def _scores(large: Model, small: Model, data: list[Path], **options: Any) -> dict[str, Any]:
    before = large.evaluate(data, **options)
    logging.disable(logging.WARNING)  # the notices about the data would all come again
    try:
        return {"float32": before, "int8": small.evaluate(data, **options)}
    finally:
        logging.disable(logging.NOTSET)


def _print_scores(before: dict[str, Any], after: dict[str, Any]) -> None:
    header = score_rows(before)[0]
    old, new = ([figures[name] for name in header[1:]] for figures in (before, after))
    print(heading(before))
    print_rows(
        [
            header,
            ["float32", *map(shown_score, old)],
            ["int8", *map(shown_score, new)],
            ["change", *(f"{b - a:+.2g}" for a, b in zip(old, new, strict=True))],
        ]
    )
