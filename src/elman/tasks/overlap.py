"""Says how much of the data being scored was trained or validated on, without keeping any of it in the model file.

Examples are compared by their hashes. Those stay in memory, since anyone could test a guess against them. The file
holds only fingerprints of whole data sets.
"""

from __future__ import annotations

import hashlib
import logging
import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field, replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from elman.data.ragged import Places
from elman.runtime.model_file import Bundle, expect, setting
from elman.training.options import Options
from elman.training.splits import MAX_HELD_OUT, stratified_split

log = logging.getLogger("elman")
Hashes = NDArray[np.uint64]
Shares = list[float]  # of some data: what was trained on, and what was only validated on
T = TypeVar("T")


def example_hashes(inputs: Iterable[str | np.ndarray]) -> Hashes:
    """Equal for copies of an input. Texts may differ in case, blanks and Unicode form."""

    def content(one: str | np.ndarray) -> bytes:
        if isinstance(one, str):
            text = " ".join(unicodedata.normalize("NFC", one).casefold().split())
            return text.encode(errors="surrogatepass")
        return np.nan_to_num(one.astype(np.float64) + 0.0, nan=np.inf).tobytes()  # one zero, and one NaN

    return np.frombuffer(
        b"".join(hashlib.blake2b(content(one), digest_size=8).digest() for one in inputs), "<u8"
    )


def contains(table: Hashes, hashes: Hashes) -> NDArray[np.bool_]:
    """As `np.isin`, for a `table` that is sorted already."""
    if not len(table):
        return np.zeros(len(hashes), bool)
    return table[np.searchsorted(table, hashes).clip(max=len(table) - 1)] == hashes


def fingerprint(hashes: Hashes) -> str:
    """Of a whole set of examples, in any order."""
    return hashlib.sha256(np.unique(hashes).tobytes()).hexdigest()[:32]


@dataclass(frozen=True)
class DataRecord:
    """What a model file says of the data that it was trained on."""

    fingerprints: dict[str, Shares] = field(default_factory=dict)
    # How validation data was held out, so that `train=` can hold out the same.
    held_out: bool = False
    valid_fraction: float | None = None
    seed: int = 0

    @classmethod
    def of(cls, bundle: Bundle) -> DataRecord:
        record = setting(bundle, "data", DataRecord | None) or cls()
        shares = record.fingerprints.values()
        sound = all(len(one) == 2 and all(0 <= share <= 1 for share in one) for one in shares)
        sound = sound and record.seed >= 0 and 0 <= (record.valid_fraction or 0) < 1
        expect(bundle, sound, "its record of the training data is out of range")
        return record

    @classmethod
    def for_run(cls, fingerprints: dict[str, Shares], options: Options) -> DataRecord:
        return cls(fingerprints, options.valid is None, options.valid_fraction, options.seed)

    def is_of(self, digest: str) -> bool:
        """Whether the data given as `train=`, which has this fingerprint, is what training was given."""
        if self.fingerprints and digest not in self.fingerprints:
            log.warning("--train is not the data that this model was trained on, or not all of it.")
        return digest in self.fingerprints

    def split(self, classes: Places, hashes: Hashes, limit: int = MAX_HELD_OUT) -> tuple[Places, Places]:
        """The examples of `train=` that were trained on and validated on. Where that is not known, all and none."""
        if self.is_of(fingerprint(hashes)) and self.held_out:
            train, valid = stratified_split(classes, self.valid_fraction, self.seed, hashes.tolist(), limit)
            if fingerprint(hashes[train]) in self.fingerprints:
                return train, valid
        return np.arange(len(hashes)), np.arange(0)


@dataclass(frozen=True, eq=False)
class Seen:
    """The sorted hashes of what was trained on, and of what was validated on."""

    train: Hashes
    valid: Hashes

    @classmethod
    def of(cls, train: Hashes, valid: Hashes) -> Seen:
        return cls(np.sort(train), np.sort(valid))

    def shares(self, hashes: Hashes, weights: Places | None = None) -> Shares:
        """`weights` are the scored units in each example, such as a sentence's words."""
        trained = contains(self.train, hashes)
        validated = contains(self.valid, hashes) & ~trained
        weights = np.ones(len(hashes), np.int64) if weights is None else weights
        return [float(weights[found].sum() / max(1, weights.sum())) for found in (trained, validated)]


