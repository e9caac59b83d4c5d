"""What the commands that train share: their arguments, and a flag for each option of any task."""

from collections.abc import Callable, Sequence
from dataclasses import fields
from importlib import import_module
from inspect import getdoc
from pathlib import Path
from typing import Annotated, Any

import typer

from elman.cli import usage
from elman.cli.flags import Function, declared_flags, with_flags
from elman.tasks import TASKS, find_task

TaskName = Annotated[
    str,
    typer.Argument(
        metavar="TASK", help=f"What to learn: {', '.join(TASKS)}. Put --help after it for its own."
    ),
]
Data = Annotated[list[Path], typer.Argument(metavar="DATA", help="Files or folders.")]


class Command(usage.Command):
    """A command whose first argument is a task."""

    task: str | None = None

    def format_help(self, ctx: Any, formatter: Any) -> None:
        """After a task's name, the help is that task's alone."""
        if self.task:
            self.help = f"{self.help}\n\n{getdoc(import_module(f'elman.tasks.{self.task}'))}"
            own = {field.name for field in fields(find_task(self.task).training_options)}
            others = _all_flags().keys() - own
            for parameter in self.params:
                vars(parameter)["hidden"] = parameter.name in others
        super().format_help(ctx, formatter)

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        self.task = next((argument for argument in args if argument in TASKS), None)
        return super().parse_args(ctx, args)


def with_task_options(*left_out: str, only: Sequence[str] = ()) -> Callable[[Function], Function]:
    """Gives a command the flags of all tasks, or `only` some, in place of its `**options`."""
    flags = _all_flags()
    return with_flags({name: flags[name] for name in only or flags if name not in left_out})


def _all_flags() -> dict[str, Any]:
    return declared_flags(*(find_task(task).training_options for task in TASKS))
