"""Sound files, as float32 samples between -1 and 1. libsndfile does the decoding."""

from __future__ import annotations

import io
import math
import os
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from elman.atomic import replace_file
from elman.data.sources import FilePath, is_path
from elman.errors import ElmanError

SUFFIXES = (".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff")
MAX_SAMPLES = 500_000_000  # over all channels, in one file: 2 GB in memory
MIN_RATE, MAX_RATE = 1000, 768_000
# WAV keeps floats, so that nothing is rounded or clipped.
_WRITTEN = {".wav": ("WAV", "FLOAT"), ".flac": ("FLAC", "PCM_24"), ".ogg": ("OGG", "VORBIS")}
_LOUDEST = 16  # floats may go somewhat past full scale
_BLOCK = 65_536


class Sound(NamedTuple):
    samples: np.ndarray  # [T, channels]
    rate: int  # samples a second

    def mono(self) -> Sound:
        return Sound(self.samples.mean(1, keepdims=True), self.rate)

    def at(self, rate: int) -> Sound:
        """Resampled, through a low-pass filter that adds no delay."""
        if rate == self.rate:
            return self
        from scipy.signal import resample_poly

        ratio = Fraction(rate, self.rate).limit_denominator(1000)  # exact between all the usual rates
        if len(self.samples) * ratio * self.samples.shape[1] > MAX_SAMPLES:
            raise ElmanError(
                f"At {rate:,} Hz this sound has over {MAX_SAMPLES:,} samples. Cut it into parts."
            )
        samples = resample_poly(self.samples, ratio.numerator, ratio.denominator, axis=0)
        return Sound(samples.astype(np.float32, copy=False), rate)


def is_audio(data: object) -> bool:
    """Whether it is the path of a sound file, by its name."""
    return is_path(data) and Path(data).suffix.lower() in SUFFIXES


def check_samples(samples: np.ndarray) -> np.ndarray:
    """Refuses the whole numbers that a sound card gives, which would pass for a deafening noise."""
    if not (np.abs(samples, dtype=np.float64) <= _LOUDEST).all():
        raise ElmanError(
            f"Expected samples of sound from -1 to 1, but got {np.abs(samples, dtype=np.float64).max():g}. "
            "Divide 16-bit ones by 32768."
        )
    return samples


def read_audio(path: FilePath) -> Sound:
    """The whole file, at its own rate. Its format is told by its contents."""
    soundfile = _soundfile()
    try:
        with open(path, "rb") as raw, soundfile.SoundFile(os.dup(raw.fileno())) as file:
            rate, blocks = file.samplerate, []
            if not MIN_RATE <= rate <= MAX_RATE:
                raise ElmanError(
                    f"{path} has {rate:,} samples a second, but sound has {MIN_RATE:,} to {MAX_RATE:,}."
                )
            # In blocks, since a recorder that was cut off leaves a length in the header that means nothing.
            while len(block := file.read(_BLOCK, "float32", always_2d=True)):
                blocks.append(block)
                if len(blocks) * block.size > MAX_SAMPLES:
                    raise ElmanError(f"{path} has over {MAX_SAMPLES:,} samples. Cut it into parts.")
    except OSError as error:
        raise ElmanError(f"Cannot read {path}: {error.strerror}.") from error
    except soundfile.LibsndfileError as error:
        raise ElmanError(
            f"Cannot read {path} as sound: {error.error_string.rstrip('.')}. Save it as WAV, FLAC or OGG."
        ) from error
    if not blocks:
        raise ElmanError(f"{path} holds no sound: it has no samples. Replace it or leave it out.")
    samples = np.concatenate(blocks)
    if not math.isfinite(np.abs(samples).max()):
        raise ElmanError(f"{path} has samples that are not finite numbers. Replace it or leave it out.")
    return Sound(samples, rate)


def audio_bytes(sound: Sound, suffix: str = ".wav") -> bytes:
    """The contents of a .wav, .flac or .ogg file. The last two clip at -1 and 1."""
    if suffix.lower() not in _WRITTEN:
        raise ElmanError(f"Sound is written as {', '.join(_WRITTEN)}, not as {suffix or 'no suffix'!r:.20}.")
    soundfile, (kind, subtype), buffer = _soundfile(), _WRITTEN[suffix.lower()], io.BytesIO()
    samples = sound.samples if subtype == "FLOAT" else sound.samples.clip(-1, 1)
    try:
        with soundfile.SoundFile(buffer, "w", sound.rate, samples.shape[1], subtype, format=kind) as file:
            for start in range(0, len(samples), _BLOCK):  # the Vorbis encoder overflows its stack on more
                file.write(samples[start : start + _BLOCK])
    except soundfile.LibsndfileError as error:
        raise ElmanError(f"Cannot write this sound as {kind}: {error.error_string} Use .wav.") from error
    return buffer.getvalue()


def write_audio(path: FilePath, sound: Sound) -> None:
    """In the format that the name's suffix gives. The caller reserves the path."""
    replace_file(path, audio_bytes(sound, Path(path).suffix))


def _soundfile() -> Any:
    try:
        import soundfile
    except (ImportError, OSError) as error:  # OSError: the package is there, and libsndfile is not
        raise ElmanError(f"Sound files need soundfile ({error}). Run: pip install soundfile") from error
    return soundfile
