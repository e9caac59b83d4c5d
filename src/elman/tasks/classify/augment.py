"""Changes to a batch of examples that leave their labels as they are, so that they cannot be memorised."""

from __future__ import annotations

import numpy as np
from numpy.random import Generator

from elman.data.features import EncodedExamples, SeriesFeatures, SoundFeatures
from elman.data.ragged import Places, Ragged, places_between

_LONGEST = 1000  # steps of one example that an update reads
_SHORTEST_CROP = 0.8  # of a clip
_FORMAT_1_NOISE = 0.1  # for every series
_CLEAN = (
    0.25  # the share of clips that keep their pitch, tempo and level, since any of those may be the class
)
_STRETCH, _WARP = 0.25, 0.08  # of time and of frequency, at most
_GAIN, _EQUALISER = 2.0, 1.0  # standard deviations of log power
_NOISE_BELOW = 3, 14  # the range of its log power under the loudest spectrum's: 13 to 60 dB
_MASKED_BANDS, _MASKED_TIME = 4, 0.08  # on either side of a random place, at most (SpecAugment)


def dropped_pieces(whole: EncodedExamples, rows: Places, rate: float, random: Generator) -> EncodedExamples:
    steps = whole.using(_cropped(whole.sequences, rows, whole.sequences.lengths[rows], random))
    assert steps.bags is not None
    bags, rates = steps.bags, np.full(len(steps.bags), rate)
    rates[steps.sequences.values[:, 1:2]] *= 2  # a pair of words is easier to memorise than a word
    kept = (bags.values == 0) | (random.random(len(bags.values)) > rates.repeat(bags.lengths))
    sizes = np.add.reduceat(kept, bags.starts, dtype=np.int64)
    return EncodedExamples(steps.sequences, Ragged(bags.values[kept], sizes))


def jittered(
    whole: Ragged, rows: Places, features: SeriesFeatures, most: float, random: Generator
) -> EncodedExamples:
    """Each series has its own amount of noise, up to `most`, so that some keep their fine detail.

    It is read whole, since its label may lie in its first or last rows. A `most` of 0 gives format 1's crops and noise.
    """
    lengths = whole.lengths[rows]
    steps = _cropped(whole, rows, lengths if most else _shortened(lengths, random), random)
    shifts = np.tile(random.normal(size=(len(rows), features.channels)), features.segment)
    noise = random.normal(size=steps.values.shape) + shifts.repeat(steps.lengths, 0)
    sizes = random.uniform(0, most, (len(rows), 1)).repeat(steps.lengths, 0) if most else _FORMAT_1_NOISE
    steps.values[...] += sizes * noise
    return EncodedExamples(steps)


def rerecorded(whole: Ragged, rows: Places, features: SoundFeatures, random: Generator) -> EncodedExamples:
    """Spectra as if of another voice, at another pace, through another microphone, in another room."""
    B, bands = len(rows), np.arange(features.width)
    strength = (random.random((B, 1)) > _CLEAN).astype(np.float32)

    def spread(most: float) -> np.ndarray:
        return strength * random.uniform(-most, most, (B, 1))

    def smooth_curve() -> np.ndarray:
        waves = np.arange(1, 7)[:, None]
        cosines = np.cos(np.pi * waves * (bands + 0.5) / len(bands)) / np.sqrt(waves)
        return (random.normal(size=(B, len(waves))) @ cosines).astype(np.float32)[:, None]

    crops = _cropped(whole, rows, _shortened(whole.lengths[rows], random), random)
    lengths = np.ceil(crops.lengths * np.exp(spread(_STRETCH)[:, 0])).astype(np.int64)
    times = np.arange(lengths.max())
    sources = (times + 0.5).clip(max=lengths[:, None] - 0.5) * (crops.lengths / lengths)[:, None]
    x = crops.values[crops.starts[:, None] + sources.astype(np.int64)]

    moved = bands + spread(_WARP) * (bands + 4) + spread(_WARP) * 10 * np.sin(np.pi * bands / len(bands))
    x = x @ np.maximum(0, 1 - np.abs(bands[:, None] - moved.clip(0, bands[-1])[:, None]), dtype="f4")

    power = np.exp(x.clip(max=50))
    level = np.log(power.mean(2).max(1))[:, None, None] - random.uniform(*_NOISE_BELOW, (B, 1, 1))
    noise = np.exp(level.astype("f4") + smooth_curve() + 0.6 * random.standard_normal(x.shape, "f4"))
    gain = _GAIN * random.standard_normal((B, 1, 1), "f4") + _EQUALISER * smooth_curve()
    x = features.standardised(np.log(power + strength[..., None] * noise) + strength[..., None] * gain)

    widths = strength * random.random((B, 2)) * [_MASKED_BANDS, _MASKED_TIME]
    x *= (np.abs(bands - len(bands) * random.random((B, 1))) >= widths[:, :1])[:, None]
    x *= (np.abs(times / lengths[:, None] - random.random((B, 1))) >= widths[:, 1:])[..., None]
    return EncodedExamples(Ragged(x[times < lengths[:, None]], lengths))


def _shortened(lengths: Places, random: Generator) -> Places:
    return np.ceil(lengths * random.uniform(_SHORTEST_CROP, 1, len(lengths))).astype(np.int64)


def _cropped(whole: Ragged, rows: Places, lengths: Places, random: Generator) -> Ragged:
    lengths = np.minimum(lengths, _LONGEST)
    starts = whole.starts[rows] + random.integers(0, whole.lengths[rows] - lengths + 1)
    return Ragged(whole.values[places_between(starts, starts + lengths)], lengths)
