"""The training loop of every task, and the ways in which it can end."""

from __future__ import annotations

import logging
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from elman.errors import DivergedError, ElmanError
from elman.runtime.memory_budget import is_out_of_memory
from elman.training.files import Recorder, Terminated
from elman.training.job import Trainable, rate_scale
from elman.training.memory_budget import SMALLER, MemoryGuard, TooLargeError
from elman.training.progress import Progress, Status, open_progress
from elman.training.ranks import ranks
from elman.training.trainer import Trainer

log = logging.getLogger("elman")
_FEW_STEPS = 20
_POINTS = 200  # on the learning curve
_BETWEEN_CHECKS = 3  # under a time budget, training gets at least this many times what validation takes
_TERMINATING = [one for one in signal.Signals if one.name in ("SIGTERM", "SIGHUP")]  # Windows has no SIGHUP


def fit(
    job: Trainable, show_progress: bool, recorder: Recorder | None = None, title: str = ""
) -> dict[str, Any]:
    """Trains until the budget is spent, leaves the network at its best weights, and says how it went.

    `ended` is "finished", "interrupted" (by Ctrl-C) or "diverged". The recorder gets the learning curve and
    checkpoints, and a stage that it holds is resumed. A `title` is shown in place of the job's description.
    """
    plan, recorder = job.plan, recorder or Recorder()
    memory = MemoryGuard(next(job.network.parameters()).device)
    resumable = ranks().broadcast(recorder.checkpoint_file is not None)
    with (
        open_progress(show_progress) as progress,
        _deferred([signal.SIGINT]) as interrupts,
        _deferred(_TERMINATING if resumable else []) as terminations,
    ):
        for line in [title] if title else job.describe():
            progress.say(line)
        if ranks().count > 1:
            progress.say(f"{ranks().count} processes share each batch.")
        with memory:
            trainer = _start(job, recorder, progress)
        counters = trainer.counters
        try:
            with memory:
                ended = _train(trainer, recorder, progress, memory, interrupts, terminations)
        except Exception as error:
            if not (counters.steps and (isinstance(error, TooLargeError) or is_out_of_memory(error))):
                raise
            ended = "allocation failed"
        # Outside the handler, whose traceback holds the failed step's tensors. Other ranks cannot take part.
        if ended == "allocation failed" and ranks().count == 1:
            recorder.checkpoint(*trainer.snapshot())
    if ended == "terminated":
        log.warning(
            f"Stopped by a signal at step {counters.steps:,}. Add --resume to the command to continue."
        )
        raise Terminated(terminations[0] if terminations else signal.SIGTERM)
    if ended in ("allocation failed", "low on memory"):
        resume = (
            "To continue from its checkpoint, give it more memory and add --resume. " if resumable else ""
        )
        raise ElmanError(
            f"This job ran out of memory after step {counters.steps:,}. {resume}{SMALLER} to need less."
        )
    recorder.record.seconds += counters.seconds
    _report_trouble(trainer, ended, recorder)
    job.network.load_state_dict(trainer.best_weights)
    return {
        "ended": ended,
        "steps": counters.steps,
        "epochs": counters.steps * plan.units_per_step / plan.units_per_epoch,
        "best_step": counters.best_step,
        "valid_loss": counters.best_loss,
        "learning_rate": plan.learning_rate,
        "weight_decay": plan.weight_decay,
    } | ({} if plan.score == "loss" else {"score": plan.score})


def _start(job: Trainable, recorder: Recorder, progress: Progress) -> Trainer:
    trainer = Trainer(job)
    numbers, arrays = recorder.take_stage()
    if numbers:
        trainer.restore(numbers, arrays)
        counters = trainer.counters
        progress.say(f"Resuming after step {counters.steps:,}, {counters.spent:.0%} of the way.")
    else:
        trainer.broadcast_weights()
    return trainer


