"""All that changes as a job trains, and the steps that change it."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor, nn

from elman.errors import DivergedError
from elman.models.backbone import State
from elman.training.device import precision
from elman.training.job import Trainable
from elman.training.ranks import ranks

Result = TypeVar("Result")
_MAX_GRADIENT_NORM = 1.0
_BLOW_UP = 5.0  # weights that make the first batch's loss this many times worse have diverged


@dataclass
class Tally:
    steps: int = 0
    spent: float = 0.0  # share of the budget
    seconds: float = 0.0
    first_loss: float = 0.0
    recent_loss: float = 0.0
    checks: int = 0
    check_seconds: float = 0.0  # that the latest took
    valid_loss: float | None = None
    best_loss: float = math.inf
    best_step: int = 0


class Run:
    def __init__(self, job: Trainable) -> None:
        self.job = job
        self.weights = {name: one for name, one in job.network.named_parameters() if one.requires_grad}
        self.device = next(iter(self.weights.values())).device
        self.optimizer = _optimizer(job.network, job.plan.weight_decay)
        self.tally = Tally()
        self.state: State | None = None
        self.best_weights: dict[str, Tensor] = {}
        self.average = {name: one.detach().clone() for name, one in self.weights.items() if job.plan.average}

    def find_gradient(self, numbers: list[float]) -> tuple[float, list[float]]:
        """The next batch's loss, and the sums of `numbers`, which travel between the ranks with the gradient."""
        with precision(self.device):
            loss, state = self.job.loss(self.tally.steps, self.state)
        self.optimizer.zero_grad()
        if loss.requires_grad:  # not so on an empty share of the batch
            loss.backward()
        self.state = state and {name: value.detach() for name, value in state.items()}
        total, *sums = ranks().add_up([*self.weights.values()], [loss.item(), *numbers])
        return total, sums

    def update(self, loss: float, learning_rate: float, spent: float) -> bool:
        """Takes one step, or leaves the weights alone and returns False if the run has diverged."""
        tally, weights = self.tally, [*self.weights.values()]
        norm = nn.utils.clip_grad_norm_(weights, _MAX_GRADIENT_NORM, foreach=self.device.type != "mps")
        tally.recent_loss += (loss - tally.recent_loss) / min(tally.steps + 1, 50)
        tally.first_loss = tally.first_loss if tally.steps else loss
        if not (math.isfinite(norm.item()) and math.isfinite(loss)):
            return False
        if self._has_blown_up(min(loss, tally.recent_loss)):
            return False
        if self._state_has_blown_up(loss):
            if tally.best_loss > self._worst:  # so validation was not merely unlike the rest
                tally.best_loss, self.best_weights = self._worst, {}
            return False
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate * group["scale"]
        self.optimizer.step()
        for name, mean in self.average.items():
            # A plain mean at first, and then one that forgets over that share of the run.
            share = (spent - tally.spent) / min(spent, self.job.plan.average)
            mean.lerp_(self.weights[name].detach(), min(1.0, share))
        tally.steps, tally.spent = tally.steps + 1, spent
        return True

    def check(self) -> float:
        """Validates, and keeps the weights if they are the best so far."""
        tally, began = self.tally, time.monotonic()
        with self._averaged():
            score = tally.valid_loss = ranks().first(float(self._evaluating(self.job.validate, math.nan)))
            if score < tally.best_loss and not self._has_blown_up(score):
                tally.best_loss, tally.best_step = score, tally.steps
                self.best_weights = {name: one.clone() for name, one in self.job.network.state_dict().items()}
        tally.check_seconds = time.monotonic() - began
        return score

    def sample(self) -> str:
        return self._evaluating(self.job.sample, "")

    def _evaluating(self, work: Callable[[], Result], result: Result) -> Result:
        """`result` stands where the network has blown up too far to do the work."""
        self.job.network.eval()
        # Samples are drawn by the clock, and must not move the generator that training draws from.
        with torch.no_grad(), precision(self.device), torch.random.fork_rng([]), suppress(DivergedError):
            result = work()
        self.job.network.train()
        return result

    @property
    def _worst(self) -> float:
        return _BLOW_UP * max(self.tally.first_loss, 1.0)

    def _has_blown_up(self, loss: float) -> bool:
        """Whether a loss is far too high, and the weights are to blame.

        An outlier, or held-out data unlike the rest, gives a high loss too. So the first batch is scored again.
        """
        return loss > self._worst and not self._loss_afresh(0) <= self._worst  # NaN is no better

    def _state_has_blown_up(self, loss: float) -> bool:
        """Whether this batch's loss is far too high only with the state that was carried into it."""
        if min(loss, self.tally.recent_loss) <= self._worst:
            return False
        return loss > _BLOW_UP * max(self._loss_afresh(self.tally.steps), 1.0)

    def _loss_afresh(self, step: int) -> float:
        with precision(self.device), torch.random.fork_rng([]):  # asking must not change the run
            return sum(ranks().each(self.job.loss(step, None)[0].item()))

    @contextmanager
    def _averaged(self) -> Iterator[None]:
        latest = {name: self.weights[name].detach().clone() for name in self.average}
        self._assign(self.average)
        yield
        self._assign(latest)

    def _assign(self, values: dict[str, Tensor]) -> None:
        for name, value in values.items():
            self.weights[name].detach().copy_(value)


def _optimizer(network: nn.Module, decay: float) -> torch.optim.Optimizer:
    """AdamW, in groups by their share of the learning rate and their decay."""
    tables = {module.weight for module in network.modules() if isinstance(module, nn.Embedding)}
    groups: dict[tuple[float, float], list[Tensor]] = {}
    for name, weight in network.named_parameters():
        # Embeddings and heads feed nothing back, so they bear a higher rate than the backbone does.
        scale = 1.0 if "backbone" in name.split(".") else 2.0
        # An embedding's rare rows get too few gradients to stand up to decay.
        decays = weight.ndim > 1 and weight not in tables
        groups.setdefault((scale, decay / scale if decays else 0.0), []).append(weight)
    settings = [{"params": group, "scale": key[0], "weight_decay": key[1]} for key, group in groups.items()]
    return torch.optim.AdamW(settings, betas=(0.9, 0.99), fused=True)
