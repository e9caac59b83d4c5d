"""What every command adds to Typer's help, and to its usage errors."""

import glob
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from typer.core import TyperCommand

from elman.errors import ElmanError

_PATHS = ("DATA", "FILE", "FOLDER", "MODEL")  # how the metavar of a path starts


class Command(TyperCommand):
    example = ""

    def get_usage(self, ctx: Any) -> str:
        """Typer prints this above a mistake too, where an example says more than "missing argument" does."""
        return f"{super().get_usage(ctx)}\nExample: elman {self.name} {self.example}"

    def format_help(self, ctx: Any, formatter: Any) -> None:
        hide_types(self.get_params(ctx))
        super().format_help(ctx, formatter)

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Reads `--valid a b` as `--valid a --valid b`, for any flag of several files. `b` would join the data."""
        several = {name for one in self.params if one.metavar == "FILE..." for name in one.opts}
        repeated: list[str] = []
        flag = greedy = ""
        for argument in args:
            if argument.startswith("-"):
                flag = argument.partition("=")[0]
            elif flag in several and repeated[-1] != flag:
                repeated.append(greedy := flag)
            repeated.append(argument)
        if greedy and not isinstance(
            self.make_parser(ctx).parse_args(list(repeated))[0]["data"], tuple | list
        ):
            raise ElmanError(
                f"{greedy} takes every file after it, which leaves none for DATA. Put the data first."
            )
        return super().parse_args(ctx, repeated)

    def invoke(self, ctx: Any) -> Any:
        if sys.platform == "win32":
            for one in self.params:
                if one.name and ctx.params.get(one.name) and (one.metavar or "").startswith(_PATHS):
                    ctx.params[one.name] = _expanded(ctx.params[one.name])
        try:
            return super().invoke(ctx)
        except ElmanError as error:
            model, data = ctx.params.get("model"), ctx.params.get("data")
            if model and data and _is_model(data[-1]) and not _is_model(model):
                advice = f"The model comes first: elman {self.name} {data[-1]} {model}"
                raise ElmanError(f"{error}\n{advice}") from error
            raise


def _expanded(given: Any) -> Any:
    """Does what Windows' shells leave to programs: `~` in any path, and wildcards where several files may stand."""
    if not isinstance(given, tuple | list):
        return type(given)(os.path.expanduser(given))
    paths = []
    for path in map(_expanded, given):
        matches = [] if os.path.exists(path) else sorted(glob.glob(str(path)))
        paths += [type(path)(one) for one in matches] or [path]
    return paths


def _is_model(path: str) -> bool:
    return Path(path).suffix == ".elman"


def hide_types(parameters: Sequence[Any]) -> None:
    """Typer would show `<bool>` beside a switch, as if it took a value, and `<list[Path]>` beside an argument."""
    for parameter in parameters:
        if parameter.param_type_name == "argument" or parameter.is_flag:
            parameter.display_type_rich = lambda ctx: None
