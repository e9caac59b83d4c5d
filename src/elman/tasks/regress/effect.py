"""A trained model of an audio effect."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from elman.data.audio import MAX_RATE, MIN_RATE, Sound, is_audio, read_audio
from elman.data.options import ReadKeywords
from elman.data.sources import is_file
from elman.data.tables import RowReader
from elman.errors import ElmanError
from elman.outputs import reserve
from elman.runtime.inputs import as_array
from elman.runtime.model_file import array, expect, network, setting
from elman.runtime.network import Array
from elman.runtime.watching import RowWatcher, Watcher
from elman.tasks.model import Figures, PathLike, check_path, reads_data
from elman.tasks.overlap import DataRecord
from elman.tasks.regress.model import RegressModel
from elman.tasks.regress.sounds import Pair, fit_filter, read_pair, score

if TYPE_CHECKING:
    from elman.tasks.subject import Subject

_DRAWN = 0.03  # seconds, around the loudest sample


class EffectModel(RegressModel):
    """A regression model of sound: each sample of the output, from the input up to it.

    model = elman.train("regress", ["dry.wav", "wet.wav"])
    model.predict("riff.wav")
    """

    @cached_property
    def sample_rate(self) -> int:
        """That of training, which a stream's samples must have too."""
        rate, own = setting(self.bundle, "sample_rate", int), self.bundle.network
        expect(self.bundle, MIN_RATE <= rate <= MAX_RATE, "its sample rate is out of range")
        network(self.bundle, "main", rows=own.input_size)
        return rate

    @reads_data
    def predict(self, data: Any, *, plot: PathLike | None = None, **reading: Unpack[ReadKeywords]) -> Any:
        """Return what the effect makes of a sound, as an array [samples, channels] at the sound's own rate.

            soundfile.write("out.wav", model.predict("riff.wav"), 48_000)

        Args:
            data: A sound file, or an array [samples] or [samples, channels] at `sample_rate`.
            plot: Where to draw the loudest moment of the output: a .png, .svg or .pdf.
            reading: None of these applies to sound.
        """
        return self.predict_sound(data, plot=plot, **reading).samples

    def predict_sound(self, data: Any, *, plot: PathLike | None = None, **reading: Any) -> Sound:
        """As `predict`, with the rate."""
        self._read_options(reading)
        draw = self._wave_plotter(plot)
        with reserve(plot, self.path, data, flag="--plot"):
            given = self._sound(data)
            outputs = self._run(given.at(self.sample_rate).samples)
            draw(outputs, None)
        samples = Sound(outputs, self.sample_rate).at(given.rate).samples[: len(given.samples)]
        return Sound(samples, given.rate)

    @reads_data
    def evaluate(
        self, data: Any, *, train: Any = None, plot: PathLike | None = None, **reading: Unpack[ReadKeywords]
    ) -> Figures:
        """Score the model on a sound and its target. `esr` is the error's energy over the target's.

            model.evaluate(["test_dry.wav", "test_wet.wav"])["esr"]

        Args:
            data: The paths of the input and the target.
            train: The training pair, to fit the linear filter on. A model fresh from `train` has it already.
            plot: Where to draw the loudest moment of the target and the output: a .png, .svg or .pdf.
            reading: None of these applies to sound.
        """
        self._read_options(reading)
        draw, bundle = self._wave_plotter(plot), self.bundle
        with reserve(plot, self.path, data, train, flag="--plot"):
            pair = self._pair(data)
            weights = (
                array(bundle, "private.filter", None, None) if "private.filter" in bundle.arrays else None
            )
            if train is not None:
                weights = fit_filter(self._trained_part(self._pair(train)))
            elif weights is None:
                self._note_missing_baselines()
            outputs = self._run(pair.inputs)
            draw(outputs, pair.targets)
        figures, shares = score(outputs, pair, weights), self._shares(pair)
        if not shares:  # a part of the training sound cannot be told from a new one
            return figures
        return figures | {
            name: round(share * figures["count"])
            for name, share in zip(("trained_on", "validated_on"), shares, strict=True)
        }

    def stream(self) -> Any:
        return self.runtime.stream()

    def streams(self, count: int) -> Any:
        return self.runtime.streams(count)

    def watcher(self, **reading: Unpack[ReadKeywords]) -> Watcher:
        reader = RowReader(self.bundle.network.input_size, (), self._read_options(reading))
        return RowWatcher(self.stream(), self.bundle.network, reader, predicts_next=False)

    def subject(self, data: Any, **reading: Unpack[ReadKeywords]) -> Subject:
        from elman.tasks.regress.probing import Effect

        self._read_options(reading)
        return Effect(self.bundle.network, self._pair(data))

    def _facts(self) -> dict[str, Any]:
        return {"sample_rate": self.sample_rate}

    def _shares(self, pair: Pair) -> list[float] | None:
        return DataRecord.of(self.bundle).fingerprints.get(pair.fingerprint())

    def _trained_part(self, pair: Pair) -> Pair:
        share, _ = self._shares(pair) or (1, 0)
        return pair.cut(slice(round(share * len(pair.inputs)) or None))

    def _sound(self, data: Any) -> Sound:
        if is_audio(data):
            return read_audio(data)
        if is_file(data):
            raise ElmanError(f"This model is of an audio effect, and takes a sound file, not {data}.")
        samples = as_array(data, "samples between -1 and 1", "f").astype(np.float32)
        if samples.ndim not in (1, 2) or not samples.size or not np.isfinite(samples).all():
            raise ElmanError(f"Expected finite samples [samples, channels], but got {list(samples.shape)}.")
        return Sound(samples.reshape(len(samples), -1), self.sample_rate)

    def _pair(self, data: Any) -> Pair:
        pair, own = read_pair(data, self.sample_rate), self.bundle.network
        if (got := (pair.inputs.shape[1], pair.targets.shape[1])) != (own.input_size, own.output_size):
            raise ElmanError(
                f"The model's input and target have {own.input_size} and {own.output_size} channels, "
                f"but these have {got[0]} and {got[1]}."
            )
        return pair

    def _run(self, samples: Array) -> Array:
        """A mono effect takes each channel apart, and any other takes a mono sound on all of its own."""
        own, channels = self.bundle.network, samples.shape[1]
        if own.input_size == own.output_size == 1 and channels <= min(len(samples), 64):
            return self.runtime.streams(channels).feed(samples.T[..., None])[..., 0].T
        if channels not in (1, own.input_size):
            raise ElmanError(
                f"The model's input has {own.input_size} channels, but this sound has {channels}."
            )
        return self.runtime.stream().feed(np.broadcast_to(samples, (len(samples), own.input_size)))

    def _wave_plotter(self, plot: PathLike | None) -> Callable[[Array, Array | None], None]:
        if plot is None:
            return lambda outputs, targets: None
        from elman.analysis.report.regress import Panel, panel_plotter

        save, rate = panel_plotter(check_path("plot", plot)), self.sample_rate

        def draw(outputs: Array, targets: Array | None) -> None:
            first = max(int(np.abs(outputs[:, 0]).argmax() - _DRAWN * rate / 2), 0)
            part = np.arange(first, min(first + int(_DRAWN * rate), len(outputs)))
            actual = None if targets is None else targets[part, 0]
            save([Panel("The loudest moment, in seconds", part / rate, outputs[part, 0], actual)])

        return draw
