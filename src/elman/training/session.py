"""One run from start to end: its processes, its files, and its stages."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, cast

from elman.errors import ElmanError
from elman.runtime.model_file import Bundle
from elman.training.checkpoint import Checkpoint, CheckpointFile
from elman.training.destination import Files
from elman.training.device import find_device, seeded_session
from elman.training.distributed import join
from elman.training.folds import Foldable, fit_folds
from elman.training.identity import Identity, differences, identify
from elman.training.job import Job
from elman.training.journal import Journal
from elman.training.loop import fit
from elman.training.measured import begun_in_format, recording
from elman.training.memory_budget import within_memory
from elman.training.options import Options
from elman.training.progress import open_progress
from elman.training.ranks import among, ranks


@contextmanager
def open_session(
    task: str, data: Any, keywords: dict[str, Any], options: Options, files: Files
) -> Iterator[Journal]:
    with ExitStack() as stack:
        device = find_device(options.device)
        stack.enter_context(among(join(device)))
        stack.enter_context(within_memory(device))
        stack.enter_context(seeded_session(options))
        first = ranks().rank == 0
        if not first:
            stack.enter_context(silence())
        checkpoints = CheckpointFile(files.output) if files.output else None
        # Sizes and batches follow the kind of device.
        given = keywords | {"device": device.type}
        identity = identify(task, data, given, files.output) if checkpoints or ranks().count > 1 else {}
        _check_alike(identity)
        resumes = first and files.resume
        record = ranks().first(
            checkpoints.resume(identity) if checkpoints and resumes else Checkpoint(identity)
        )
        stack.enter_context(begun_in_format(record.began_in_format))
        yield Journal(record, checkpoints, files.log) if first else Journal(record)


def run_stages(
    prepare: Callable[[float], Job], options: Options, deadline: float, progress: bool, journal: Journal
) -> tuple[Bundle, dict[str, Any]]:
    """Trains any folds and then the model. `prepare` makes the job that must end by a deadline."""
    with recording(journal.record.measured.setdefault("model", [])):
        job = prepare(deadline - journal.record.seconds)
    if folds := getattr(options, "folds", None):
        job, outcome = _fit_with_folds(cast(Foldable, job), folds, progress, journal)
    else:
        outcome = fit(job, progress, journal)
    return job.bundle(), outcome


def _fit_with_folds(
    job: Foldable, folds: int, progress: bool, journal: Journal
) -> tuple[Job, dict[str, Any]]:
    """What was read is said first, so that a mistake in it does not have to wait for the folds."""
    with open_progress(progress) as shown:
        for line in job.describe():
            shown.say(line)

    def fit_one(stage: Job) -> dict[str, Any]:
        return fit(stage, progress, journal, "The model itself." if stage is job else "")

    return fit_folds(job, folds, fit_one, journal)


def _check_alike(identity: Identity) -> None:
    first, *others = ranks().each(identity)
    for rank, other in enumerate(others, 1):
        if changed := differences(first, other):
            raise ElmanError(
                f"Rank {rank} was started otherwise than rank 0: {'; '.join(changed)}. "
                "Give every machine the same command and a copy of the same files."
            )


@contextmanager
def silence() -> Iterator[None]:
    log = logging.getLogger("elman")
    was, log.disabled = log.disabled, True
    try:
        yield
    finally:
        log.disabled = was
