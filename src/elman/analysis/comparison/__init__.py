"""Trains several backbones on one task, at equal parameters and in equal time."""

from __future__ import annotations

import logging
import os
import re
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from elman.analysis.comparison.entrants import Entrant, enter, read_lengths, read_parameters
from elman.analysis.comparison.verdict import verdict
from elman.analysis.report.compare import write
from elman.analysis.report.page import check_page
from elman.errors import DivergedError, ElmanError
from elman.models.config import Core
from elman.tasks import find_task
from elman.tasks.model import Model
from elman.tasks.train import train
from elman.training.budget import DEFAULT_MINUTES
from elman.training.destination import check_destination, check_rereadable, spare_name
from elman.training.job import Job
from elman.training.ranks import launched

log = logging.getLogger("elman")
_SCORING_SHARE = 0.05  # of the run, kept for scoring the models and for the page
_LEAST_SHARE = 0.5  # of the run goes to training, however long the sizing and timing took


def compare(
    task: str,
    data: Any,
    *,
    cell: str | Core | Sequence[str | Core] | None = None,
    parameters: int | str | None = None,
    lengths: int | str | Sequence[int | str] | None = None,
    keep: str | os.PathLike[str] | None = None,
    report: str | os.PathLike[str] | None = None,
    progress: bool = True,
    **options: Any,
) -> dict[str, Any]:
    """Train each backbone in turn, and return their quality, speed and costs as plain data.

        result = elman.compare("text", "plays.txt", cell=["gru", "transformer"], minutes=4)
        result["verdict"], result["backbones"][0]["scores"]

    The other options are those of `elman train`. `minutes` is for the whole run, and is shared equally. All get
    as many weights as the first would in `elman train`, or `parameters`. `keep` is a folder for the models.
    """
    began = time.monotonic()
    entrants, measured = enter(task, cell, options), read_lengths(lengths)
    settings = entrants[0].settings()
    wanted = read_parameters(parameters, settings)
    if launched().count > 1:
        raise ElmanError("`elman compare` times one process. Start it without torchrun.")
    check_rereadable(data, settings.valid)
    if report is not None:
        check_page(report, data, settings.valid)
    files = [] if keep is None else _model_files(Path(keep), entrants, data, settings.valid)

    from elman.analysis.comparison.costs import costs
    from elman.analysis.comparison.sizing import first_job, matched, weights_of

    total = None if settings.steps or settings.epochs else 60 * (settings.minutes or DEFAULT_MINUTES)
    if progress:
        log.warning(
            f"Sizing and timing {len(entrants)} backbones. Other programs that are running will skew the times."
        )
    job = first_job(entrants[0], data, total and total / len(entrants))
    wanted = wanted or weights_of(job)
    sized = [matched(entrant, data, wanted, job) for entrant in entrants]
    rows = [one.facts() | {"costs": costs(one, measured)} for one in sized]
    each = total and _training_seconds(total, time.monotonic() - began) / len(sized)

    def run(at: int) -> Model:
        if progress:
            log.warning(f"\n{at + 1} of {len(sized)}: {entrants[at].name}")
        own: dict[str, Any] = sized[at].options | {"minutes": each and each / 60}
        model = train(task, data, progress=progress, **own)
        if files:
            model.save(spare_name(files[at], model.training["ended"]))
        return model

    figures = _fill_in(rows, run, job, timed=bool(each))
    name, best = find_task(task).ranked_by
    baseline = figures.get("baseline")
    result = {
        "task": task,
        "ranked_by": name,
        "better": "lower" if best is min else "higher",
        "validated_on": f"{figures['count']:,} {figures['unit']}" if figures else None,
        "parameters": wanted,
        "seconds_each": each,
        "unit": job.plan.unit,
        "baseline": baseline and {"name": baseline["name"], "scores": _scores(baseline)},
        "backbones": rows,
    }
    result = {"verdict": verdict(result)} | result
    if report is not None:
        write(report, result)
    return result


def _training_seconds(total: float, used: float) -> float:
    return max(_LEAST_SHARE * total, (1 - _SCORING_SHARE) * total - used)


def _fill_in(
    rows: list[dict[str, Any]], run: Callable[[int], Model], job: Job, timed: bool
) -> dict[str, Any]:
    """Trains each row's backbone and notes how it went. Gives the last figures, which hold the baseline's."""
    figures: dict[str, Any] = {}
    for at, row in enumerate(rows):
        try:
            model = run(at)
            figures = _figures(model, job)
            row |= _outcome(model, job) | {"scores": _scores(figures)}
            row["stopped_early"] = timed and row["steps"] >= job.plan.budget.steps
        except DivergedError as error:
            log.warning(str(error))
            row["ended"] = "diverged"
        except ElmanError as error:
            if at == 0:
                raise
            log.warning(str(error))  # the others' results are worth having
            row["ended"] = "stopped by an error"
        except KeyboardInterrupt:  # outside the training loop, which ends well by itself
            row["ended"] = "interrupted"
        if row["ended"] == "interrupted":
            break
    return figures


def _model_files(folder: Path, entrants: list[Entrant], *inputs: Any) -> list[Path]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ElmanError(f"--keep takes a folder, and cannot make {folder}: {error.strerror}.") from error
    # A cell made in Python may have any name.
    files = [folder / f"{re.sub(r'[^A-Za-z0-9_]', '-', one.name)}.elman" for one in entrants]
    for file in files:
        check_destination(file, *inputs, flag="--keep")
    return files


def _figures(model: Model, job: Job) -> dict[str, Any]:
    """On the same data for all. A task that samples it to suit a model's speed can `judge` them again."""
    judge = getattr(job, "judge", None)
    return judge(model.bundle) if judge else model.training.get("folds") or model.training["figures"]


def _scores(figures: dict[str, Any]) -> dict[str, float]:
    return {name: value for name, value in figures.items() if isinstance(value, float)}


def _outcome(model: Model, job: Job) -> dict[str, Any]:
    record = model.training
    curve = [point for point in model.curve if "fold" not in point]
    last = curve[-1] if curve else None  # a run that is broken off at once has drawn nothing
    return {
        **{name: record[name] for name in ("ended", "steps", "epochs")},
        "seconds": last and last["seconds"],
        "speed": last and last["epoch"] * job.plan.units_an_epoch / max(last["seconds"], 1e-3),
        "curve": [{name: point[name] for name in ("seconds", "loss")} for point in curve],
        "model": model.path and str(model.path),
    }
