"""The one rule that sizes a run. A task gives its tuned constants, and the user's options come first.

1. The budget buys an amount of compute, counted as weights times tokens. A time budget is converted by timing
   one trial network.
2. The network gets the most weights that this compute can train on `tokens_per_weight` tokens each, up to what
   the data can support.
3. That size sets how many epochs fit, and the two set the dropout and the learning rate.

A task whose best size does not depend on the budget gives a fixed width, and skips the first two steps.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from elman.models.config import BackboneConfig, Core, backbone_defaults
from elman.training.job import seconds_left
from elman.training.options import Options

MAX_EPOCHS = 40  # more only memorise, so a run with a time budget stops there
_ENOUGH_STEPS = 3_000  # `widest_in_time` narrows a network only to fit this many


@dataclass(frozen=True)
class Ramp:
    """A dropout rate that grows with the epochs. Noise slows learning, and pays only once data is memorised."""

    start: float = 1  # epochs, up to which the rate is 0
    slope: float = 0  # for each doubling of the epochs
    top: float = 0.5

    def __call__(self, epochs: float) -> float:
        return min(self.top, max(0.0, self.slope * math.log2(epochs / self.start)))


@dataclass(frozen=True, kw_only=True)
class Scaling:
    """How a task's network grows with its data and its budget."""

    widths: range  # the hidden sizes to choose from
    tokens_per_weight: float
    max_weights: Callable[[float], float]  # for so many tokens; a larger network is slower and no better
    trial_weights: float  # of the network that is timed
    max_layers: int
    deepen_past_width: float = math.inf  # a layer is added while the network would be wider than this,
    deepen_past_weights: float = math.inf  # or have more weights than this


@dataclass(frozen=True, kw_only=True)
class Defaults:
    """A task's constants, as tuned on validation data."""

    hidden: int | Scaling
    dropout: float | Ramp
    learning_rate: float | Callable[[int, float], float]  # of the hidden size and the epochs
    layers: int = 1


@dataclass(frozen=True, kw_only=True)
class Workload:
    """What `Scaling` needs to know of one run."""

    tokens: float  # in the training data
    planned: float  # the tokens that the run trains on if no deadline stops it
    weights: Callable[[BackboneConfig], int]  # those that every token passes through
    speed: Callable[[BackboneConfig], float]  # tokens a second; it is measured, so only under a deadline
    deadline: float
    trials: int = (
        1  # more where fixed costs distort the first timing: each is at the size that the last suggests
    )


@dataclass(frozen=True)
class Sizing:
    config: BackboneConfig
    learning_rate: float
    epochs: float  # that the budget is expected to allow; 1 where no workload was given


def size_run(defaults: Defaults, options: Options, cell: Core, work: Workload | None = None) -> Sizing:
    """Choose the backbone's size, its dropout and the learning rate. `Scaling` needs the `work`."""
    backbone = backbone_defaults(cell)
    min_layers = max(defaults.layers, backbone.layers)
    if isinstance(defaults.hidden, Scaling):
        assert work
        config, epochs = _fit_budget(defaults.hidden, work, options, min_layers)
    else:
        config, epochs = BackboneConfig(options.hidden or defaults.hidden, options.layers or min_layers), 1.0
    dropout = defaults.dropout(epochs) if callable(defaults.dropout) else defaults.dropout
    rate = defaults.learning_rate
    rate = rate(config.hidden, epochs) if callable(rate) else rate
    return Sizing(
        replace(config, dropout=dropout if options.dropout is None else options.dropout),
        options.learning_rate or rate * backbone.rate_scale,
        epochs,
    )


def widest_in_time(
    widths: Sequence[int], step_seconds: Callable[[int], float], steps: int, deadline: float
) -> int:
    """A fixed width for tasks that need a number of updates, whatever their size: the widest that gets them."""
    widest = max(widths)
    if len(widths) == 1 or deadline == math.inf:
        return widest
    seconds = min(steps, _ENOUGH_STEPS) * step_seconds(widest)
    left = seconds_left(deadline)
    # A step's time grows a little slower than the square of the width, as part of it is fixed.
    return max((width for width in widths if seconds * (width / widest) ** 1.5 <= left), default=min(widths))


def _fit_budget(
    scaling: Scaling, work: Workload, options: Options, min_layers: int
) -> tuple[BackboneConfig, float]:
    """The size, and the epochs that fit at that size."""

    def nearest(weights: float) -> BackboneConfig:
        return _nearest(min(weights, scaling.max_weights(work.tokens)), scaling, work, options, min_layers)

    wanted, compute = work.planned / scaling.tokens_per_weight, math.inf
    if work.deadline < math.inf:
        wanted = scaling.trial_weights
        for _ in range(work.trials):
            trial = nearest(wanted)
            compute = work.weights(trial) * work.speed(trial) * seconds_left(work.deadline)
            wanted = math.sqrt(compute / scaling.tokens_per_weight)
    config = nearest(wanted)
    return config, max(1.0, min(work.planned, compute / work.weights(config))) / work.tokens


def _nearest(
    weights: float, scaling: Scaling, work: Workload, options: Options, min_layers: int
) -> BackboneConfig:
    widths = scaling.widths

    def width(layers: int) -> int:
        def halfway_to_next(hidden: int) -> int:
            return work.weights(BackboneConfig(hidden + widths.step // 2, layers))

        return options.hidden or widths[bisect_left(widths, weights, hi=len(widths) - 1, key=halfway_to_next)]

    layers = 1
    while not (options.hidden or options.layers) and layers < scaling.max_layers:
        if weights <= scaling.deepen_past_weights and width(layers) <= scaling.deepen_past_width:
            break
        layers += 1
    layers = options.layers or max(layers, min_layers)
    return BackboneConfig(width(layers), layers)
