"""A task's scores beside its baselines', as `train` and `eval` print them."""

from typing import Any

from elman.cli.output import print_rows
from elman.tasks import find_task


def print_figures(task: str, figures: dict[str, Any]) -> None:
    names = [name for name, value in figures.items() if isinstance(value, float)]
    baselines = [*filter(None, [figures.get("baseline")]), *figures.get("other_baselines", ())]
    rows = [
        (label, *(_show(scores[name]) if name in scores else "" for name in names))
        for label, scores in [("model", figures), *((baseline["name"], baseline) for baseline in baselines)]
    ]
    print_rows([(f"{figures['count']:,} {figures['unit']}", *names), *rows])
    describe = getattr(find_task(task), "details", None)
    if details := describe and describe(figures):
        print()
        print_rows(details)


def _show(value: float) -> str:
    return f"{value:.4f}" if value == 0 or 1e-3 <= abs(value) < 1e9 else f"{value:.3e}"
