"""A task's scores beside its baselines', as `train` and `eval` print them."""

from typing import Any

from elman.analysis.report.summary import score_rows, shown_score
from elman.cli.output import print_rows
from elman.tasks.model import Model


def print_figures(model: Model, figures: dict[str, Any]) -> None:
    _print_table(score_rows(figures))
    if details := model.detail_rows(figures):
        print()
        _print_table(details)


def _print_table(rows: list[list[Any]]) -> None:
    print_rows([list(map(shown_score, row)) for row in rows])
