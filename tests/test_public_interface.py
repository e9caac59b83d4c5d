"""What programs may depend on: the names and arguments that the manual shows.

To change public_interface.txt, run this file. What leaves it needs its upgrade step in CHANGELOG.md.
"""

import inspect
import re
from dataclasses import fields
from importlib import import_module
from pathlib import Path

import typer

import elman
from elman.cli import COMMANDS
from elman.runtime.stream import Stream, TableStream
from elman.tasks import TASKS, find_task

LISTED = Path(__file__).with_name("public_interface.txt")
ROOT = Path(__file__).parents[1]
MANUAL = "\n".join(
    page.read_text(encoding="utf-8") for page in (ROOT / "README.md", *ROOT.glob("docs/**/*.md"))
)
SHOWN = set(re.findall(r"\w+", " ".join(re.findall(r"```.*?```|`[^`\n]+`", MANUAL, re.DOTALL))))


def arguments(function):
    """A positional one is known by its place too. One with a default ends in a question mark."""
    for place, one in enumerate(inspect.signature(function).parameters.values()):
        stars = {one.VAR_POSITIONAL: "*", one.VAR_KEYWORD: "**", one.KEYWORD_ONLY: ""}.get(
            one.kind, f"{place}:"
        )
        if one.name != "self":
            yield stars + one.name + "?" * (one.default is not one.empty)


def described(name, thing):
    if inspect.ismodule(thing):
        own = (
            key for key, value in vars(thing).items() if getattr(value, "__module__", "") == thing.__name__
        )
        for key in getattr(thing, "__all__", [key for key in own if not key.startswith("_")]):
            yield from described(f"{name}.{key}", getattr(thing, key))
    elif inspect.isclass(thing):
        yield name, [*arguments(thing)] if name.startswith("elman.nn") else []
        bases = [base for base in thing.__mro__ if base.__module__.startswith("elman")]
        bases = bases[:1] if issubclass(thing, elman.Model) else bases  # Model itself is listed
        for key in sorted({key for base in bases for key in vars(base) if not key.startswith("_")}):
            yield from described(f"{name}.{key}", getattr(thing, key))
    else:
        yield name, [*arguments(thing)] if inspect.isfunction(thing) else []


def interface():
    found = dict(described("elman", elman))
    for stream in (Stream, TableStream):
        found |= described(stream.__name__, stream)
    found["cells"] = [*elman.cells.BUILT_IN]
    for task in TASKS:
        found[f"train {task}"] = [field.name for field in fields(find_task(task).training_options)]
    for name, (module, _) in COMMANDS.items():
        app = typer.Typer(add_completion=False)
        app.command()(import_module(f"elman.cli.{module}").command)
        found[f"elman {name}"] = [
            flag for one in typer.main.get_command(app).params for flag in one.opts + one.secondary_opts
        ]
    return {name: parts for name, parts in found.items() if " " in name or name.split(".")[-1] in SHOWN}


def pairs(interface):
    return {(name, part) for name, parts in interface.items() for part in ["", *parts]}


def test_the_interface_is_the_one_listed():
    lines = (line.partition(" |") for line in LISTED.read_text().splitlines())
    listed, present = pairs({name: parts.split() for name, _, parts in lines}), pairs(interface())
    assert not listed - present, "programs that use these would break"
    assert not present - listed, f"if these are meant to be public, run python {__file__}"


if __name__ == "__main__":
    LISTED.write_text(
        "".join(" ".join([name, "|", *sorted(parts)]) + "\n" for name, parts in interface().items())
    )
