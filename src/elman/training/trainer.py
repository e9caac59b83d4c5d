"""`Trainer`: the weights, optimiser and counters of a job in training, and the steps that change them."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor

from elman.errors import DivergedError, ElmanError
from elman.models.backbone import State
from elman.nn.layers import Layers
from elman.runtime.json_values import typed
from elman.runtime.serialize import Arrays
from elman.training.device import precision
from elman.training.job import Trainable
from elman.training.optimizer import AdamW
from elman.training.ranks import ranks

Result = TypeVar("Result")
_BLOW_UP = 5.0  # weights that make the first batch's loss this many times worse have diverged


@dataclass
class Counters:
    """A checkpoint holds these under the same names."""

    steps: int = 0
    spent: float = 0.0  # share of the budget
    seconds: float = 0.0
    first_loss: float = 0.0
    recent_loss: float = 0.0
    checks: int = 0  # of the plan's validations, those that are done or were skipped
    check_seconds: float = 0.0  # that the latest validation took
    valid_loss: float | None = None
    best_loss: float = math.inf
    best_step: int = 0


class Trainer:
    def __init__(self, job: Trainable) -> None:
        self.job = job
        self.weights = {name: one for name, one in job.network.named_parameters() if one.requires_grad}
        self.device = next(iter(self.weights.values())).device
        size = sum(one.numel() for one in self.weights.values())
        recurrent = any(isinstance(module, Layers) for module in job.network.modules())
        self._precision = partial(precision, self.device, weights=size, recurrent=recurrent)
        self.optimizer = AdamW(job.network, self.weights, job.plan.weight_decay)
        self.counters = Counters()
        self.state: State | None = None  # carried from one batch into the next
        self.best_weights: dict[str, Tensor] = {}
        self.average = {name: one.detach().clone() for name, one in self.weights.items() if job.plan.average}

    def compute_gradients(self, numbers: list[float]) -> tuple[float, list[float]]:
        """The next batch's loss, and the sums of `numbers`, which are all-reduced with the gradients.

        If it fails, the trainer is as it was, and can still be checkpointed.
        """
        random = _random_states(self.device)
        try:
            with self._precision():
                loss, state = self.job.loss(self.counters.steps, self.state)
            self.optimizer.zero_grad()
            if loss.requires_grad:  # not so on an empty share of the batch
                loss.backward()
        except Exception:
            _set_random_states(random, self.device)
            raise
        self.state = state and {name: value.detach() for name, value in state.items()}
        total, *sums = ranks().all_reduce([*self.weights.values()], [loss.item(), *numbers])
        return total, sums

    def update(self, loss: float, learning_rate: float, spent: float) -> bool:
        """Takes one step, or leaves the weights alone and returns False if the run has diverged."""
        counters, norm = self.counters, self.optimizer.gradient_norm()
        counters.recent_loss += (loss - counters.recent_loss) / min(counters.steps + 1, 50)
        counters.first_loss = counters.first_loss if counters.steps else loss
        if not (math.isfinite(norm) and math.isfinite(loss)):
            return False
        if self._has_blown_up(min(loss, counters.recent_loss)):
            return False
        if self._state_has_blown_up(loss):
            if counters.best_loss > self._worst:  # so validation was not merely unlike the rest
                counters.best_loss, self.best_weights = self._worst, {}
            return False
        self.optimizer.step(learning_rate, norm)
        for name, mean in self.average.items():
            # A plain mean at first, and then one that forgets over that share of the run.
            share = (spent - counters.spent) / min(spent, self.job.plan.average)
            mean.lerp_(self.weights[name].detach(), min(1.0, share))
        counters.steps, counters.spent = counters.steps + 1, spent
        return True

    def validate(self) -> float:
        """Scores the validation data, and keeps the weights if they are the best so far."""
        counters, began = self.counters, time.monotonic()
        with self._averaged():
            score = counters.valid_loss = ranks().broadcast(
                float(self._evaluating(self.job.validate, math.nan))
            )
            if score < counters.best_loss and not self._has_blown_up(score):
                counters.best_loss, counters.best_step = score, counters.steps
                self.best_weights = {name: one.clone() for name, one in self.job.network.state_dict().items()}
        counters.checks = int(counters.spent * self.job.plan.checks)
        counters.check_seconds = time.monotonic() - began
        return score

    def sample(self) -> str:
        return self._evaluating(self.job.sample, "")

    def broadcast_weights(self) -> None:
        """Gives every process rank 0's weights, and dropout masks of its own."""
        if ranks().count > 1:
            network = self.job.network
            network.load_state_dict(_tensors("", ranks().broadcast(_arrays("", network.state_dict()))))
            torch.manual_seed(int(torch.randint(2**62, ())) + ranks().rank)

    def snapshot(self) -> tuple[dict[str, Any], Arrays]:
        """Every rank must call it. The arrays share the weights' memory, so write them before the next step."""
        arrays = _arrays("weights.", self.job.network.state_dict())
        arrays |= _arrays("best.", self.best_weights) | _arrays("average.", self.average)
        for name, state in self.optimizer.state.items():
            arrays |= _arrays(f"optimizer.{name}/", state)
        own = _arrays("state.", self.state or {}) | _arrays("random.", _random_states(self.device))
        for rank, theirs in enumerate(ranks().all_gather(own)):
            arrays |= {f"rank{rank}.{name}": array for name, array in theirs.items()}
        return asdict(self.counters), arrays

    def restore(self, numbers: dict[str, Any], arrays: Arrays) -> None:
        device, own = self.device, f"rank{ranks().rank}."
        try:
            self.counters = counters = typed(numbers, Counters)
            seconds = counters.seconds + counters.check_seconds
            if not (counters.steps >= 0 and 0 <= counters.spent < 1e9 and 0 <= seconds < 1e12):
                raise ValueError("Its step or its time is out of range.")
            self.best_weights = _tensors("best.", arrays, device)
            if self.best_weights:  # they are tried now, and not only when training ends
                self.job.network.load_state_dict(self.best_weights)
            self.job.network.load_state_dict(_tensors("weights.", arrays))
            for name, mean in self.average.items():
                mean.copy_(torch.tensor(arrays["average." + name]))
            for name, state in self.optimizer.state.items():
                saved = _tensors(f"optimizer.{name}/", arrays)  # none in format 1, if it never had a gradient
                for key in state if saved else ():
                    state[key].copy_(saved[key].view_as(state[key]))
            self.state = _tensors(own + "state.", arrays, device) or None
            _set_random_states(_tensors(own + "random.", arrays), device)
        except (RuntimeError, KeyError, TypeError, ValueError) as error:
            reason = " ".join(str(error).split())[:300]
            raise ElmanError(
                f"The checkpoint does not fit the network that this command builds ({reason}). "
                "If the cell's source has changed, put it back; or leave out --resume to start again."
            ) from error

    def _evaluating(self, work: Callable[[], Result], result: Result) -> Result:
        """`result` is returned if the network has blown up too far to do the work."""
        self.job.network.eval()
        # Samples are drawn by the clock, and must not move the generator that training draws from.
        with (
            torch.no_grad(),
            precision(self.device, validating=True),
            torch.random.fork_rng([]),
            suppress(DivergedError),
        ):
            result = work()
        self.job.network.train()
        return result

    @property
    def _worst(self) -> float:
        return _BLOW_UP * max(self.counters.first_loss, 1.0)

    def _has_blown_up(self, loss: float) -> bool:
        """Whether a loss is far too high, and the weights are to blame.

        An outlier, or held-out data unlike the rest, gives a high loss too. So the first batch is scored again.
        """
        return loss > self._worst and not self._loss_afresh(0) <= self._worst  # NaN is no better

    def _state_has_blown_up(self, loss: float) -> bool:
        """Whether this batch's loss is far too high only with the state that was carried into it."""
        if min(loss, self.counters.recent_loss) <= self._worst:
            return False
        return loss > _BLOW_UP * max(self._loss_afresh(self.counters.steps), 1.0)

    def _loss_afresh(self, step: int) -> float:
        with (
            self._precision(),
            torch.random.fork_rng([]),
        ):  # asking must not change the run
            return sum(ranks().all_gather(self.job.loss(step, None)[0].item()))

    @contextmanager
    def _averaged(self) -> Iterator[None]:
        latest = {name: self.weights[name].detach().clone() for name in self.average}
        self._assign(self.average)
        try:
            yield
        finally:
            self._assign(latest)

    def _assign(self, values: dict[str, Tensor]) -> None:
        for name, value in values.items():
            self.weights[name].detach().copy_(value)


def _random_states(device: torch.device) -> dict[str, Tensor]:
    others = {} if device.type == "cpu" else {device.type: torch.get_device_module(device).get_rng_state()}
    return {"cpu": torch.get_rng_state()} | others


def _set_random_states(states: dict[str, Tensor], device: torch.device) -> None:
    torch.set_rng_state(states["cpu"])
    if device.type != "cpu" and device.type in states:
        torch.get_device_module(device).set_rng_state(states[device.type])


def _arrays(prefix: str, tensors: dict[str, Tensor]) -> Arrays:
    # NumPy has no bfloat16, and float32 holds it exactly.
    plain = {name: one.float() if one.dtype == torch.bfloat16 else one for name, one in tensors.items()}
    return {prefix + name: one.numpy(force=True) for name, one in plain.items()}


def _tensors(prefix: str, arrays: Arrays, device: torch.device | None = None) -> dict[str, Tensor]:
    names = sorted(name for name in arrays if name.startswith(prefix))
    return {name.removeprefix(prefix): torch.tensor(arrays[name], device=device) for name in names}
