"""`elman train`."""

from pathlib import Path
from time import monotonic
from typing import Annotated, Any

import typer

from elman.analysis.report.summary import training_rows
from elman.cli.figures import print_figures
from elman.cli.flags import Json
from elman.cli.output import notice, print_json, print_rows, reporting_saved_work
from elman.cli.task_options import Command as Command
from elman.cli.task_options import Data, TaskName, with_task_options
from elman.tasks.model import Model
from elman.tasks.train import train
from elman.training.files import DefaultName
from elman.training.ranks import launched

EXAMPLE = "text input.txt -o plays.elman"
_STATUS = {"finished": 0, "diverged": 1, "interrupted": 130}


@with_task_options()
def command(
    task: TaskName,
    data: Data,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="MODEL",
            help="Where to save. Default: the data's name + .elman, numbered if taken.",
        ),
    ] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Continue from the checkpoint that this same command left.")
    ] = False,
    log: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the learning curve as JSON Lines.")
    ] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="Draw the learning curve on a page.")
    ] = None,
    json: Json = False,
    **options: Any,
) -> None:
    """Train a model on your data and save it. Ctrl-C keeps the best model so far."""
    options = {name: value for name, value in options.items() if value is not None}
    began = monotonic()
    path = output or DefaultName(Path(f"{data[0].resolve().stem}.elman"))
    model = train(task, data, output=path, resume=resume, log=log, report=report, **options)
    if launched().rank:
        return
    with reporting_saved_work():
        if json:
            print_json(
                {"model": str(model.path), "seconds": monotonic() - began} | model.info() | model.training
            )
        else:
            print_outcome(model)
        if report:
            notice(f"Wrote {report}.")
    exit_as_ended(model)


def print_outcome(model: Model) -> None:
    print_rows(training_rows(model.training) + ([("saved", str(model.path))] if model.path else []))
    if figures := model.training.get("figures"):
        if folds := model.training.get("folds"):
            figures, name = folds, model.ranked_by[0]
            each = ", ".join(f"{fold[name]:.4f}" for fold in folds["each"])
            print(f"\nThe mean of {len(folds['each'])} folds, on their validation data ({name} {each}):")
        else:
            print("\nOn the validation data:")
        print_figures(model, figures)
        baseline, beaten = figures.get("baseline"), model.baseline_wins(figures)
    else:
        baseline = model.training["baseline"]
        beaten = baseline["valid_loss"] < model.training["valid_loss"]
    if repeated := model.training.get("figures", model.training).get("trained_on"):
        unit = figures["unit"] if figures else "tokens"
        print(
            f"{repeated:,} of the validation {unit} are in the training data too, which flatters the scores."
        )
    if beaten:
        notice(
            f"The {baseline['name']} baseline beats this model. More data or a longer run may change that."
        )


def exit_as_ended(model: Model) -> None:
    raise typer.Exit(_STATUS[model.training["ended"]])
