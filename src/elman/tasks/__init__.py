"""A task is one module and one line in `TASKS`. It imports torch only to train."""

from __future__ import annotations

from importlib import import_module
from typing import Any, Protocol, cast

from elman.bundle.file import Bundle
from elman.errors import ElmanError
from elman.training.job import Job
from elman.training.options import Options

TASKS = {
    "text": "elman.tasks.text",
}


class Task(Protocol):
    """What a task's module holds."""

    OPTIONS: type[Options]

    def prepare(self, data: Any, options: Any, deadline: float) -> Job:
        """Reads the data, and builds a network that suits it and the time left."""

    def evaluate(self, bundle: Bundle, data: Any, encoding: str) -> dict[str, Any]:
        """The model's figures on the data, with a baseline's under "baseline"."""


def find_task(name: str) -> Task:
    if name not in TASKS:
        raise ElmanError(f"The task must be one of: {', '.join(TASKS)}. It is {name!r}.")
    return cast(Task, import_module(TASKS[name]))
