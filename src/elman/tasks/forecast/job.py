"""Trains a forecaster on windows drawn at random, with the pinball loss: at the median, that is L1.

A long run memorises a short table. So it uses sign-flip augmentation: half of the windows are negated, with a flag
that says so. The network must then learn what holds both ways, and can still learn what does not, such as growth.
"""

from __future__ import annotations

import math
import time
from dataclasses import asdict, replace
from statistics import NormalDist
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from elman.data.tables import Rows, SeriesTable, thinned
from elman.models.backbone import State
from elman.models.config import spanning
from elman.models.ensemble import build_ensemble, mean, members
from elman.models.forecaster import ForecastNetwork, Sizes
from elman.nn.saving import trace
from elman.runtime.model_file import Bundle
from elman.runtime.network import Array
from elman.tasks.forecast import baselines
from elman.tasks.forecast.arrays import NUMPY, TorchArrays
from elman.tasks.forecast.calibration import calibrated
from elman.tasks.forecast.features import Scaling, changes_from_last
from elman.tasks.forecast.forecaster import Data, Forecaster
from elman.tasks.forecast.options import ForecastOptions
from elman.tasks.forecast.scoring import score
from elman.tasks.forecast.split import ForecastSplit
from elman.tasks.forecast.windows import Windows
from elman.tasks.series.job import Fold, SeriesJob, fold_in_time
from elman.tasks.series.preprocessing import is_past, recorded_until
from elman.tasks.series.scores import apply_ridge, fit_ridge
from elman.tasks.series.seen_rows import record_seen
from elman.training.job import DEFAULT_MINUTES, Budget, TrainingPlan
from elman.training.ranks import ranks

_TORCH = TorchArrays()
_EPOCHS = 8
# An epoch has each value in `horizon` windows' futures. Far more repeats than these memorise it.
_REPEATS, _LINEAR_HEAD_REPEATS = (45, 90), (120, 300)  # without flipping, and with it
_MAX_FLIPPED = 250_000  # windows; with more, the time runs out before they are memorised
_MIN_STEPS = 800
_MIN_ENSEMBLED, _MAX_ENSEMBLED_STEPS = 10_000, 2_000  # windows, and updates
_ROWS = 24  # of a long horizon, in each batch: neighbouring rows teach much the same
_CUT_SHORT = 0.08  # the share of windows whose history is cut short, as a new series' is
_REFIT = 0.2  # of the time, and of the steps before it
_REFIT_RATE = 0.3  # of the learning rate


class Favoured(NamedTuple):
    """Windows that get a share of the batches to themselves."""

    data: Data
    origins: Rows
    scales: np.ndarray
    share: float


