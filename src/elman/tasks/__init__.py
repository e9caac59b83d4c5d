"""A task is one package and one line in `TASKS`. Importing it imports no torch.

Its docstring, which says what DATA is, shows in `elman train TASK --help`. Beside what `Task` lists, a module
holds whichever of these it can offer:

    predict(bundle, runtime, data, encoding)         what `Model.predict` returns
    predict_text(bundle, runtime, data, encoding)    what `elman predict` prints
    stream(bundle, runtime)                          what `Model.stream` returns
    streams(bundle, runtime, count)                  and `Model.streams`
    watcher(bundle, runtime)                         answers the lines of `elman stream`
    details(figures) -> rows                         printed under the scores, as a confusion matrix is
    facts(bundle) -> dict                            adds to what `Model.info` says
    NOT_EXPORTED                                     why the network is of no use on its own
    PREDICTS_SEVERAL                                 true if `elman predict` takes several files

Any of them, and `evaluate`, may take options of its own as keyword-only arguments. The package's module `probing`
shows the model to `elman probe`.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import fields
from importlib import import_module
from inspect import signature
from typing import Any, Protocol, cast

from elman.errors import ElmanError
from elman.options import as_flag
from elman.runtime.model_file import Bundle
from elman.training.job import Job
from elman.training.options import Options
from elman.wording import joined

TASKS = {
    "text": "elman.tasks.text",
    "regress": "elman.tasks.regress",
    "forecast": "elman.tasks.forecast",
    "classify": "elman.tasks.classify",
    "tag": "elman.tasks.tag",
    "translate": "elman.tasks.translate",
    "caption": "elman.tasks.caption",
}
_UNTRAINED = "elman.tasks.layer"  # serves a bare or imported stack


class Task(Protocol):
    """What a task's module holds."""

    OPTIONS: type[Options]
    RANKED_BY: tuple[str, Callable[..., Any]]  # the figure that says who wins, and `min` or `max`

    def prepare(self, data: Any, options: Any, deadline: float) -> Job:
        """Reads the data, and builds a network that suits it and the time left.

        The job's bundle may hold, in settings["training"]["figures"], what `evaluate` would give on the
        validation data. `elman train` then prints that in place of the baseline's loss.
        """

    def evaluate(self, bundle: Bundle, data: Any, encoding: str) -> dict[str, Any]:
        """The model's figures on the data: its scores as floats, and the "count" of "unit"s scored.

        The best baseline's scores are under "baseline", with its "name", and any others in "other_baselines".
        """


def find_task(name: str) -> Task:
    if not isinstance(name, str) or name not in TASKS:
        raise ElmanError(f"The task comes first, and must be one of: {', '.join(TASKS)}. It is {name!r:.60}.")
    return cast(Task, import_module(TASKS[name]))


def offered(task: str, name: str) -> Any:
    """One of the things that a task's module may hold, or None."""
    return getattr(import_module(TASKS.get(task, _UNTRAINED)), name, None)


def ask(task: str, function: str, *arguments: Any, **options: Any) -> Any:
    """Calls one of a task's functions with those options that are set, or says what the task lacks."""
    found = offered(task, function)
    if not found:
        able = [name for name in ("predict", "evaluate", "stream") if offered(task, name)]
        wanted = {"watcher": "stream", "streams": "stream", "predict_text": "predict"}.get(function, function)
        raise ElmanError(f"A {task} model cannot {wanted}. It can {joined(able)}.")
    return _call(task, found, arguments, options)


def subject_of(bundle: Bundle, data: Any, encoding: str, **options: Any) -> Any:
    """What the probes study, from the task's module `probing`, which imports torch."""
    module = import_module(TASKS.get(bundle.task, _UNTRAINED) + ".probing")
    return _call(bundle.task, module.subject, (bundle, data, encoding), options)


def _call(
    task: str, function: Callable[..., Any], arguments: tuple[Any, ...], options: dict[str, Any]
) -> Any:
    given = {name: value for name, value in options.items() if value is not None and value is not False}
    for name in given.keys() - signature(function).parameters.keys():
        flag = as_flag(name)
        if task in TASKS and name in {field.name for field in fields(find_task(task).OPTIONS)}:
            raise ElmanError(f"{flag} does not apply to a trained {task} model. Give it in training.")
        raise ElmanError(f"{flag} does not apply to a {task} model.")
    return function(*arguments, **given)


def baseline_wins(task: str, figures: dict[str, Any]) -> bool:
    if not figures.get("baseline"):
        return False
    name, best = find_task(task).RANKED_BY
    return bool(best(figures[name], figures["baseline"][name]) != figures[name])


def score_rows(figures: dict[str, Any]) -> list[list[Any]]:
    """What `evaluate` gives, as a header and then a row for the model and for each baseline."""
    names = [name for name, value in figures.items() if isinstance(value, float)]
    baselines = [*filter(None, [figures.get("baseline")]), *figures.get("other_baselines", ())]
    labelled = [("model", figures), *((baseline["name"], baseline) for baseline in baselines)]
    rows = [[label, *map(scores.get, names)] for label, scores in labelled]
    return [[f"{figures['count']:,} {figures['unit']}", *names], *rows]
