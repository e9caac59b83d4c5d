"""The page of a training run: its learning curve, and its result beside the baseline."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from elman.analysis.report.charts import Line, line_chart
from elman.analysis.report.page import Block, Section, Table, check_page, write_page
from elman.analysis.report.summary import backbone_line, score_rows, shown_score
from elman.data.sources import each_source, is_path
from elman.tasks import find_task
from elman.wording import joined

Rows = list[dict[str, Any]]
# Later training did harm if the best check came within this share of the steps, and the last is this much worse.
_EARLY, _WORSE = 2 / 3, 1.03
_NAMED = 3  # of the data's files


def training_reporter(path: str | os.PathLike[str], data: Any = None) -> Callable[..., None]:
    """Returns a function that writes the page from `Model.info()`, the curve and the model's path."""
    check_page(path)
    return partial(_write, path, [Path(one).resolve().name for one in each_source(data) if is_path(one)])


def _write(
    path: str | os.PathLike[str],
    files: list[str],
    facts: dict[str, Any],
    curve: Rows,
    saved: Path | None = None,
) -> None:
    task, training = facts["task"], facts["training"]
    score = f"validation {training.get('score', 'loss')}"
    rows = [row for row in curve if row.get("fold") == curve[-1].get("fold")]  # the last stage
    sections = [Section("Learning curve", _charts(training, rows))]
    if figures := training.get("folds") or training.get("figures"):
        heading = (
            "The mean of the folds' validation scores" if training.get("folds") else "On the validation data"
        )
        sections.append(Section(heading, [_scores(figures)]))
    named = files if len(files) <= _NAMED else [files[0], f"{len(files) - 1:,} more"]
    write_page(
        path,
        f"Training a {task} model on {joined(named)}" if files else f"Training a {task} model",
        [*_against_baseline(task, training), *_describe_run(training, rows)],
        sections,
        subtitle=f"{saved.name}: {backbone_line(facts)}" if saved else backbone_line(facts),
        figures={
            score: training["valid_loss"],
            "steps": training["steps"],
            "epochs": training["epochs"],
            "seconds of training": round(rows[-1]["seconds"]) if rows else 0,
        },
    )


def _against_baseline(task: str, training: dict[str, Any]) -> list[str]:
    if figures := training.get("folds") or training.get("figures"):
        if not (baseline := figures.get("baseline")):
            return []
        key, beaten = find_task(task).ranked_by[0], find_task(task).baseline_wins(figures)
        name, ours, theirs = key.replace("_", " "), figures[key], baseline[key]
    else:
        baseline = training["baseline"]
        name, ours, theirs = "loss in nats per token", training["valid_loss"], baseline["valid_loss"]
        beaten = theirs < ours
    verb = "loses to" if beaten else "ties with" if ours == theirs else "beats"
    return [
        f"The model {verb} the {baseline['name']} baseline: its validation {name} is {shown_score(ours)}, "
        f"against {shown_score(theirs)}."
    ]


def _describe_run(training: dict[str, Any], rows: Rows) -> list[str]:
    steps, best = training["steps"], training["best_step"]
    checks = [row["valid_loss"] for row in rows if "valid_loss" in row]
    lines = [f"The weights kept are from step {best:,} of {steps:,}."]
    if training["ended"] == "interrupted":
        lines.append("The run was interrupted.")
    elif training["ended"] == "diverged":
        lines.append("The run diverged.")
    elif best < _EARLY * steps and checks and checks[-1] > _WORSE * training["valid_loss"]:
        lines.append(
            "Validation got worse after that. If it is overfitting, more data or more --dropout may help."
        )
    return lines


def _charts(training: dict[str, Any], rows: Rows) -> list[Block]:
    def line(label: str, key: str, colour: int) -> Line:
        having = [row for row in rows if key in row]
        return Line(label, [row["step"] for row in having], [row[key] for row in having], colour=colour)

    train, valid = line("training", "loss", 0), line("validation", "valid_loss", 1)
    marks = {"kept": training["best_step"]}
    caption = (
        "The training loss is a running mean. It includes any dropout or other noise that training adds."
    )
    if score := training.get("score"):
        charts = [
            line_chart("Training loss", [train], "step", "loss", caption=caption),
            line_chart(f"Validation {score}", [valid], "step", score, marks=marks),
        ]
    else:
        lines = [train, valid]
        if baseline := training.get("baseline"):
            level = [baseline["valid_loss"]] * 2
            lines.append(Line(baseline["name"], [0, training["steps"]], level, dashed=True, colour=4))
        charts = [line_chart("Loss", lines, "step", "loss", marks=marks, caption=caption)]
    return [*charts, line_chart("Learning rate", [line("", "learning_rate", 0)], "step", "rate")]


def _scores(figures: dict[str, Any]) -> Table:
    header, *rows = score_rows(figures)
    return Table(header, [list(map(shown_score, row)) for row in rows])
