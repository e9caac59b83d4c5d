"""A sound and what an effect made of it: reading the pair, the baselines and the scores."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from elman.data.audio import is_audio, read_audio
from elman.data.sources import each_source
from elman.data.tables import Rows, thinned
from elman.errors import ElmanError
from elman.runtime.network import Array
from elman.tasks.overlap import example_hashes, fingerprint
from elman.tasks.series.scores import MODEL, Errors, fit_ridge

log = logging.getLogger("elman")
_TAPS = 128  # of the linear filter
_FITTED_SAMPLES = 50_000
_MAX_TAIL = 1.0  # seconds by which a recording may run on after the other


class Pair(NamedTuple):
    inputs: Array  # [T, channels]
    targets: Array
    rate: int

    def cut(self, part: slice) -> Pair:
        return Pair(self.inputs[part], self.targets[part], self.rate)

    def fingerprint(self) -> str:
        return fingerprint(example_hashes([self.inputs]))


def has_sound(data: Any) -> bool:
    return any(map(is_audio, each_source(data)))


def read_pair(data: Any, rate: int | None = None) -> Pair:
    """From the paths of an input and its target, at this rate or else at the input's."""
    paths = each_source(data)
    if len(paths) != 2 or not all(map(is_audio, paths)):
        raise ElmanError(
            "An audio effect takes two sound files: the input, and then the target, which is what the effect "
            "made of it. Give them as IN.wav TARGET.wav."
        )
    given, wanted = map(read_audio, paths)
    rate = rate or given.rate
    inputs, targets = given.at(rate).samples, wanted.at(rate).samples
    length, extra = min(len(inputs), len(targets)), abs(len(inputs) - len(targets))
    lengths = f"{paths[0]} lasts {len(inputs) / rate:.3f} s and {paths[1]} {len(targets) / rate:.3f} s"
    if extra > min(_MAX_TAIL * rate, length / 10):
        raise ElmanError(f"The input and the target must line up sample by sample, but {lengths}. Trim them.")
    if extra > 1:
        log.warning(f"{lengths}. They are taken to start together, and the longer is cut.")
    if not targets[:length].any():
        raise ElmanError(f"The target, {paths[1]}, is silent.")
    return Pair(inputs[:length], targets[:length], rate)


def note_latency(pair: Pair) -> None:
    """An interface's latency is no part of the effect, and a cell spends its memory on it."""
    from scipy.signal import correlate

    loudest = int(np.abs(pair.inputs[:, 0]).argmax())
    part = pair.cut(slice(max(loudest - (1 << 17), 0), loudest + (1 << 17)))
    x, y = np.diff(part.inputs[:, 0]), np.diff(part.targets[:, 0])  # differences sharpen the peak
    match = np.abs(correlate(y, x, method="fft"))
    lag, near = int(match.argmax()) - len(x) + 1, match[max(len(x) - 3, 0) : len(x) + 32]
    if match.max() > 2 * near.max():
        log.warning(
            f"The target seems to {'lag' if lag > 0 else 'lead'} the input by {abs(lag):,} samples. If that is "
            "the recording's latency, line the two up first: the model will be much closer."
        )


def fit_filter(pair: Pair) -> Array:
    """[taps * channels + 1, outputs] the linear filter that comes closest, with its offset last."""
    padded = np.pad(pair.inputs, ((_TAPS - 1, 0), (0, 0)))
    scale = np.float32(pair.inputs.std() or 1)

    def examples(places: Rows) -> Iterator[tuple[Array, Array]]:
        for some in np.array_split(places, len(places) // 4096 + 1):
            yield padded[some[:, None] + np.arange(_TAPS)].reshape(len(some), -1) / scale, pair.targets[some]

    places = thinned(np.arange(len(pair.inputs)), _FITTED_SAMPLES)
    weights = fit_ridge(examples(places[places % 8 > 0]), examples(places[::8]))[0]
    weights[:-1] /= scale
    return weights


def score(outputs: Array, pair: Pair, weights: Array | None, first: int = 0) -> dict[str, Any]:
    """From sample `first` on. `esr` is the error's energy over the target's, and `weights` are a linear filter's."""
    targets, D = pair.targets[first:], pair.inputs.shape[1]
    level = np.sqrt(np.square(targets, dtype=np.float64).mean()) or 1.0
    errors = Errors([str(at + 1) for at in range(targets.shape[1])], np.full(targets.shape[1], level))
    errors.add(MODEL, outputs[first:], targets)
    if weights is not None:
        taps = weights[:-1].reshape(_TAPS, D, -1)[::-1].T  # [outputs, D, taps]
        filtered = [sum(map(np.convolve, pair.inputs.T, own)) for own in taps]
        errors.add("linear filter", np.column_stack(filtered)[first : len(outputs)] + weights[-1], targets)
    same = targets.shape[1] == D
    errors.add("unchanged input", pair.inputs[first:] if same else pair.inputs[first:, :1], targets)
    figures = errors.figures("scaled_mse")
    for scores in (figures, figures["baseline"], *figures["other_baselines"]):
        scores["esr"] = scores["scaled_mse"]
        del scores["targets"], scores["scaled_mae"]
    return figures | {"count": len(targets), "unit": "samples"}
