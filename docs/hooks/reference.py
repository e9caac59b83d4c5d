"""A MkDocs hook that writes the reference: Python's from the public names, and the commands' from their flags."""

import html
import inspect
import json
from dataclasses import fields
from importlib import import_module
from itertools import groupby
from pathlib import Path

from mkdocs.structure.files import File

import elman
from elman.cli import COMMANDS, load_command
from elman.runtime.stream import Stream
from elman.tasks import TASKS, find_task

# Public to the commands and the probes, and not to programs.
INTERNAL = "prepare watcher subject detail_rows baseline_wins format_predictions why_not_exported"


def on_files(files, config):
    public = {name: getattr(elman, name) for name in elman.__all__}
    models = [one for one in public.values() if inspect.isclass(one) and issubclass(one, elman.Model)]
    functions = [name for name, one in sorted(public.items()) if inspect.isfunction(one)]
    pages = {
        "commands": ["# Commands", "`elman COMMAND --help` prints the same.", *map(_command, COMMANDS)],
        "functions": ["# Functions", *(_entry(f"elman.{name}", public[name]) for name in functions)],
        "models": ["# Models", *(_entry(f"elman.{one.__name__}", one) for one in models)],
        "streams": ["# Streams", *(_entry(one.__name__, one) for one in _family(Stream))],
    }
    pages |= {name: _module(one) for name, one in public.items() if inspect.ismodule(one)}
    pages["ops"].insert(2, _entry("elman.Cell", elman.Cell))
    for name, parts in pages.items():
        files.append(File.generated(config, f"reference/{name}.md", content="\n\n".join(parts)))
    return files


def _family(base):
    return [base, *(one for child in base.__subclasses__() for one in _family(child))]


def _module(module):
    name = module.__name__
    parts = [f"# {name}", _directive(name, members=False, show_root_heading=False, show_root_toc_entry=False)]
    if module is elman.cells:  # a cell's source is its equations
        files = sorted(Path(module.__file__).parent.glob("[!_]*.py"))
        return parts + [
            f"## {file.stem}\n\n```python\n{file.read_text(encoding='utf-8')}```" for file in files
        ]
    own = [key for key, one in vars(module).items() if getattr(one, "__module__", None) == name]
    names = getattr(module, "__all__", [key for key in own if not key.startswith("_")])
    return parts + [_entry(f"{name}.{key}", getattr(module, key)) for key in names]


def _entry(name, thing, **options):
    filters = ["!^_", *(f"!^{one}$" for one in INTERNAL.split())]
    is_layer = inspect.isclass(thing) and name.startswith(
        "elman.nn"
    )  # no program constructs the other classes
    return _directive(
        f"{thing.__module__}.{thing.__name__}",
        heading=name,
        toc_label=name.rpartition(".")[2],
        filters=filters,
        inherited_members=is_layer,
        merge_init_into_class=is_layer,
        **options,
    )


def _directive(path, **options):
    return f"::: {path}\n    options: {json.dumps(options)}"


def _command(name):
    command = load_command(name)
    arguments = [one for one in command.params if one.param_type_name == "argument"]
    flags = [one for one in command.params if one.param_type_name == "option" and not one.hidden]
    usage = " ".join(one.metavar or one.name.upper() for one in arguments)
    parts = [f"## elman {name}", f"```sh\nelman {name} {command.example}\n```", _text(command.help)]
    parts += [
        f"`elman {name} {usage}`",
        _table("Argument", [(one.metavar, one.help) for one in arguments]),
    ] * bool(arguments)
    by_task = {}
    if any(one.name == "task" for one in arguments) and name != "trip":
        by_task = {task: {one.name for one in fields(find_task(task).training_options)} for task in TASKS}
    if name == "train":
        parts.append(_table("Task", [(task, import_module(f"elman.tasks.{task}").__doc__) for task in TASKS]))
    panels = list(dict.fromkeys(map(_panel, flags)))
    for panel, group in groupby(sorted(flags, key=lambda one: panels.index(_panel(one))), _panel):
        parts.append(_table(panel, [_flag(one, by_task) for one in group]))
    return "\n\n".join(parts)


def _panel(flag):
    return flag.rich_help_panel or "Option"


def _flag(flag, by_task):
    names = ", ".join([*flag.opts, *flag.secondary_opts])
    text = flag.help or ""
    if flag.show_default and flag.default is not None and not flag.is_flag:
        text += f" Default: {flag.default}."
    tasks = [task for task, options in by_task.items() if flag.name in options]
    if 0 < len(tasks) < len(by_task):
        text += f" For {', '.join(tasks)}."
    return f"{names} {flag.metavar or ''}".strip(), text


def _table(title, rows):
    cells = [
        f"| <code style='white-space: nowrap'>{_text(name)}</code> | {_text(text)} |" for name, text in rows
    ]
    return "\n".join([f"| {title} | |", "|---|---|", *cells])


def _text(text):
    """Help is plain text, but for its backticks."""
    parts = " ".join((text or "").split()).split("`")
    escapes = str.maketrans({mark: f"&#{ord(mark)};" for mark in "|*_["})
    parts[::2] = [html.escape(part, quote=False).translate(escapes) for part in parts[::2]]
    return "`".join(parts)