def _train(
    trainer: Trainer,
    recorder: Recorder,
    progress: Progress,
    memory: MemoryGuard,
    interrupts: list[int],
    terminations: list[int],
) -> str:
    plan, counters, ended = trainer.job.plan, trainer.counters, ""
    if int(counters.spent * plan.checks) > counters.checks:  # the resumed run stopped before it could
        trainer.validate()
    began, validated = time.monotonic() - counters.seconds, time.monotonic()
    while not ended and counters.spent < 1 and counters.best_loss > plan.good_enough:
        # The last validation comes after the last update, and must fit the budget too.
        spent = plan.budget.spent(counters.steps + 1, began, reserve=counters.check_seconds)
        short_of_time = spent > (counters.steps + 1) / plan.budget.steps
        too_soon = short_of_time and time.monotonic() - validated < _BETWEEN_CHECKS * counters.check_seconds
        # The ranks act on the sums of these, and so all alike.
        votes = [too_soon, recorder.checkpoint_is_due(), memory.is_low(), len(interrupts), len(terminations)]
        loss, (spent, put_off, due, low, interrupted, terminated) = trainer.compute_gradients(
            [0 if ranks().rank else spent, *votes]
        )
        before, after = counters.spent, max(counters.spent, spent)
        rate = plan.learning_rate * rate_scale(before, after)
        if not trainer.update(loss, rate, after):
            ended = "diverged"
            break
        scores = {}
        if int(after * plan.checks) > counters.checks and (after == 1 or not put_off):
            scores["valid_loss"], validated = trainer.validate(), time.monotonic()
        counters.seconds = time.monotonic() - began
        if scores or int(after * _POINTS) > int(before * _POINTS):
            recorder.add_point(_point(trainer, rate) | scores)
        progress.update(_status(trainer), trainer.sample)
        if ranks().count == 1:  # alone, there is no need to wait for the next vote
            interrupted, terminated = len(interrupts), len(terminations)
        stops = {"terminated": terminated, "interrupted": interrupted, "low on memory": low and after < 1}
        ended = next(filter(stops.get, stops), "")
        if due or ended:
            recorder.checkpoint(*trainer.snapshot())
        recorder.write_log()
    if ended in ("interrupted", "diverged") and counters.steps:
        trainer.validate()
    return ended or "finished"


@contextmanager
def _deferred(signals: list[signal.Signals]) -> Iterator[list[int]]:
    """Collects these signals in a list, so that none lands halfway through an update.

    One that is ignored, as SIGHUP is under nohup, stays so. A second Ctrl-C has its usual effect.
    """
    arrived: list[int] = []
    handlers = {
        one: signal.getsignal(one) for one in signals if threading.current_thread() is threading.main_thread()
    }
    previous = {one: handler for one, handler in handlers.items() if handler not in (None, signal.SIG_IGN)}

    def on_signal(number: int, _: object) -> None:
        arrived.append(number)
        if number == signal.SIGINT:  # SIGTERM comes twice where both a scheduler and torchrun send it
            signal.signal(number, previous[signal.SIGINT])

    for one in previous:
        signal.signal(one, on_signal)
    try:
        yield arrived
    finally:
        for one, handler in previous.items():
            signal.signal(one, handler)


def _point(trainer: Trainer, rate: float) -> dict[str, Any]:
    plan, counters = trainer.job.plan, trainer.counters
    return {
        "step": counters.steps,
        "epoch": counters.steps * plan.units_per_step / plan.units_per_epoch,
        "seconds": round(counters.seconds, 3),
        "learning_rate": rate,
        "loss": counters.recent_loss,
    }


def _status(trainer: Trainer) -> Status:
    plan, counters = trainer.job.plan, trainer.counters
    speed = counters.steps * plan.units_per_step / max(counters.seconds, 1e-9)
    return Status(
        counters.spent,
        counters.seconds,
        counters.recent_loss,
        counters.valid_loss,
        speed,
        plan.unit,
        plan.score,
    )


def _report_trouble(trainer: Trainer, ended: str, recorder: Recorder) -> None:
    counters, plan = trainer.counters, trainer.job.plan
    diverged = f"Training diverged at step {counters.steps + 1:,}"
    advice = f"Try a --learning-rate below {plan.learning_rate:.2g}, or a cell whose state is bounded."
    if not trainer.best_weights:
        recorder.discard_checkpoint()
        raise DivergedError(f"{diverged}, before there were any good weights to keep. {advice}")
    if ended != "finished" and not hasattr(trainer.job, "bundle"):  # an experiment, which keeps no model
        log.warning(
            f"{diverged}. {advice}" if ended == "diverged" else f"Interrupted at step {counters.steps:,}."
        )
    elif ended == "diverged":
        log.warning(
            f"{diverged}. The last good weights, from step {counters.best_step:,}, are kept. {advice}"
        )
    elif ended == "interrupted":
        resume = " Add --resume to the command to continue." if recorder.checkpoint_file else ""
        log.warning(f"Interrupted at step {counters.steps:,}. The best weights so far are kept.{resume}")
    elif counters.spent == 1 and counters.steps < min(_FEW_STEPS, plan.budget.steps):
        log.warning(
            f"The time ran out at step {counters.steps}, before much was learned. Give more --minutes."
        )
