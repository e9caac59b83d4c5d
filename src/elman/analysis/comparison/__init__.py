"""Trains several backbones on one task, at equal parameters and in equal time."""

from __future__ import annotations

import logging
import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from elman.analysis.comparison.candidates import Candidate, read_candidates, read_lengths, read_parameters
from elman.analysis.comparison.report import verdict, write
from elman.analysis.report.page import reserve_page
from elman.errors import DivergedError, ElmanError
from elman.models.config import Core
from elman.outputs import check_output, each_input, input_paths, unused_name
from elman.tasks import find_task
from elman.tasks.model import Model
from elman.tasks.train import train
from elman.training.job import DEFAULT_MINUTES, Job
from elman.training.ranks import launched

log = logging.getLogger("elman")
_SCORING_SHARE = 0.05  # of the run, kept for scoring the models and for the page
_MIN_TRAINING_SHARE = 0.5  # of the run, however long the sizing and timing took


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
    """Train several backbones at equal parameters and in equal time, and return their quality, speed and costs.

        result = elman.compare("text", "plays.txt", cell=["gru", "transformer"], minutes=4)
        result["verdict"], result["backbones"][0]["scores"]

    The scores are validation scores.

    Args:
        task: As for `elman.train`.
        data: As for `elman.train`. It is read several times, so it cannot be a pipe or an open file.
        cell: 2 to 8 cells or baseline backbones. Default: the task's cell, "transformer" and "feedforward".
        parameters: The size of each model, such as "500k". Default: what `elman.train` would give the first.
        lengths: The sequence lengths at which to measure the cost per token. Default: 64, 256, 1024 and 4096.
        keep: A folder in which to save the models. No file in it is replaced.
        report: Where to write an HTML page of charts.
        progress: Whether to show progress on standard error.
        options: Those of `elman.train`. `minutes` is for the whole run, and is shared equally.
    """
    began = time.monotonic()
    candidates, measured = read_candidates(task, cell, options), read_lengths(lengths)
    settings = candidates[0].settings()
    wanted = read_parameters(parameters, settings)
    if launched().count > 1:
        raise ElmanError("`elman compare` times one process. Start it without torchrun.")
    _check_rereadable(data, settings.valid)
    with reserve_page(report, data, settings.valid):
        files = [] if keep is None else _model_files(Path(keep), candidates)
        result = _run(candidates, data, wanted, measured, files, began, progress)
        if report is not None:
            write(report, result)
    return result


def _run(
    candidates: list[Candidate],
    data: Any,
    wanted: int | None,
    lengths: list[int],
    files: list[Path],
    began: float,
    progress: bool,
) -> dict[str, Any]:
    from elman.analysis.comparison.costs import costs
    from elman.analysis.comparison.sizing import first_job, matched, weights_of

    task, settings = candidates[0].task, candidates[0].settings()
    total = None if settings.steps or settings.epochs else 60 * (settings.minutes or DEFAULT_MINUTES)
    if progress:
        log.warning(
            f"Sizing and timing {len(candidates)} backbones. Other programs that are running will skew the times."
        )
    job = first_job(candidates[0], data, total and total / len(candidates))
    wanted = wanted or weights_of(job)
    sized = [matched(candidate, data, wanted, job) for candidate in candidates]
    rows = [one.facts() | {"costs": costs(one, lengths)} for one in sized]
    each = total and _training_seconds(total, time.monotonic() - began) / len(sized)

    def run(at: int) -> Model:
        if progress:
            log.warning(f"\n{at + 1} of {len(sized)}: {candidates[at].name}")
        own: dict[str, Any] = sized[at].options | {"minutes": each and each / 60}
        model = train(task, data, progress=progress, **own)
        if files:
            files[at].parent.mkdir(parents=True, exist_ok=True)
            model.save(unused_name(files[at]))
        return model

    figures = _train_each(rows, run, job, timed=bool(each))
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
    return {"verdict": verdict(result)} | result


def _check_rereadable(*inputs: Any) -> None:
    if any(isinstance(one, Iterator) for one in each_input(inputs)) or any(
        map(Path.is_fifo, input_paths(inputs))
    ):
        raise ElmanError(
            "The data is read several times, which a pipe or an open file cannot be. Give a path."
        )


def _training_seconds(total: float, used: float) -> float:
    return max(_MIN_TRAINING_SHARE * total, (1 - _SCORING_SHARE) * total - used)


def _train_each(
    rows: list[dict[str, Any]], run: Callable[[int], Model], job: Job, timed: bool
) -> dict[str, Any]:
    """Trains each row's backbone and records the outcome. Returns the last figures, which include the baseline's."""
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
        except KeyboardInterrupt:  # outside the training loop, which handles it by itself
            row["ended"] = "interrupted"
        if row["ended"] == "interrupted":
            break
    return figures


def _model_files(folder: Path, candidates: list[Candidate]) -> list[Path]:
    # A cell made in Python may have any name.
    files = [folder / f"{re.sub(r'[^A-Za-z0-9_]', '-', one.name)}.elman" for one in candidates]
    # The folder is made with the first model, so that a refused run leaves nothing behind.
    existing = next(one for one in (folder, *folder.absolute().parents) if os.path.lexists(one))
    if not existing.is_dir():
        raise ElmanError(f"--keep takes a folder, but {existing} is a file.")
    check_output(unused_name(existing / files[0].name), flag="--keep", kind="model")
    return files


def _figures(model: Model, job: Job) -> dict[str, Any]:
    """Scores on the same validation data for all. A job that subsamples it by a model's speed has `judge`."""
    judge = getattr(job, "judge", None)
    return judge(model.bundle) if judge else model.training.get("folds") or model.training["figures"]


def _scores(figures: dict[str, Any]) -> dict[str, float]:
    return {name: value for name, value in figures.items() if isinstance(value, float)}


def _outcome(model: Model, job: Job) -> dict[str, Any]:
    record = model.training
    curve = [point for point in model.curve if "fold" not in point]
    last = curve[-1] if curve else None  # a run that is interrupted at once has no curve
    return {
        **{name: record[name] for name in ("ended", "steps", "epochs")},
        "seconds": last and last["seconds"],
        "speed": last and last["epoch"] * job.plan.units_per_epoch / max(last["seconds"], 1e-3),
        "curve": [{name: point[name] for name in ("seconds", "loss")} for point in curve],
        "model": model.path and str(model.path),
    }
