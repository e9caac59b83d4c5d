"""The training loop of every task."""

from __future__ import annotations

import logging
import signal
import time
from threading import Event
from typing import Any

from elman.errors import DivergedError
from elman.training import snapshot
from elman.training.budget import rate_scale
from elman.training.job import Trainable
from elman.training.journal import Journal
from elman.training.progress import Progress, Status, open_progress
from elman.training.ranks import ranks
from elman.training.run import Run
from elman.training.signals import deferred

log = logging.getLogger("elman")
_FEW_STEPS = 20
_POINTS = 200  # on the learning curve
_BETWEEN_CHECKS = 3  # times as long as a check takes, at the least, where time is what ends the run


def fit(
    job: Trainable, show_progress: bool, journal: Journal | None = None, title: str = ""
) -> dict[str, Any]:
    """Trains until the budget is spent, leaves the network at its best weights, and says how it went.

    `ended` is "finished", "interrupted" (by Ctrl-C) or "diverged". The journal gets the learning curve and
    checkpoints, and a run that it holds is carried on. A `title` is shown in place of the job's description.
    """
    run, plan, journal = Run(job), job.plan, journal or Journal()
    resumable = ranks().first(journal.checkpoints is not None)
    with (
        open_progress(show_progress) as progress,
        deferred(signal.SIGINT) as interrupt,
        deferred(signal.SIGTERM, resumable) as terminate,
    ):
        for line in [title] if title else job.describe():
            progress.say(line)
        if ranks().count > 1:
            progress.say(f"{ranks().count} processes share each batch.")
        numbers, arrays = journal.take_run()
        if numbers:
            snapshot.restore(run, numbers, arrays)
            progress.say(f"Resuming after step {run.tally.steps:,}, {run.tally.spent:.0%} of the way.")
        else:
            snapshot.start_together(run)
        del arrays
        ended = _advance(run, journal, progress, interrupt, terminate)
    tally = run.tally
    if ended == "terminated":
        log.warning(f"Stopped by a signal at step {tally.steps:,}. Add --resume to the command to carry on.")
        signal.raise_signal(signal.SIGTERM)
        raise SystemExit(128 + signal.SIGTERM)  # the caller's own handler has returned
    journal.record.seconds += tally.seconds
    _report_trouble(run, ended, journal)
    job.network.load_state_dict(run.best_weights)
    return {
        "ended": ended,
        "steps": tally.steps,
        "epochs": tally.steps * plan.units_a_step / plan.units_an_epoch,
        "best_step": tally.best_step,
        "valid_loss": tally.best_loss,
        "learning_rate": plan.learning_rate,
        "weight_decay": plan.weight_decay,
    } | ({} if plan.score == "loss" else {"score": plan.score})


def _advance(run: Run, journal: Journal, progress: Progress, interrupt: Event, terminate: Event) -> str:
    plan, tally, ended = run.job.plan, run.tally, ""
    began, checked = time.monotonic() - tally.seconds, time.monotonic()
    while not ended and tally.spent < 1 and tally.best_loss > plan.good_enough:
        # The last check comes after the last update, and must fit the budget too.
        spent = plan.budget.spent(tally.steps + 1, began, reserve=tally.check_seconds)
        short_of_time = spent > (tally.steps + 1) / plan.budget.steps
        too_soon = short_of_time and time.monotonic() - checked < _BETWEEN_CHECKS * tally.check_seconds
        # The ranks act on the sums of these, and so all alike.
        wishes = [too_soon, journal.checkpoint_is_due(), interrupt.is_set(), terminate.is_set()]
        loss, (spent, put_off, due, interrupted, terminated) = run.find_gradient(
            [0 if ranks().rank else spent, *wishes]
        )
        if ranks().count == 1:  # alone, there is no need to wait a step
            interrupted, terminated = interrupt.is_set(), terminate.is_set()
        before, after = tally.spent, max(tally.spent, spent)
        rate = plan.learning_rate * rate_scale(before, after)
        if not run.update(loss, rate, after):
            ended = "diverged"
            break
        scores = {}
        if int(after * plan.checks) > tally.checks and (after == 1 or not put_off):
            tally.checks = int(after * plan.checks)
            scores["valid_loss"], checked = run.check(), time.monotonic()
        tally.seconds = time.monotonic() - began
        if scores or int(after * _POINTS) > int(before * _POINTS):
            journal.note(_point(run, rate) | scores)
        progress.update(_status(run), run.sample)
        ended = "terminated" if terminated else "interrupted" if interrupted else ""
        if due or ended:
            journal.checkpoint(*snapshot.take(run))
    if ended in ("interrupted", "diverged") and tally.steps:
        run.check()
    return ended or "finished"


def _point(run: Run, rate: float) -> dict[str, Any]:
    plan, tally = run.job.plan, run.tally
    return {
        "step": tally.steps,
        "epoch": tally.steps * plan.units_a_step / plan.units_an_epoch,
        "seconds": round(tally.seconds, 3),
        "learning_rate": rate,
        "loss": tally.recent_loss,
    }


def _status(run: Run) -> Status:
    plan, tally = run.job.plan, run.tally
    speed = tally.steps * plan.units_a_step / max(tally.seconds, 1e-9)
    return Status(
        tally.spent,
        tally.seconds,
        tally.recent_loss,
        tally.valid_loss,
        speed,
        plan.unit,
        plan.score,
    )


def _report_trouble(run: Run, ended: str, journal: Journal) -> None:
    tally, plan = run.tally, run.job.plan
    diverged = f"Training diverged at step {tally.steps + 1:,}"
    advice = f"Try a --learning-rate below {plan.learning_rate:.2g}, or a cell whose state is bounded."
    if not run.best_weights:
        journal.discard(finished=False)
        raise DivergedError(f"{diverged}, before there were any good weights to keep. {advice}")
    if ended != "finished" and not hasattr(run.job, "bundle"):  # an experiment, which keeps no model
        log.warning(
            f"{diverged}. {advice}" if ended == "diverged" else f"Interrupted at step {tally.steps:,}."
        )
    elif ended == "diverged":
        log.warning(f"{diverged}. The last good weights, from step {tally.best_step:,}, are kept. {advice}")
    elif ended == "interrupted":
        resume = " Add --resume to the command to carry on." if journal.checkpoints else ""
        log.warning(f"Interrupted at step {tally.steps:,}. The best weights so far are kept.{resume}")
    elif tally.spent == 1 and tally.steps < min(_FEW_STEPS, plan.budget.steps):
        log.warning(f"The time ran out at step {tally.steps}, before much was learned. Give more --minutes.")
