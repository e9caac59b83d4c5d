"""What programs may depend on. Nothing leaves public_interface.txt; to add to it, run this file."""

import inspect
from dataclasses import fields
from importlib import import_module
from pathlib import Path

import typer
from elman.runtime.text import TextStream, TextStreams

import elman
from elman.cli import COMMANDS
from elman.runtime.stream import Stream, Streams
from elman.tasks import TASKS, find_task

LISTED = Path(__file__).with_name("public_interface.txt")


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
        for key in sorted({key for base in bases for key in vars(base) if not key.startswith("_")}):
            yield from described(f"{name}.{key}", getattr(thing, key))
    else:
        yield name, [*arguments(thing)] if inspect.isfunction(thing) else []


def interface():
    found = dict(described("elman", elman))
    for stream in (Stream, Streams, TextStream, TextStreams):
        found |= described(stream.__name__, stream)
    found["cells"] = [*elman.cells.BUILT_IN]
    for task in TASKS:
        module = find_task(task)
        found[f"train {task}"] = [field.name for field in fields(module.OPTIONS)]
        for name in ("evaluate", "predict"):
            found[f"{name} {task}"] = [one for one in arguments(getattr(module, name)) if ":" not in one]
    for name, (module, _) in COMMANDS.items():
        app = typer.Typer(add_completion=False)
        app.command()(import_module(f"elman.cli.{module}").command)
        found[f"elman {name}"] = [
            flag for one in typer.main.get_command(app).params for flag in one.opts + one.secondary_opts
        ]
    return found


def pairs(interface):
    return {(name, part) for name, parts in interface.items() for part in ["", *parts]}


def test_the_interface_is_the_one_listed():
    lines = (line.partition(" |") for line in LISTED.read_text().splitlines())
    listed, present = pairs({name: parts.split() for name, _, parts in lines}), pairs(interface())
    assert not listed - present, "programs that use these would break"
    assert not present - listed, f"if these are meant to be public for ever, run python {__file__}"


if __name__ == "__main__":
    LISTED.write_text(
        "".join(" ".join([name, "|", *sorted(parts)]) + "\n" for name, parts in interface().items())
    )
