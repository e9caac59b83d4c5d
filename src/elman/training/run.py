"""A run: one call of `elman.train`, from meeting its other processes to its last stage.

A run trains one job, the model's. With --folds it first trains a job for each fold; with --refit it then trains
that job further. Each of these is a stage.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, cast

import numpy as np

from elman.errors import ElmanError
from elman.runtime.model_file import Bundle
from elman.training.checkpoint import Checkpoint, Identity, differences, identify
from elman.training.device import find_device, seeded
from elman.training.files import Recorder, RunFiles
from elman.training.job import Foldable, Job, Refittable
from elman.training.loop import fit
from elman.training.measured import begun_in_format, recording
from elman.training.memory_budget import watching_memory, within_memory
from elman.training.options import Options
from elman.training.progress import open_progress, silence
from elman.training.ranks import among, join, ranks


def run(
    task: str,
    data: Any,
    keywords: dict[str, Any],
    options: Options,
    prepare: Callable[[Any, Any, float], Job],
    deadline: float,
    files: RunFiles,
    progress: bool,
) -> tuple[Bundle, dict[str, Any], list[dict[str, Any]]]:
    """Trains or resumes, and returns the model's bundle, how training went, and the learning curve.

    `keywords` are the `options` as they were given. `prepare` is the task's, and makes its job.
    """
    device = find_device(options.device)
    with among(join(device)), within_memory(device), seeded(options), ExitStack() as stack:
        if ranks().rank:
            stack.enter_context(silence())
        identity: Identity = {}
        if files.output or ranks().count > 1:  # sizes and batches follow the kind of device
            identity = identify(task, data, keywords | {"device": device.type}, files.output)
        _check_ranks_agree(identity, options)
        recorder = Recorder(Checkpoint(identity)) if ranks().rank else files.start(identity, options)
        record = recorder.record = ranks().broadcast(recorder.record)
        stack.enter_context(begun_in_format(record.began_in_format))
        with recording(record.measured.setdefault("model", [])), watching_memory():
            job = prepare(data, options, deadline - record.seconds)
        if record.before_refit:
            outcome = record.before_refit["outcome"]
        elif folds := getattr(options, "folds", None):
            job, outcome = _cross_validate(cast(Foldable, job), folds, progress, recorder)
        else:
            outcome = fit(job, progress, recorder)
        if getattr(options, "refit", None) and outcome["ended"] == "finished":
            outcome = _refit(cast(Refittable, job), outcome, progress, recorder)
        return job.bundle(), outcome, record.curve


def _check_ranks_agree(identity: Identity, options: Options) -> None:
    first, *others = ranks().all_gather(identity)
    for rank, other in enumerate(others, 1):
        if changed := differences(first, other, options):
            raise ElmanError(
                f"Rank {rank} was started with different options or data from rank 0: {'; '.join(changed)}. "
                "Give every machine the same command and a copy of the same files."
            )


def _cross_validate(
    job: Foldable, folds: int, progress: bool, recorder: Recorder
) -> tuple[Job, dict[str, Any]]:
    """Trains each fold and then `job`, in equal shares of the time. A fold that ends early is returned instead."""
    with open_progress(
        progress
    ) as shown:  # first, so that a misread file is seen without waiting for the folds
        for line in job.describe():
            shown.say(line)
    scores = recorder.record.folds
    for number in range(len(scores), folds):
        now, recorder.fold = time.monotonic(), number + 1
        with recording(recorder.record.measured.setdefault(f"fold {recorder.fold}", [])):
            fold = job.fold(number, now + (job.plan.budget.deadline - now) / (folds + 1 - number))
        outcome = fit(fold, progress, recorder)
        if outcome["ended"] != "finished":
            return fold, outcome
        scores.append(fold.bundle().settings["training"]["figures"])
    recorder.fold = None
    return job, fit(job, progress, recorder, "The model itself.") | {"folds": mean_of_folds(scores)}


def _refit(job: Refittable, outcome: dict[str, Any], progress: bool, recorder: Recorder) -> dict[str, Any]:
    """Trains on the validation data too. The scores stay those from before, when it was still held out."""
    record = recorder.record
    if not record.before_refit:
        record.before_refit = {"outcome": outcome, "validated": job.judge_and_keep()}
    job.refit(record.before_refit["validated"])
    recorder.adds_points = False  # its validation loss is no longer one
    more = fit(job, progress, recorder, "Refitting, on the validation rows too.")
    return outcome | {"ended": more["ended"], "refit_steps": more["steps"]}


def mean_of_folds(scores: list[dict[str, Any]]) -> dict[str, Any]:
    """The means, in the form of one fold's figures, and each fold's under "each"."""

    def means(rows: list[dict[str, Any]]) -> dict[str, float]:
        names = [name for name in rows[0] if all(isinstance(row.get(name), float) for row in rows)]
        return {name: float(np.mean([row[name] for row in rows])) for name in names}

    baselines = [fold["baseline"] for fold in scores]
    best = " or ".join(dict.fromkeys(baseline["name"] for baseline in baselines))  # each fold has its own
    return means(scores) | {
        "count": sum(fold["count"] for fold in scores),
        "unit": scores[0]["unit"],
        "baseline": {"name": best, **means(baselines)},
        "each": [means([fold]) for fold in scores],
    }
