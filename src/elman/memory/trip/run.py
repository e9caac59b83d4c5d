"""One run of a trip: train a fresh network, test it, and give a verdict."""

from __future__ import annotations

import logging
import math
import time
from typing import Any

from elman.errors import DivergedError, ElmanError
from elman.memory.trip.job import GOOD_ENOUGH, TripJob
from elman.memory.trip.options import Trial
from elman.memory.trip.summary import SOLVED, Row
from elman.training.device import find_device, seeded_session
from elman.training.loop import fit
from elman.training.room import within_memory

log = logging.getLogger("elman")
LATER = 500  # the position at which the first step that matters is tested
_TEST_SAMPLES = 1024
_UNSEEN_SAMPLES = 256


def run(trial: Trial, deadline: float, show_progress: bool) -> Row:
    began = time.monotonic()
    with within_memory(find_device(trial.options.device)), seeded_session(trial.options):
        job = TripJob(trial, deadline)
        try:
            outcome = fit(job, show_progress)
        except DivergedError:
            outcome = {"ended": "diverged", "steps": job.steps}
        if outcome["ended"] == "interrupted":
            raise KeyboardInterrupt
        job.network.eval()
        samples = job.judge.checked(job.draw("test", _TEST_SAMPLES))
        scores = job.judge.scores(job.guesses(samples), samples)
        verdict = _verdict(scores["accuracy"], outcome, job.plan.budget.steps)
        unseen = _unseen(job) if verdict == "solved" else []
    return {
        "task": trial.task.name,
        "cell": trial.cell.name,
        "hidden": job.shape.hidden,
        "layers": job.shape.layers,
        "initialize": trial.initialize,
        "seed": trial.options.seed,
        "items": trial.items,
        "distance": trial.distance,
        "verdict": verdict,
        **scores,
        "unseen": unseen,
        "weights": job.weights,
        "steps": outcome["steps"],
        "diverged": outcome["ended"] == "diverged",
        "seconds": time.monotonic() - began,
    }


def _verdict(accuracy: float, outcome: dict[str, Any], steps: int) -> str:
    if accuracy >= SOLVED:
        return "solved"
    ended_itself = outcome["ended"] == "diverged" or outcome.get("valid_loss", math.inf) <= GOOD_ENOUGH
    return "failed" if ended_itself or outcome["steps"] == steps else "out of time"


def _unseen(job: TripJob) -> list[Row]:
    """Scores at distances, and at a position, that training never showed."""
    trial = job.trial
    tests: list[tuple[int, int | None]] = [(distance, None) for distance in trial.unseen_distances]
    tests += [(trial.distance, LATER)] if trial.task.takes("start") else []
    rows = []
    for distance, start in tests:
        try:
            samples = job.judge.checked(job.draw("unseen", _UNSEEN_SAMPLES, distance, start))
        except ElmanError as error:  # a user's task need not make sense at every distance
            log.warning(f"The extra test at distance {distance:,} is left out. {error}")
            continue
        rows.append({"distance": distance, "start": start} | job.judge.scores(job.guesses(samples), samples))
    return rows
