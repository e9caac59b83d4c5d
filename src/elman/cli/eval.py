"""`elman eval`."""

from pathlib import Path
from typing import Annotated

import typer

from elman.cli.output import Encoding, Json, ModelFile, notice, print_json, print_rows
from elman.model import load


def command(
    model: ModelFile,
    data: Annotated[list[Path], typer.Argument(metavar="DATA", help="Files or folders.")],
    encoding: Encoding = "utf-8",
    json: Json = False,
) -> None:
    """Score a model on data, beside a baseline. For text, the loss is in nats a token."""
    figures = load(model).evaluate(data, encoding=encoding)
    baseline = figures.get("baseline")
    if json:
        print_json(figures)
    else:
        names = [name for name, value in figures.items() if isinstance(value, float)]
        scorers = {"model": figures} | ({baseline["name"]: baseline} if baseline else {})
        rows = [(label, *(f"{scores[name]:.4f}" for name in names)) for label, scores in scorers.items()]
        print_rows([(f"{figures['count']:,} {figures['unit']}", *names), *rows])
    if baseline and baseline["loss"] < figures["loss"]:
        notice(f"The {baseline['name']} baseline beats the model on this data.")
