"""A language model's tuned defaults: its size, regularisation, batch and validation schedule."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from elman.models.config import BackboneConfig, Core
from elman.training.job import Budget, TrainingPlan
from elman.training.options import Options
from elman.training.sizing import MAX_EPOCHS, Defaults, Ramp, Scaling, Workload, size_run

log = logging.getLogger("elman")
_MIN_STEPS = 300
_FINE_TUNING_RATE = 0.25  # of the usual one


@dataclass(frozen=True)
class TokenKind:
    """What differs between a few tokens that each say little, and many that each say much."""

    tokens_per_weight: float
    capacity: float  # the most weights are this times tokens ** 0.6
    learning_rate: float
    dropout: Ramp
    weight_drop: Ramp
    embedding_dropout: Ramp = Ramp()  # noqa: RUF009 (it is frozen)
    input_dropout: float = 0.0  # as a share of the dropout
    least_batch: int = 0  # so that updating a large embedding is a small part of a step

    def defaults(self, fine_tuning: bool) -> Defaults:
        def learning_rate(hidden: int, epochs: float) -> float:
            # A high rate gets furthest in few epochs. Over many, a lower one with more decay generalises better.
            scale = math.sqrt(min(1.0, 384 / hidden) * min(1.0, max(0.25, 4 / epochs)))
            return self.learning_rate * scale * (_FINE_TUNING_RATE if fine_tuning else 1)

        scaling = Scaling(
            widths=range(128, 2049, 32),
            tokens_per_weight=self.tokens_per_weight,
            max_weights=lambda tokens: self.capacity * tokens**0.6,
            trial_weights=300_000,
            max_layers=3,
            deepen_past_width=640,
        )
        return Defaults(hidden=scaling, dropout=self.dropout, learning_rate=learning_rate)


CHARACTERS = TokenKind(8, 300, 0.012, Ramp(4, 0.12), Ramp(10, 0.25))
WORDS = TokenKind(
    10, 1000, 0.01, Ramp(2, 0.11), Ramp(8, 0.2), Ramp(8, 0.06, 0.15), input_dropout=1, least_batch=64
)


@dataclass(frozen=True)
class TextWorkload:
    tokens: int  # to train on
    valid_tokens: int
    unit: str
    batch: int
    window: int
    weights: Callable[[BackboneConfig], int]  # those that every token passes through
    step_seconds: Callable[[BackboneConfig], float]
    kind: TokenKind
    cell: Core
    unscored: int = 0  # rows of the output layer that training skips, and validation does not
    fine_tuning: bool = False


@dataclass(frozen=True)
class Recipe:
    shape: BackboneConfig
    plan: TrainingPlan
    scored_tokens: int  # the most that one validation can afford
    input_dropout: float
    embedding_dropout: float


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


def choose(work: TextWorkload, options: Options, deadline: float) -> Recipe:
    kind, per_step = work.kind, work.batch * work.window
    epochs = options.epochs or max(MAX_EPOCHS, _MIN_STEPS * per_step / work.tokens)
    steps = options.steps or math.ceil(epochs * work.tokens / per_step)
    workload = Workload(
        tokens=work.tokens,
        planned=steps * per_step,
        weights=work.weights,
        speed=lambda config: per_step / work.step_seconds(config),
        deadline=deadline,
        trials=2 if work.unscored else 1,  # a large embedding's fixed cost distorts the first
    )
    sizing = size_run(kind.defaults(work.fine_tuning), options, work.cell, workload)
    epochs, rate = sizing.epochs, sizing.learning_rate
    noisy = options.dropout != 0  # --dropout 0 turns off the other kinds too
    shape = replace(sizing.config, weight_drop=noisy * kind.weight_drop(epochs))

    # AdamW's weights forget an update after 1 / (rate x decay) steps, which is best counted in epochs.
    remembered_steps = max(0.75, epochs / 10) * work.tokens / per_step
    # A fine-tuned model would forget what it came with, too.
    weight_decay = 0.0 if work.fine_tuning else 1 / (rate * max(remembered_steps, _MIN_STEPS))

    # A validation costs a third of what training on as many tokens does. Together they get 3% of the run.
    affordable = 0.09 * epochs * work.tokens / (1 + work.unscored * shape.hidden / work.weights(shape))
    scored = max(round(affordable / 2), 20_000)
    checks = max(2, min(20, int(affordable / min(scored, work.valid_tokens))))
    plan = TrainingPlan(Budget(steps, deadline), rate, weight_decay, checks, work.unit, per_step, work.tokens)
    return Recipe(
        shape, plan, scored, kind.input_dropout * shape.dropout, noisy * kind.embedding_dropout(epochs)
    )