def in_memory(bundle: Bundle, name: str, kind: type[T]) -> T | None:
    """An entry of the bundle's private part, which a file of today's format never has."""
    private = bundle.settings.get("private")
    found = private.get(name) if isinstance(private, dict) else None
    return found if isinstance(found, kind) else None


def with_training_data(bundle: Bundle, record: DataRecord, seen: Seen, baseline: object) -> Bundle:
    """Adds what a job knows of its data: the record for the file, and the rest for memory only."""
    added = {"data": asdict(record), "private": {"seen": seen, "baseline": baseline}}
    return replace(bundle, settings=bundle.settings | added)


class ExampleSplit:
    """The hashes of a job's training and validation examples.

    `weights` are the scored units in each example of both parts, where that is not one: a sentence's words.
    """

    def __init__(self, train: Hashes, valid: Hashes, weights: Places | None = None) -> None:
        self.train, self.valid, self.both = train, valid, np.concatenate([train, valid])
        self.seen = Seen.of(train, valid)
        self._weights = np.ones(len(self.both), np.int64) if weights is None else weights

    @property
    def rows(self) -> Places:
        """The indices in `both` of the data as it was given. Where none could be held out, the parts are the same."""
        return np.arange(len(self.train if np.array_equal(self.train, self.valid) else self.both))

    @property
    def overlap(self) -> int:
        """How many validation examples are in the training part too."""
        return int(contains(self.seen.train, self.valid).sum())

    def labelled(self, figures: dict[str, Any]) -> dict[str, Any]:
        """The validation figures, with how many of their `count` are in the training part too."""
        trained, _ = self.seen.shares(self.valid, self._weights[len(self.train) :])
        return figures | {"trained_on": round(trained * figures["count"])}

    def added_to(self, bundle: Bundle, options: Options, baseline: object) -> Bundle:
        parts = [slice(len(self.train)), slice(None)]
        if (
            options.valid is not None
        ):  # a held-out part may be one example, which its fingerprint would confirm
            parts.append(slice(len(self.train), None))
        known = {
            fingerprint(self.both[at]): self.seen.shares(self.both[at], self._weights[at]) for at in parts
        }
        return with_training_data(bundle, DataRecord.for_run(known, options), self.seen, baseline)


def with_overlap(
    figures: dict[str, Any], bundle: Bundle, digest: str, seen: Seen | None, measure: Callable[[Seen], Shares]
) -> dict[str, Any]:
    """Adds `trained_on`: how many of the `count` the run saw, or None if nothing shows it.

    `validated_on` of those were only validated on. `digest` is the scored data's fingerprint, and `seen` is from
    `train=`, if that was given.
    """
    seen = in_memory(bundle, "seen", Seen) or seen
    shares = DataRecord.of(bundle).fingerprints.get(digest) or (measure(seen) if seen else None)
    if shares is None:
        return figures | {"trained_on": None, "validated_on": None}
    count, unit = figures["count"], figures["unit"]
    total, validated = round(sum(shares) * count), round(shares[1] * count)
    parts = {"trained": total - validated, "validated": validated}
    found = [f"{verb} on {n:,}" for verb, n in parts.items() if n]
    if found:
        log.warning(f"The model was {' and '.join(found)} of these {unit}, so these are not test scores.")
    return figures | {"trained_on": total, "validated_on": validated}


def with_example_overlap(
    figures: dict[str, Any], bundle: Bundle, hashes: Hashes, seen: Seen | None, weights: Places | None = None
) -> dict[str, Any]:
    """As `with_overlap`, for separate examples."""
    return with_overlap(figures, bundle, fingerprint(hashes), seen, lambda seen: seen.shares(hashes, weights))
