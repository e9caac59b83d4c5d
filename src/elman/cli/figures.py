"""A task's scores beside its baselines', as `train` and `eval` print them."""

from typing import Any

from elman.analysis.report.summary import shown_score
from elman.cli.output import print_rows
from elman.tasks import offered, score_rows


def print_figures(task: str, figures: dict[str, Any]) -> None:
    _print_table(score_rows(figures))
    describe = offered(task, "details")
    if details := describe and describe(figures):
        print()
        _print_table(details)


def _print_table(rows: list[list[Any]]) -> None:
    print_rows([list(map(shown_score, row)) for row in rows])
