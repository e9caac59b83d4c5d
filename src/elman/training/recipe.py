"""The rule that picks a next-token model's size and regularisation from its data and its budget."""

from __future__ import annotations

import logging
import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, field

from elman.models.config import BackboneConfig, BackboneDefaults
from elman.training.budget import Budget, seconds_left
from elman.training.job import TrainingPlan
from elman.training.options import Options

log = logging.getLogger("elman")
_WIDTHS = range(128, 2049, 32)
_WIDE = 640
_MAX_EPOCHS = 40  # more only memorise, so a run by the clock stops there
_MIN_STEPS = 300
_FINE_TUNING_RATE = 0.25  # of the usual one


@dataclass(frozen=True)
class Ramp:
    """Noise slows learning, and pays only once the data comes round often enough to be memorised."""

    start: float = 1  # epochs, up to which there is none
    slope: float = 0  # for each doubling of them
    top: float = 0.5

    def __call__(self, epochs: float) -> float:
        return min(self.top, max(0.0, self.slope * math.log2(epochs / self.start)))


@dataclass(frozen=True)
class Rule:
    """What differs between a few tokens that each say little, and many that each say much."""

    tokens_a_weight: float  # how far a budget should train each weight, rather than buy more of them
    capacity: float  # past this many weights times tokens ** 0.6, a model gets slower and no better
    rate: float
    dropout: Ramp
    weight_drop: Ramp
    embedding_dropout: Ramp = Ramp()
    input_dropout: float = 0.0  # as a share of the dropout
    least_batch: int = 0  # so that updating a large table is a small part of a step


CHARACTERS = Rule(8, 300, 0.012, Ramp(4, 0.12), Ramp(10, 0.25))
WORDS = Rule(
    10, 1000, 0.01, Ramp(2, 0.11), Ramp(8, 0.2), Ramp(8, 0.06, 0.15), input_dropout=1, least_batch=64
)


@dataclass(frozen=True)
class Workload:
    """What the rule needs to know of a task."""

    tokens: int  # to train on
    valid_tokens: int
    unit: str
    batch: int
    window: int
    weights: Callable[[BackboneConfig], int]  # those that every token passes through
    step_seconds: Callable[[BackboneConfig], float]  # measured, and so used only when the budget is a time
    rule: Rule = CHARACTERS
    habits: BackboneDefaults = field(default_factory=BackboneDefaults)
    unscored: int = 0  # rows of the output layer that training skips, and validation does not
    fine_tuning: bool = False


@dataclass(frozen=True)
class Recipe:
    shape: BackboneConfig
    plan: TrainingPlan
    scored_tokens: int  # the most that one check can afford
    input_dropout: float = 0.0
    embedding_dropout: float = 0.0


def fit_batch(tokens: int, batch: int | None, window: int | None, usual_batch: int) -> tuple[int, int]:
    """The batch and window, shrunk until one step takes no more than the data."""
    wanted = (batch or max(8, min(usual_batch, tokens // 8000 // 8 * 8)), window or 32)
    window = min(wanted[1], tokens - 1)
    batch = min(wanted[0], tokens // window)
    if (batch, window) != wanted:
        log.warning(
            f"There are only {tokens:,} tokens to train on, so the batch and window shrink "
            f"from {wanted[0]} x {wanted[1]} to {batch} x {window}."
        )
    return batch, window


def choose(work: Workload, options: Options, deadline: float) -> Recipe:
    rule, a_step = work.rule, work.batch * work.window
    epochs = options.epochs or max(_MAX_EPOCHS, _MIN_STEPS * a_step / work.tokens)
    steps = options.steps or math.ceil(epochs * work.tokens / a_step)
    seen = float(steps * a_step)
    wanted = seen / rule.tokens_a_weight
    compute = math.inf  # weights times tokens
    if deadline < math.inf:
        wanted = 300_000
        # A large table's costs weigh on a small model, so it is timed again at the size that they suggest.
        for _ in range(2 if work.unscored else 1):
            probe = _shape(work, options, wanted)
            compute = work.weights(probe) * a_step / work.step_seconds(probe)
            compute *= seconds_left(deadline)
            wanted = math.sqrt(compute / rule.tokens_a_weight)
    shape = _shape(work, options, wanted)
    seen = max(a_step, min(seen, compute / work.weights(shape)))
    epochs = seen / work.tokens

    dropout = rule.dropout(epochs) if options.dropout is None else options.dropout
    noisy = options.dropout != 0  # --dropout 0 turns off the other kinds too
    shape = BackboneConfig(shape.hidden, shape.layers, dropout, noisy * rule.weight_drop(epochs))
    # A high rate gets furthest in few epochs. Over many, a lower one with more decay generalises better.
    usual_rate = rule.rate * math.sqrt(min(1.0, 384 / shape.hidden) * min(1.0, max(0.25, 4 / epochs)))
    usual_rate *= work.habits.rate_scale * (_FINE_TUNING_RATE if work.fine_tuning else 1)
    learning_rate = options.learning_rate or usual_rate
    # AdamW's weights forget an update after 1 / (rate x decay) steps, which is best counted in epochs.
    remembered_steps = max(0.75, epochs / 10) * work.tokens / a_step
    weight_decay = 1 / (learning_rate * max(remembered_steps, _MIN_STEPS))
    if work.fine_tuning:  # they would forget what they came with, too
        weight_decay = 0.0

    # A check costs a third of what training on as many tokens does. Together they get 3% of the run.
    affordable = 0.09 * seen / (1 + work.unscored * shape.hidden / work.weights(shape))
    scored = max(round(affordable / 2), 20_000)
    checks = max(2, min(20, int(affordable / min(scored, work.valid_tokens))))
    plan = TrainingPlan(
        Budget(steps, deadline), learning_rate, weight_decay, checks, work.unit, a_step, work.tokens
    )
    return Recipe(shape, plan, scored, rule.input_dropout * dropout, noisy * rule.embedding_dropout(epochs))


def _shape(work: Workload, options: Options, weights: float) -> BackboneConfig:
    """The shape nearest to so many weights: one layer, and more only where it would be very wide."""
    weights = min(weights, work.rule.capacity * work.tokens**0.6)

    def width(layers: int) -> int:
        place = bisect_left(
            _WIDTHS, weights, key=lambda hidden: work.weights(BackboneConfig(hidden + 16, layers))
        )
        return options.hidden or _WIDTHS[min(place, len(_WIDTHS) - 1)]

    if options.layers or options.hidden:
        layers = options.layers or 1
    else:
        layers = next((layers for layers in (1, 2) if width(layers) <= _WIDE), 3)
    layers = options.layers or max(layers, work.habits.layers)
    return BackboneConfig(width(layers), layers)
