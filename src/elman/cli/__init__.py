"""The command line. A command is one file with a `command` and an `EXAMPLE`, and one line in `COMMANDS`."""

from __future__ import annotations

import io
import logging
import os
import sys
from importlib import import_module
from typing import Annotated, Any, cast

import typer
from typer.core import TyperCommand, TyperGroup

from elman import __version__
from elman.cli.output import discard, is_closed_pipe, notice, spell_record
from elman.cli.usage import Command, hide_types
from elman.errors import ElmanError
from elman.optional import naming_missing_packages

# name: (module, summary). The summary stands here so that `elman --help` imports no command.
COMMANDS = {
    "demo": ("demo", "Train a small text model and probe its memory, with nothing to download."),
    "train": ("train", "Train a model on your data and save it."),
    "eval": ("eval", "Score a model on data, beside a baseline."),
    "predict": ("predict", "Print a model's predictions for a file."),
    "backtest": (
        "backtest",
        "Print what a forecaster would have said at past cutoffs, beside what happened.",
    ),
    "generate": ("generate", "Write text with a text model."),
    "stream": ("stream", "Answer each character, word or row of standard input as it arrives."),
    "probe": ("probe", "Measure what a model's state remembers, and for how long."),
    "trip": ("trip", "Find how far a cell can carry one early input."),
    "size": ("size", "Count a cell's parameters, operations and state at several sizes."),
    "compare": ("compare", "Train several backbones at equal size and time, side by side."),
    "bench": ("bench", "Time the layers beside torch.nn's on this machine."),
    "info": ("info", "Describe a model file."),
    "quantize": ("quantize", "Make a smaller, faster model with int8 weights."),
    "export": ("export", "Write a model as ONNX, or as one C file."),
    "import": ("import_", "Make a model from an ONNX file."),
}


def load_command(name: str) -> Command:
    single = typer.Typer(add_completion=False)
    module = import_module(f"elman.cli.{COMMANDS[name][0]}")
    single.command(name, cls=getattr(module, "Command", Command))(module.command)
    command = cast(Command, typer.main.get_command(single))
    command.example = module.EXAMPLE
    return command


class _Commands(TyperGroup):
    """Lists the commands from the table, and imports one only to run it."""

    def list_commands(self, ctx: Any) -> list[str]:
        return list(COMMANDS)

    def get_help_option(self, ctx: Any) -> Any:
        if option := super().get_help_option(ctx):
            option.default = False  # for None, Typer imports pydantic, which `elman stream` has no time for
        return option

    def format_help(self, ctx: Any, formatter: Any) -> None:
        hide_types(self.get_params(ctx))
        super().format_help(ctx, formatter)

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if args[0] in COMMANDS:
            self.commands[args[0]] = load_command(args[0])
        return super().resolve_command(ctx, args)


def _show_version(wanted: bool) -> None:
    if wanted:
        print("elman", __version__)
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_show_version, is_eager=True)
    ] = False,
) -> None:
    """Write a recurrent step once. Train it fast, stream it anywhere, measure what it remembers."""


def main(arguments: list[str] | None = None) -> None:
    """Runs one command and exits: with 2 and a message after a user's mistake, with 130 after Ctrl-C."""
    app = typer.Typer(
        cls=_Commands,
        callback=_root,
        no_args_is_help=True,
        add_completion=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    group = typer.main.get_group(app)
    group.commands = {name: TyperCommand(name, help=summary) for name, (_, summary) in COMMANDS.items()}
    if isinstance(sys.stdout, io.TextIOWrapper) and "PYTHONIOENCODING" not in os.environ:
        # Results are read back as data, whatever the locale.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    logging.getLogger("elman").addFilter(spell_record)
    try:
        with naming_missing_packages():
            # Typer would expand `--prompt "*"` and "$PATH" on Windows. `usage.Command` expands only paths.
            group.main(arguments, prog_name="elman", windows_expand_args=False)
    except ElmanError as error:
        notice(f"error: {error}")
        sys.exit(2)
    except (MemoryError, RuntimeError) as error:
        from elman.runtime.memory_budget import is_out_of_memory

        if not is_out_of_memory(error):
            raise
        notice("error: There is not enough memory for this model and data. Give less data at a time.")
        sys.exit(2)
    except OSError as error:
        if is_closed_pipe(error):  # Typer ends as quietly, but knows only the error that Unix gives
            discard(sys.stdout)
            sys.exit(1)
        notice(f"error: {error.filename}: {error.strerror}" if error.filename else f"error: {error}")
        sys.exit(2)
