"""The arguments and flags that several commands take, declared once so that they mean the same in each."""

from collections.abc import Callable
from dataclasses import fields
from inspect import Parameter, signature
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_args, get_type_hints

import typer

from elman.data.options import ReadOptions
from elman.options import as_flag

Function = TypeVar("Function", bound=Callable[..., None])
Json = Annotated[bool, typer.Option("--json", help="Print the result as one JSON value.")]
ModelFile = Annotated[Path, typer.Argument(metavar="MODEL", help="A .elman file.", show_default=False)]
Series = Annotated[
    str | None, typer.Option(metavar="A,B", help="The ids or targets that a forecast's --plot draws.")
]

# For translate and caption.
BeamWidth = Annotated[
    int | None,
    typer.Option(metavar="N", help="The outputs that the search keeps open; 1 is greedy. Default: 5."),
]
LengthPenalty = Annotated[
    float | None,
    typer.Option(
        metavar="A", help="Rank outputs by log probability / length ** A: more is longer. Default: 1."
    ),
]
ImageEncoder = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="Where a caption model's encoder is: a hub name or a folder."),
]


def declared_flags(*classes: Any) -> dict[str, Any]:
    """A Typer annotation for each field of these dataclasses that `elman.options.option` made."""
    flags = {}
    for options in classes:
        hints = get_type_hints(options)
        for one in fields(options):
            if (flag := one.metadata.get("flag")) and one.name not in flags:
                kind, name = _flag_type(hints[one.name], flag.metavar), as_flag(one.name)
                option = typer.Option(
                    f"{name}/--no-{name[2:]}" if kind is bool else name,
                    metavar=flag.metavar or None,
                    help=flag.help,
                    rich_help_panel=flag.panel,
                    show_default=False,
                )
                flags[one.name] = Annotated[kind | None, option]
    return flags


def _flag_type(hint: Any, metavar: str) -> Any:
    """Typer converts numbers and switches. The option's class parses anything else from its text."""
    if metavar.endswith(",..."):  # several values, with commas or by repeating the flag
        return list[str]
    if metavar.endswith("..."):
        return list[Path]
    return next((kind for kind in (bool, int, float) if kind in (hint, *get_args(hint))), str)


def with_flags(flags: dict[str, Any]) -> Callable[[Function], Function]:
    """Shows Typer these flags in place of a command's `**options`. One that is not given arrives as None.

    A parameter of the command's own takes the place of the flag of that name.
    """

    def declare(command: Function) -> Function:
        declared = signature(command)
        own = [one for one in declared.parameters.values() if one.kind != one.VAR_KEYWORD]
        more = {name: flag for name, flag in flags.items() if name not in declared.parameters}
        added = [
            Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=more[name]) for name in more
        ]
        vars(command)["__signature__"] = declared.replace(parameters=[*own, *added])
        command.__annotations__ |= more
        return command

    return declare


def with_reading(*only: str) -> Callable[[Function], Function]:
    """Gives a command the flags of `ReadOptions`, or `only` some, in place of its `**reading`."""
    flags = declared_flags(ReadOptions)
    return with_flags({name: flags[name] for name in only or flags})