class ForecastJob(SeriesJob):
    options: ForecastOptions

    def __init__(
        self,
        table: SeriesTable,
        options: ForecastOptions,
        deadline: float,
        forecaster: Forecaster | None = None,
    ) -> None:
        self.final_deadline = deadline
        if options.refit and deadline < math.inf:
            deadline -= _REFIT * (deadline - time.monotonic())
        super().__init__(table, options, deadline)
        split = self.split = ForecastSplit(table, options, forecaster)
        self.table_lines, self.split_lines = split.table_lines, split.lines
        geometry = self.geometry = split.forecaster.geometry
        targets = len(split.forecaster.schema.targets)
        # These are made now, so that their time comes out of the budget and not after it.
        most = options.affordable(baselines.RIDGE_WINDOWS)
        self.ridge = baselines.ridge_weights(
            geometry, split.train, split.origins, split.valid, split.valid_origins, most
        )
        self.examples = baselines.boosting_examples(geometry, split.train, split.origins)
        self.seen = record_seen(split.train, split.stops, split.valid)
        self.validated: dict[str, Any] = {}  # what `judge_and_keep` gave, once a refit has begun
        self.favoured: Favoured | None = None
        examples = len(split.origins) * targets
        self.batch = min(options.batch or 64, examples)
        steps, self.flips = self._steps_and_flipping(examples)

        # A table of middling size is memorised long before the time is up, which is then better spent on an ensemble.
        spare = (
            (options.minutes or DEFAULT_MINUTES) >= 2
            and examples >= _MIN_ENSEMBLED
            and steps <= _MAX_ENSEMBLED_STEPS
        )
        sized = options.steps or options.epochs or options.hidden or not geometry.row_head
        self.members = options.ensemble or (3 if spare and not sized else 1)

        features = split.forecaster.example().features
        _, T, D = features.steps.shape
        row = 0 if features.rows is None else features.rows.shape[2]
        self.cell, self.sizes = (
            spanning(self.cell, T),
            Sizes(D, geometry.segment, row, features.candidates, geometry.outputs),
        )
        rate = self._build(
            D,
            geometry.outputs,
            widest=min(0.6 * math.sqrt(examples), (128 if self.members == 1 else 64) if row else 256),
            dropout=0.25,
            rate_at_64_units=0.003,
            steps=steps,
        )
        if row and not forecaster:
            self._start_from_least_squares()
        self.plan = TrainingPlan(
            Budget(steps, deadline),
            learning_rate=rate,
            weight_decay=0.1,
            checks=20 if len(split.valid_origins) * targets < 500 else 10,
            average=0.1 if row else 0.0,
            unit="windows",
            units_per_step=self.batch,
            units_per_epoch=examples,
        )

    def loss(self, step: int, state: State | None) -> tuple[Tensor, State | None]:
        split, geometry, B = self.split, self.geometry, self.batch
        random = np.random.default_rng([self.options.seed, step, *[1] * bool(self.validated)])
        data, pool, scales = split.train, split.origins, split.train_scales
        if self.favoured and random.random() < self.favoured.share:
            data, pool, scales, _ = self.favoured
        channels, origins = random.integers(data.actual.shape[1], size=B), random.choice(pool, B)
        flipped = (random.random(B) < 0.5) & self.flips
        cut = (random.random(B) < _CUT_SHORT) & geometry.row_head
        lengths = np.where(cut, geometry.lookback ** random.random(B), geometry.lookback).astype(np.int64)
        if not len(own := ranks().share(B)):
            return torch.zeros(()), None
        chosen = np.arange(geometry.horizon)
        if geometry.row_head and geometry.horizon > _ROWS:
            chosen = random.choice(chosen, _ROWS, replace=False)
        outcomes = data.actual[origins[:, None] + chosen, channels[:, None]]
        windows = data.windows(geometry, origins[own], channels[own], lengths[own])
        if geometry.calendar:  # a stream may be given no times
            windows.window.calendar[(random.random(B) < _CUT_SHORT)[own]] = np.nan
        return self._total_loss(data, windows, scales, flipped[own], chosen) / max(
            int(np.isfinite(outcomes).sum()), 1
        ), None

    def validate(self) -> float:
        split, total, count = self.split, 0.0, 0
        for windows in split.valid.batches(self.geometry, split.valid_origins):
            total += self._total_loss(split.valid, windows, split.valid_scales).item()
            count += int(np.isfinite(split.valid.outcomes(windows)).sum())
        return total / count

    def judge_and_keep(self) -> dict[str, Any]:
        """All that the validation rows say of the network as it stands: its intervals' widths, and its figures."""
        split = self.split
        self.network.eval()
        geometry = calibrated(self._run, self.geometry, split.valid, split.valid_origins)
        others = baselines.naive(geometry) | baselines.ridge(self.ridge)
        figures = score(
            replace(split.forecaster, geometry=geometry), self._run, others, split.valid, split.valid_origins
        )
        # The widths were fitted on these rows, so their coverage says nothing. The series' ids are training data.
        figures = {
            name: one for name, one in figures.items() if name not in ("quantiles", "by_series", "by_step")
        }
        return {"geometry": asdict(geometry), "figures": figures}

    def refit(self, validated: dict[str, Any]) -> None:
        """Turns to training on the validation rows too. Nothing is left to choose weights by, so the last are kept."""
        split, steps = self.split, math.ceil(_REFIT * self.plan.budget.steps)
        self.validated, rate = validated, self.plan.learning_rate * _REFIT_RATE
        self.plan = replace(
            self.plan, budget=Budget(steps, self.final_deadline), learning_rate=rate, checks=1
        )
        self.seen = record_seen(
            split.train, recorded_until(split.train.line, split.train.actual), split.valid, refit=True
        )
        # The validation windows catch up: each is drawn about as often as the others have been.
        share = min(0.5, len(split.held_out) / len(split.origins) / _REFIT)
        self.favoured = Favoured(split.valid, split.held_out, split.valid_scales, share)
        self.network.train()

    def bundle(self) -> Bundle:
        forecaster, validated = self.split.forecaster, self.validated or self.judge_and_keep()
        record = {
            "batch": self.batch,
            "dropout": self.shape.dropout,
            "valid_fraction": self.options.valid_fraction,
            "refit": bool(self.validated),
            "figures": validated["figures"],
        }
        settings, arrays = self.seen
        own = {
            "geometry": validated["geometry"],
            "quantiles": forecaster.quantiles,
            "absent": forecaster.absent,
        }
        private = {"private.ridge": self.ridge, "private.boosting": self.examples}
        example = torch.zeros(2, *forecaster.example().inputs().shape[1:])
        return forecaster.bundle(
            "forecast", trace(self.network, example), settings | own | {"training": record}, arrays | private
        )

    def _network(self, inputs: int, outputs: int) -> Any:
        return build_ensemble(lambda: ForecastNetwork(self.cell, self.sizes, self.shape), self.members)

    def _start_from_least_squares(self) -> None:
        """The candidates' weights start as the best fixed ones, and the quantiles as those of a normal error."""
        split, geometry, examples = self.split, self.geometry, []
        lengths = split.origins - split.train.line.starts[split.train.line.series_of(split.origins - 1)]
        origins = split.origins[lengths >= min(geometry.lookback, np.median(lengths))]
        origins = thinned(origins, max(300, 20_000 // geometry.horizon) // split.train.actual.shape[1])
        for windows in split.train.batches(geometry, origins):
            features = windows.features
            # The output that would have been right, to first order.
            base, near = (
                changes_from_last(NUMPY, geometry, step, features.scaling)[..., 0] for step in (0, 1e-3)
            )
            errors = split.train.outcomes(windows) - features.scaling.last - base
            errors /= np.where(near > base, 1e3 * (near - base), np.nan)
            real = np.isfinite(errors)
            examples.append(
                (features.rows[:, : geometry.horizon, : features.candidates][real], errors[real, None])
            )
        x, y = map(np.concatenate, zip(*examples, strict=True))
        if (cut := len(x) * 4 // 5) < 10:
            return
        wanted = y.clip(-10, 10)
        for _ in range(
            1 if geometry.mean else 3
        ):  # each pass pulls the outliers in, as a median would ignore them
            weights = fit_ridge([(x[:cut], wanted[:cut])], [(x[cut:], wanted[cut:])])[0]
            errors = y - (fitted := apply_ridge(weights, x))
            spread = 1.25 * float(np.abs(errors).mean()) + 1e-3
            wanted = fitted + errors.clip(-spread, spread)
        offsets = [*map(NormalDist(0, spread).inv_cdf, geometry.levels), 0][: geometry.outputs]
        for member in members(self.network):
            member.rows.gates.bias.data[:] = self._tensor(weights[:-1, 0])
            member.rows.offsets.bias.data[:] = self._tensor(weights[-1] + offsets)

    def _steps_and_flipping(self, examples: int) -> tuple[int, bool]:
        options, schema, geometry = self.options, self.split.forecaster.schema, self.geometry
        # With other columns to read, flipping was measured to do harm. A count has no mirror image.
        alone = not (schema.inputs or schema.known or geometry.peers or any(geometry.least_units))
        may_flip = examples <= _MAX_FLIPPED and alone
        plain, flipped = _REPEATS if geometry.row_head else _LINEAR_HEAD_REPEATS
        repeats = flipped if may_flip else plain
        epochs = options.epochs or max(
            min(_EPOCHS, max(1, repeats / geometry.horizon)), _MIN_STEPS * self.batch / examples
        )
        steps = options.steps or math.ceil(epochs * examples / self.batch)
        return steps, may_flip and steps * self.batch * geometry.horizon > plain * examples

    def _find_fold(self, number: int, folds: int) -> Fold:
        train = self.split.train
        return fold_in_time(train.line, is_past(train.line, train.actual), number, folds)

    def _fold_job(self, table: SeriesTable, options: Any, deadline: float, fold: Fold) -> Self:
        return type(self)(table, replace(options, refit=False, absent=self.split.forecaster.absent), deadline)

    def _saved_weights(self) -> int:
        # Less those that read the sign-flip flag.
        return super()._saved_weights() - self.shape.hidden * len(members(self.network))

    def _tensor(self, array: Any) -> Tensor:
        return torch.as_tensor(np.asarray(array, np.float32), device=self.device)

    @torch.no_grad()
    def _run(self, inputs: Array) -> Array:
        return self.network(self._tensor(inputs)).float().numpy(force=True)

    def _total_loss(
        self,
        data: Data,
        windows: Windows,
        scales: np.ndarray,
        flipped: Rows | None = None,
        chosen: Rows | None = None,
    ) -> Tensor:
        """The summed loss, with errors divided by `scales` [S, targets]. Without `flipped`, it is a validation's."""
        geometry, tensor, training = self.geometry, self._tensor, flipped is not None
        scale = scales[data.line.series_of(windows.origins - 1), windows.channels][:, None]
        signs = np.where(flipped, -1, 1)[:, None] if flipped is not None else 1
        windows.window = windows.window._replace(own=windows.window.own * signs)
        features = windows.features
        chosen = np.arange(geometry.horizon) if chosen is None else chosen
        wanted = (signs * data.outcomes(windows)[:, chosen] - features.scaling.last) / scale
        real, wanted = tensor(np.isfinite(wanted))[..., None], tensor(np.nan_to_num(wanted))[..., None]
        rows = None if features.rows is None else tensor(features.rows[:, chosen])
        given = (
            tensor(features.steps),
            rows,
            geometry.past_steps,
            torch.as_tensor(chosen, device=self.device),
            None if flipped is None else tensor(flipped),
        )
        outputs = [member.decode(*given) for member in members(self.network)]
        scaling, levels, losses = (
            Scaling(*map(tensor, (features.scaling.base[:, chosen], *features.scaling[1:]))),
            tensor(geometry.levels),
            [],
        )
        for output in outputs if training else [mean(outputs)]:
            errors = (
                wanted - changes_from_last(_TORCH, geometry, output, scaling) / tensor(scale)[..., None]
            ) * real
            misses = errors[..., : len(levels)]
            loss = 2 * torch.maximum(levels * misses, (levels - 1) * misses).mean(2).sum()
            losses.append((loss + errors[..., -1].square().sum()) / 2 if geometry.mean else loss)
        return mean(losses)
