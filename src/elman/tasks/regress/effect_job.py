"""Trains the model of an audio effect, by truncated backpropagation through its samples."""

from __future__ import annotations

import math
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from elman.errors import ElmanError
from elman.models.backbone import State
from elman.models.config import find_cell
from elman.models.ensemble import build_ensemble, mean
from elman.models.rows import EffectNetwork, Features, Numbers, RowModel, run_members
from elman.models.running import runtime_for
from elman.nn.saving import trace
from elman.options import as_flag
from elman.runtime.model_file import Bundle
from elman.tasks.overlap import DataRecord
from elman.tasks.regress.options import RegressOptions
from elman.tasks.regress.sounds import Pair, fit_filter, note_latency, read_pair, score
from elman.tasks.series.options import DEFAULT_VALID_FRACTION
from elman.training.device import find_device
from elman.training.job import Budget, TrainingPlan
from elman.training.ranks import ranks
from elman.training.sizing import Defaults, size_run

_MIN_SAMPLES = 1_000
_MAX_CHANNELS = 8
_EPOCHS = 200
_MIN_STEPS = 3_000
_RESTART_CHANCE = 0.02  # a window, so that the model learns to start from an empty state too
_STRETCHES, _STRETCH, _WARM_UP = 32, 4_096, 1_024  # what a validation scores, and reads before each stretch
_SAMPLES_A_SECOND = 300_000  # at the least, when the finished model is scored


