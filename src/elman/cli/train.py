"""`elman train`."""

from pathlib import Path
from time import monotonic
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from elman.cli.figures import print_figures
from elman.cli.info import training_rows
from elman.cli.output import DateFormat, Decimal, Encoding, Json, notice, print_json, print_rows
from elman.model import Model, train
from elman.tasks import TASKS, baseline_wins, find_task

_STATUS = {"finished": 0, "diverged": 1, "interrupted": 130}


class Command(TyperCommand):
    """Reads `--valid a b` as `--valid a --valid b`. Otherwise `b` would silently join the training data."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        spread: list[str] = []
        flag = ""
        for argument in args:
            if argument.startswith("-"):
                flag = argument.partition("=")[0]
            elif flag == "--valid" and spread[-1] != flag:
                spread.append(flag)
            spread.append(argument)
        return super().parse_args(ctx, spread)


def _option(panel: str, metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help, rich_help_panel=panel, show_default=False)


def command(
    task: Annotated[str, typer.Argument(metavar="TASK", help=f"What to learn: {', '.join(TASKS)}.")],
    data: Annotated[list[Path], typer.Argument(metavar="DATA", help="Files or folders.")],
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="MODEL", help="Where to save. Default: the data's name + .elman."
        ),
    ] = None,
    target: Annotated[
        str | None, _option("Columns", "A,B", "What to predict, by name or number from 1.")
    ] = None,
    inputs: Annotated[
        str | None, _option("Columns", "A,B", "What to predict it from. Default: the rest.")
    ] = None,
    id: Annotated[str | None, _option("Columns", "A,B", "What tells the series in one table apart.")] = None,
    time: Annotated[str | None, _option("Columns", "A,B", "The time, in one column or in several.")] = None,
    header: Annotated[
        bool | None,
        typer.Option(
            "--header/--no-header", help="Whether the first row names the columns.", rich_help_panel="Columns"
        ),
    ] = None,
    horizon: Annotated[int | None, _option("Forecast", "N", "Rows ahead to forecast.")] = None,
    known: Annotated[
        str | None, _option("Forecast", "A,B", "Inputs whose future is known, as a holiday's is.")
    ] = None,
    quantiles: Annotated[str | None, _option("Forecast", "P,Q", "For intervals, such as 0.1,0.9.")] = None,
    season: Annotated[
        int | None, _option("Forecast", "N", "Rows in a season. Default: found in the data.")
    ] = None,
    minutes: Annotated[float | None, _option("Budget", "M", "Time for the whole run. Default: 3.")] = None,
    epochs: Annotated[float | None, _option("Budget", "N", "Or: passes over the data.")] = None,
    steps: Annotated[int | None, _option("Budget", "N", "Or: updates of the weights.")] = None,
    cell: Annotated[
        str | None,
        _option(
            "Model",
            "NAME",
            "lstm, gru, rnn, another built-in cell, or yours as FILE.py:NAME. Default: by task.",
        ),
    ] = None,
    hidden: Annotated[
        int | None, _option("Model", "N", "Units a layer. Default: fits data and budget.")
    ] = None,
    layers: Annotated[int | None, _option("Model", "N", "Recurrent layers. Default: likewise.")] = None,
    tokens: Annotated[
        str | None, _option("Model", "KIND", "char or word. Default: char; classify chooses.")
    ] = None,
    valid: Annotated[
        list[Path] | None, _option("Validation", "FILE...", "Files or folders to validate on.")
    ] = None,
    valid_fraction: Annotated[
        float | None, _option("Validation", "F", "Or: the share of the data to hold out. Default: 0.1.")
    ] = None,
    folds: Annotated[
        int | None, _option("Validation", "K", "Cross-validate on K folds first (not for text).")
    ] = None,
    batch: Annotated[int | None, _option("Tuning", "N", "Rows in a batch.")] = None,
    window: Annotated[
        int | None, _option("Tuning", "N", "Tokens or rows that a gradient reaches back.")
    ] = None,
    dropout: Annotated[float | None, _option("Tuning", "P", "Share of each layer's outputs to drop.")] = None,
    learning_rate: Annotated[float | None, _option("Tuning", "R", "AdamW's rate at its peak.")] = None,
    seed: Annotated[int | None, _option("Machine", "N", "For the weights and dropout. Default: 0.")] = None,
    threads: Annotated[int | None, _option("Machine", "N", "CPU threads. Default: one a core.")] = None,
    device: Annotated[str | None, _option("Machine", "NAME", "auto (default), cpu, cuda or mps.")] = None,
    decimal: Decimal = None,
    date_format: DateFormat = None,
    encoding: Encoding = "utf-8",
    json: Json = False,
) -> None:
    """Train a model on your data and save it. Ctrl-C keeps the best model so far."""
    # The other arguments are the task's options, under the same names. A task hears only of those given.
    options = {name: value for name, value in locals().items() if value is not None}
    for name in ("task", "data", "output", "json"):
        options.pop(name, None)
    began = monotonic()
    model = train(task, data, output=output or f"{data[0].resolve().stem}.elman", **options)
    if json:
        print_json({"model": str(model.path), "seconds": monotonic() - began} | model.info() | model.training)
    else:
        print_outcome(model)
    exit_as_ended(model)


def print_outcome(model: Model) -> None:
    print_rows(training_rows(model.training) + ([("saved", str(model.path))] if model.path else []))
    if figures := model.training.get("figures"):
        if folds := model.training.get("folds"):
            figures, name = folds, find_task(model.task).RANKED_BY[0]
            each = ", ".join(f"{fold[name]:.4f}" for fold in folds["each"])
            print(f"\nThe mean of {len(folds['each'])} folds ({name} {each}):")
        else:
            print("\nOn the validation data:")
        print_figures(model.task, figures)
        baseline, beaten = figures.get("baseline"), baseline_wins(model.task, figures)
    else:
        baseline = model.training["baseline"]
        beaten = baseline["valid_loss"] < model.training["valid_loss"]
    if beaten:
        notice(
            f"The {baseline['name']} baseline beats this model. More data or a longer run may change that."
        )


def exit_as_ended(model: Model) -> None:
    raise typer.Exit(_STATUS[model.training["ended"]])
