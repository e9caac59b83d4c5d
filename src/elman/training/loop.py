"""The training loop of every task."""

from __future__ import annotations

import logging
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from elman.errors import ElmanError
from elman.models.backbone import State
from elman.training.budget import rate_scale
from elman.training.device import precision
from elman.training.job import Job
from elman.training.progress import Status, open_progress

log = logging.getLogger("elman")
Result = TypeVar("Result")
_MAX_GRADIENT_NORM = 1.0
_FEW_STEPS = 20
_BLOW_UP = 5.0  # a recent loss this many times the first one has diverged, though it is finite


def fit(job: Job, show_progress: bool) -> dict[str, Any]:
    """Trains until the budget is spent, leaves the network at its best weights, and says how it went.

    `ended` is "finished", "interrupted" (by Ctrl-C) or "diverged".
    """
    run, plan = _Run(job), job.plan
    began, spent, checks, ended = time.monotonic(), 0.0, 0, "finished"
    with open_progress(show_progress) as progress, _deferred_interrupt() as interrupt:
        for line in job.describe():
            progress.say(line)
        while spent < 1:
            # The last check comes after the last update, and must fit the budget too.
            after = plan.budget.spent(run.steps + 1, began, reserve=run.check_seconds)
            if not run.update(plan.learning_rate * rate_scale(spent, after)):
                ended = "diverged"
                break
            spent = after
            if int(spent * plan.checks) > checks:
                checks = int(spent * plan.checks)
                run.check()
            seconds = time.monotonic() - began
            speed = run.steps * plan.units_a_step / max(seconds, 1e-9)
            status = Status(spent, seconds, run.steps, run.recent_loss, run.valid_loss, speed, plan.unit)
            progress.update(status, lambda: run.evaluating(job.sample))
            if interrupt.is_set():
                ended = "interrupted"
                break
        if ended != "finished" and run.steps:
            run.check()
    _report_trouble(run, ended)
    job.network.load_state_dict(run.best_weights)
    return {
        "ended": ended,
        "steps": run.steps,
        "epochs": run.steps * plan.units_a_step / plan.units_an_epoch,
        "best_step": run.best_step,
        "valid_loss": run.best_loss,
        "learning_rate": plan.learning_rate,
        "weight_decay": plan.weight_decay,
    }


class _Run:
    """All that changes as a job trains."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.weights = list(job.network.parameters())
        self.device = self.weights[0].device
        self.optimizer = _optimizer(job.network, job.plan.weight_decay)
        self.state: State | None = None
        self.steps = self.best_step = 0
        self.first_loss = self.recent_loss = 0.0
        self.valid_loss: float | None = None
        self.best_loss = math.inf
        self.best_weights: dict[str, Tensor] = {}
        self.check_seconds = 0.0

    def update(self, learning_rate: float) -> bool:
        """Takes one step, or leaves the weights alone and returns False if the run has diverged."""
        with precision(self.device):
            loss, state = self.job.loss(self.steps, self.state)
        self.optimizer.zero_grad()
        loss.backward()
        norm = nn.utils.clip_grad_norm_(self.weights, _MAX_GRADIENT_NORM, foreach=self.device.type != "mps")
        self.recent_loss += (loss.item() - self.recent_loss) / min(self.steps + 1, 50)
        self.first_loss = self.first_loss if self.steps else self.recent_loss
        if not (math.isfinite(norm.item()) and self.recent_loss <= _BLOW_UP * max(self.first_loss, 1.0)):
            return False
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate * group["scale"]
        self.optimizer.step()
        self.state = state and {name: value.detach() for name, value in state.items()}
        self.steps += 1
        return True

    def check(self) -> None:
        """Validates, and keeps the weights if they are the best so far."""
        began = time.monotonic()
        self.valid_loss = self.evaluating(self.job.validate)
        if self.valid_loss < min(self.best_loss, _BLOW_UP * max(self.first_loss, 1.0)):
            self.best_loss, self.best_step = self.valid_loss, self.steps
            self.best_weights = {name: value.clone() for name, value in self.job.network.state_dict().items()}
        self.check_seconds = time.monotonic() - began

    def evaluating(self, work: Callable[[], Result]) -> Result:
        self.job.network.eval()
        with torch.no_grad(), precision(self.device):
            result = work()
        self.job.network.train()
        return result


def _optimizer(network: nn.Module, weight_decay: float) -> torch.optim.Optimizer:
    """AdamW, in groups by their share of the learning rate and their decay."""
    tables = {module.weight for module in network.modules() if isinstance(module, nn.Embedding)}
    groups: dict[tuple[float, float], list[Tensor]] = {}
    for name, weight in network.named_parameters():
        # Embeddings and heads feed nothing back, so they bear a higher rate than the backbone does.
        scale = 1.0 if name.startswith("backbone.") else 2.0
        # An embedding's rare rows get too few gradients to stand up to decay.
        decay = weight_decay / scale if weight.ndim > 1 and weight not in tables else 0.0
        groups.setdefault((scale, decay), []).append(weight)
    settings = [{"params": group, "scale": key[0], "weight_decay": key[1]} for key, group in groups.items()]
    return torch.optim.AdamW(settings, betas=(0.9, 0.99), fused=True)


def _report_trouble(run: _Run, ended: str) -> None:
    diverged = f"Training diverged at step {run.steps + 1:,}"
    advice = (
        f"Try a --learning-rate below {run.job.plan.learning_rate:.2g}, or a cell whose state is bounded."
    )
    if not run.best_weights:
        raise ElmanError(f"{diverged}, before there were any good weights to keep. {advice}")
    if ended == "diverged":
        log.warning(f"{diverged}. The last good weights, from step {run.best_step:,}, are kept. {advice}")
    elif ended == "interrupted":
        log.warning(f"Interrupted at step {run.steps:,}. The best weights so far are kept.")
    elif run.steps < min(_FEW_STEPS, run.job.plan.budget.steps):
        log.warning(f"The time ran out at step {run.steps}, before much was learned. Give more --minutes.")


@contextmanager
def _deferred_interrupt() -> Iterator[threading.Event]:
    """Turns the first Ctrl-C into a flag, so that it never lands halfway through an update."""
    interrupt = threading.Event()
    previous = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(previous):
        yield interrupt
        return

    def on_interrupt(*_: object) -> None:
        interrupt.set()
        signal.signal(signal.SIGINT, previous)

    signal.signal(signal.SIGINT, on_interrupt)
    try:
        yield interrupt
    finally:
        signal.signal(signal.SIGINT, previous)