class EffectJob:
    def __init__(self, data: Any, options: RegressOptions, deadline: float) -> None:
        for name in ("target", "inputs", "id", "time", "folds", "resample"):
            if getattr(options, name):
                raise ElmanError(f"{as_flag(name)} applies to a table, and not to sound.")
        self.options, self.train = options, read_pair(data)
        self._hold_out(self.train)
        note_latency(self.train)
        self.filter = fit_filter(self.train)

        inputs, targets, _ = self.train
        D, O = inputs.shape[1], targets.shape[1]
        # No offset is taken off, so that silence is zero to the network too.
        self.input_level, self.target_level = (np.float32(one.std() or 1) for one in (inputs, targets))
        self.cell, self.device = find_cell(options.cell), find_device(options.device)
        sizing = size_run(Defaults(hidden=32, dropout=0.0, learning_rate=0.015), options, self.cell)
        self.shape, build = sizing.config, partial(EffectNetwork, self.cell, D, O, sizing.config)
        self.network = build_ensemble(build, options.ensemble or 1).to(self.device)

        self.batch, self.window = options.batch or 16, min(options.window or 256, len(inputs))
        per_step = self.batch * self.window
        epochs = options.epochs or max(_EPOCHS, _MIN_STEPS * per_step / len(inputs))
        steps = options.steps or math.ceil(epochs * len(inputs) / per_step)
        budget = Budget(steps, deadline - len(self.valid.inputs) / _SAMPLES_A_SECOND)
        self.plan = TrainingPlan(budget, sizing.learning_rate, 0.0, 10, "samples", per_step, len(inputs))

    def describe(self) -> list[str]:
        (inputs, targets, rate), held_out = self.train, len(self.valid.inputs) - self.first
        parameters = sum(weight.numel() for weight in self.network.parameters())
        return [
            f"Read sound at {rate:,} Hz: {inputs.shape[1]} in and {targets.shape[1]} out, by channel.",
            f"{len(inputs) / rate:.1f} s to train on, and {held_out / rate:.1f} s "
            f"{self.options.validation_source(1)} to validate on.",
            f"Training {self.cell.name}, {self.shape.layers} x {self.shape.hidden} units "
            f"({parameters:,} parameters), on {self.device}.",
        ]

    def loss(self, step: int, state: State | None) -> tuple[Tensor, State | None]:
        length = len(self.train.inputs)
        starts = np.arange(self.batch)[:, None] * length // self.batch + step * self.window
        places = (starts + np.arange(self.window)) % length
        resets = places == 0
        resets[:, 0] |= np.random.default_rng([self.options.seed, step]).random(self.batch) < _RESTART_CHANCE
        if not len(own := ranks().share(self.batch)):
            return torch.zeros(()), None
        x, wanted = self._scaled(self.train, places[own])
        outputs, state = run_members(self.network, x, state, torch.as_tensor(resets[own], device=self.device))
        # In mid-sound, no network could know what an empty state has missed.
        settled = torch.as_tensor(~(resets[own, :1] & (places[own, :1] > 0)), device=self.device)[..., None]
        errors = mean([((y - wanted) * settled).square().mean() for y in outputs])
        return errors * len(own) / self.batch, state

    def validate(self) -> float:
        length = len(self.valid.inputs)
        size = min(_STRETCH, length - self.first)
        count = min(_STRETCHES, (length - self.first) // size)
        begins = np.linspace(self.first, length - size, count).astype(np.int64)
        places = begins[:, None] + np.arange(-_WARM_UP, size)
        x, wanted = self._scaled(self.valid, places.clip(0))
        outputs, _ = run_members(self.network, x, None, torch.as_tensor(places == 0, device=self.device))
        return (mean(outputs) - wanted)[:, _WARM_UP:].square().mean().item()

    def sample(self) -> str:
        return ""

    def bundle(self) -> Bundle:
        (inputs, targets, rate), options = self.train, self.options
        D, O = inputs.shape[1], targets.shape[1]
        features = Features(np.zeros(D, np.float32), np.full(D, self.input_level))
        answer = Numbers(np.zeros(O), np.full(O, self.target_level), np.zeros(O, bool))
        example = torch.zeros(1, 1, D)
        network = trace(RowModel(features, self.network, answer).to(self.device), example)
        outputs = runtime_for(network).stream().feed(self.valid.inputs)
        figures = score(outputs, self.valid, self.filter, self.first)
        record = {"batch": self.batch, "window": self.window, "figures": figures}
        data = asdict(DataRecord.for_run(self.fingerprints, options))
        settings = {"sample_rate": rate, "training": record, "data": data}
        return Bundle("regress", network, None, settings, {"private.filter": self.filter})

    def _hold_out(self, whole: Pair) -> None:
        """`valid` is scored from its sample `first` on."""
        options, length = self.options, len(whole.inputs)
        channels = whole.inputs.shape[1], whole.targets.shape[1]
        if length < _MIN_SAMPLES or max(channels) > _MAX_CHANNELS:
            raise ElmanError(
                f"Training needs at least {_MIN_SAMPLES:,} samples and at most {_MAX_CHANNELS} channels, but the "
                f"sound has {length:,} and {max(channels)}."
            )
        if options.valid is not None:
            self.valid, self.first = read_pair(options.valid, whole.rate), 0
            if (self.valid.inputs.shape[1], self.valid.targets.shape[1]) != channels:
                raise ElmanError("The sounds of --valid must have the channels of those of training.")
            self.fingerprints = {self.valid.fingerprint(): [0.0, 1.0], whole.fingerprint(): [1.0, 0.0]}
            return
        # Recordings end in silence, on which any model is perfect.
        loud = np.abs(whole.targets).max(1)
        end = max(int(np.flatnonzero(loud >= 0.02 * loud.max())[-1]) + 1, _MIN_SAMPLES)
        stop = int(np.clip(end * (1 - (options.valid_fraction or DEFAULT_VALID_FRACTION)), 100, end - 1))
        self.first = min(stop, 8 * _WARM_UP)
        self.train, self.valid = whole.cut(slice(stop)), whole.cut(slice(stop - self.first, None))
        self.fingerprints = {whole.fingerprint(): [stop / length, 1 - stop / length]}

    def _scaled(self, pair: Pair, places: np.ndarray) -> tuple[Tensor, Tensor]:
        x, y = pair.inputs[places] / self.input_level, pair.targets[places] / self.target_level
        return torch.as_tensor(x, device=self.device), torch.as_tensor(y, device=self.device)
