"""A task's scores beside its baselines', as `train` and `eval` print them."""

from typing import Any

from elman.analysis.report.summary import score_rows, shown_score
from elman.cli.output import print_rows
from elman.tasks.model import Model


def heading(figures: dict[str, Any]) -> str:
    """Says whether the scores are a test. `trained_on` is absent where a model cannot tell."""
    unit, trained = figures["unit"], figures.get("trained_on")
    if trained:
        return f"Not a test: the model was trained on {trained:,} of these {unit}."
    if validated := figures.get("validated_on"):
        return f"Validation scores, not a test: {validated:,} of these {unit} chose the model's weights."
    return "On the test data:" if trained == 0 else "On the test data, if training saw none of it:"


def print_figures(model: Model, figures: dict[str, Any]) -> None:
    _print_table(score_rows(figures))
    if details := model.detail_rows(figures):
        print()
        _print_table(details)


def _print_table(rows: list[list[Any]]) -> None:
    print_rows([list(map(shown_score, row)) for row in rows])
