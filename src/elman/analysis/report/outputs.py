"""The files that `predict` can write beside its result."""

from __future__ import annotations

from importlib import import_module
from typing import Any

# (task, option): (module, function). The function takes the path, and returns what the task calls to write it.
_WRITERS = {
    ("forecast", "plot"): ("forecast", "drawing"),
    ("translate", "plot"): ("attention", "drawing"),
    ("caption", "report"): ("captions", "writing"),
}


def with_writers(task: str, options: dict[str, Any]) -> dict[str, Any]:
    """The options, with a writer in place of each path. So a task draws without knowing how."""
    return options | {
        option: getattr(import_module(f"elman.analysis.report.{module}"), function)(options[option])
        for (owner, option), (module, function) in _WRITERS.items()
        if owner == task and options.get(option)
    }
