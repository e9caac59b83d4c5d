"""A model in a few labelled lines, for the terminal and for a notebook."""

from __future__ import annotations

from html import escape
from typing import Any

Rows = list[tuple[str, str]]
_LISTED = 20  # of a model's classes, tags or columns


def backbone_line(facts: dict[str, Any]) -> str:
    size = "{layers} x {hidden} units"
    if "encoder_layers" in facts:
        size = "{encoder_layers} x {hidden} units in the encoder and {layers} x {hidden} in the decoder"
    return f"{facts['cell']}, {size.format(**facts)}, {facts['parameters']:,} parameters"


def summary_rows(facts: dict[str, Any]) -> Rows:
    """From the result of `Model.info`."""
    rows = [(name.replace("_", " "), _show(value)) for name, value in facts.items() if name != "training"]
    try:
        return rows + (training_rows(facts["training"]) if "training" in facts else [])
    except (KeyError, TypeError, ValueError):  # another program's record, in a shape of its own
        return [*rows, ("training", "not in elman's form: see --json")]


def training_rows(training: dict[str, Any]) -> Rows:
    ended = "" if training["ended"] == "finished" else f", then {training['ended']}"
    score = f"{training['valid_loss']:.4f} at step {training['best_step']:,}"
    epochs = f"{training['epochs']:.2g}" if training["epochs"] < 0.95 else f"{training['epochs']:,.1f}"
    rows = [
        ("trained", f"{training['steps']:,} steps ({epochs} epochs){ended}"),
        (f"validation {training.get('score', 'loss')}", score),
    ]
    if baseline := training.get("baseline"):
        rows.append(("baseline", f"{baseline['valid_loss']:.4f} ({baseline['name']}) on the validation data"))
    return rows


def score_rows(figures: dict[str, Any]) -> list[list[Any]]:
    """What `evaluate` gives, as a header and then a row for the model and for each baseline."""
    names = [name for name, value in figures.items() if isinstance(value, float)]
    baselines = [*filter(None, [figures.get("baseline")]), *figures.get("other_baselines", ())]
    labelled = [("model", figures), *((baseline["name"], baseline) for baseline in baselines)]
    rows = [[label, *map(scores.get, names)] for label, scores in labelled]
    return [[f"{figures['count']:,} {figures['unit']}", *names], *rows]


def shown_score(value: Any) -> str:
    """A cell of a table of scores. Four decimals keep a column aligned."""
    if isinstance(value, float):
        return f"{value:.4f}" if value == 0 or 1e-3 <= abs(value) < 1e9 else f"{value:.3e}"
    return f"{value:,}" if isinstance(value, int) else value or ""


def as_html(rows: Rows) -> str:
    row = '<tr><th style="text-align:left">{}</th><td style="text-align:left">{}</td></tr>'
    return f"<table>{''.join(row.format(*map(escape, pair)) for pair in rows)}</table>"


def _show(value: object) -> str:
    if isinstance(value, list):
        first, more = ", ".join(map(str, value[:_LISTED])), len(value) - _LISTED
        return f"{first} and {more:,} more" if more > 0 else first
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:,}" if isinstance(value, int) else str(value)
