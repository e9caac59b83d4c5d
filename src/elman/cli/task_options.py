"""The flags that stand for a task's options, for each command that trains."""

from collections.abc import Callable, Sequence
from dataclasses import fields
from inspect import Parameter, getdoc, signature
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

from elman.cli import usage
from elman.cli.flags import DateFormat, Decimal
from elman.errors import ElmanError
from elman.tasks import TASKS, find_task

Function = TypeVar("Function", bound=Callable[..., None])
TaskName = Annotated[
    str,
    typer.Argument(
        metavar="TASK", help=f"What to learn: {', '.join(TASKS)}. Put --help after it for its own."
    ),
]
Data = Annotated[list[Path], typer.Argument(metavar="DATA", help="Files or folders.")]

# panel: {option: (type, what stands for its value, help)}. For a switch, its two flags stand there.
_PANELS: dict[str, dict[str, tuple[Any, str, str]]] = {
    "Budget": {
        "minutes": (float, "M", "Time for the whole run. Default: 3."),
        "epochs": (float, "N", "Or: passes over the data."),
        "steps": (int, "N", "Or: updates of the weights."),
    },
    "Model": {
        "cell": (
            str,
            "NAME",
            "lstm, gru, rnn, another built-in cell, yours as FILE.py:NAME, transformer or feedforward. "
            "Default: by task.",
        ),
        "hidden": (int, "N", "Units a layer. Default: fits data and budget."),
        "layers": (int, "N", "Layers. Default: likewise."),
        "positions": (str, "KIND", "A transformer's: rotary, sinusoidal or learned."),
    },
    "Validation": {
        "valid": (list[Path], "FILE...", "Files or folders to validate on."),
        "valid_fraction": (
            float,
            "F",
            "Or: the share of the data to hold out. Default: by task, mostly 0.1.",
        ),
        "folds": (int, "K", "Cross-validate on K folds first (classify, tag, regress, forecast)."),
    },
    "Text": {
        "tokens": (str, "KIND", "char, word or bpe. Default: char for text; other tasks choose."),
        "vocab": (int, "N", "The most tokens in a vocabulary."),
        "tie": (bool, "--tie/--no-tie", "One table for the embedding and the output. Default: for words."),
        "init": (Path, "MODEL", "Fine-tune this text model."),
    },
    "Columns": {
        "target": (str, "A,B", "What to predict, by name or number from 1."),
        "inputs": (str, "A,B", "What to predict it from. Default: the rest."),
        "id": (str, "A,B", "What tells the series in one table apart."),
        "time": (str, "A,B", "The time, in one column or in several."),
        "header": (bool, "--header/--no-header", "Whether the first row names the columns."),
    },
    "Forecast": {
        "horizon": (int, "N", "Rows ahead to forecast."),
        "known": (str, "A,B", "Inputs whose future is known, as a holiday's is."),
        "quantiles": (str, "P,Q", "For intervals, such as 0.1,0.9."),
        "season": (int, "N", "Rows in a season. Default: found in the data."),
    },
    "Translate and caption": {
        "source_tokens": (str, "KIND", "--tokens for the source alone."),
        "target_tokens": (str, "KIND", "--tokens for the target alone."),
        "attention": (str, "KIND", "none makes one state carry the whole source."),
        "condition": (str, "HOW", "How a picture enters: init, step or attend."),
        "encoder": (str, "NAME", "The pretrained picture encoder: a hub name or a folder."),
    },
    "Tuning": {
        "batch": (int, "N", "Rows in a batch, over all processes."),
        "window": (
            int,
            "N",
            "Steps that a gradient reaches back, or that a transformer or feedforward sees.",
        ),
        "dropout": (float, "P", "Share of each layer's outputs to drop."),
        "embedding_dropout": (float, "P", "Share of the vocabulary to drop at each step."),
        "weight_drop": (float, "P", "Share of the recurrent weights to drop."),
        "average": (float, "F", "Share of the run over which to average the weights."),
        "learning_rate": (float, "R", "AdamW's rate at its peak."),
    },
    "Machine": {
        "seed": (int, "N", "For the weights and dropout. Default: 0."),
        "threads": (int, "N", "CPU threads. Default: torch's choice."),
        "device": (str, "NAME", "auto (default), cpu, cuda or mps."),
    },
}
_FLAGS = {"learning_rate": ("--learning-rate", "--lr")}


class Command(usage.Command):
    """A command whose first argument is a task."""

    task: str | None = None

    def format_help(self, ctx: Any, formatter: Any) -> None:
        """After a task's name, the help is that task's alone."""
        if self.task:
            module = find_task(self.task)
            self.help = f"{self.help}\n\n{getdoc(module)}"
            others = _annotations().keys() - {field.name for field in fields(module.OPTIONS)}
            for parameter in self.params:
                vars(parameter)["hidden"] = parameter.name in others
        super().format_help(ctx, formatter)

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Reads `--valid a b` as `--valid a --valid b`. Otherwise `b` would silently join the training data."""
        self.task = next((argument for argument in args if argument in TASKS), None)
        spread: list[str] = []
        flag = ""
        for argument in args:
            if argument.startswith("-"):
                flag = argument.partition("=")[0]
            elif flag == "--valid" and spread[-1] != flag:
                spread.append(flag)
            spread.append(argument)
        given, _, _ = self.make_parser(ctx).parse_args(list(spread))
        if spread.count("--valid") > args.count("--valid") and not isinstance(given["data"], tuple | list):
            raise ElmanError(
                "--valid takes every file after it, which leaves none to train on. Put the data first."
            )
        return super().parse_args(ctx, spread)


def with_task_options(*left_out: str, only: Sequence[str] = ()) -> Callable[[Function], Function]:
    """Shows Typer a flag for each option in place of a command's `**options`. One not given arrives as None.

    A parameter of the command's own takes the place of the option of that name.
    """

    def declare(command: Function) -> Function:
        own = {
            name: one for name, one in signature(command).parameters.items() if one.kind != one.VAR_KEYWORD
        }
        offered = _annotations()
        more = {name: offered[name] for name in only or offered if name not in (*own, *left_out)}
        added = [
            Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=more[name]) for name in more
        ]
        vars(command)["__signature__"] = signature(command).replace(parameters=[*own.values(), *added])
        command.__annotations__ |= more
        return command

    return declare


def _annotations() -> dict[str, Any]:
    annotations: dict[str, Any] = {"decimal": Decimal, "date_format": DateFormat}
    for panel, options in _PANELS.items():
        for name, (kind, value, text) in options.items():
            flags, metavar = ([value], None) if kind is bool else (_FLAGS.get(name, ()), value)
            option = typer.Option(
                *flags, metavar=metavar, help=text, rich_help_panel=panel, show_default=False
            )
            annotations[name] = Annotated[kind | None, option]
    return annotations
