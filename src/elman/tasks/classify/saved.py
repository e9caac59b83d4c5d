"""A classifier as its model file holds it, run without torch."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from elman.data.features import Channels, Pieces, Steps
from elman.models.running import runtime_for
from elman.runtime import Runtime
from elman.runtime.model_file import Bundle, array, expect, network, setting
from elman.runtime.stack import Array, Stack
from elman.tasks.classify.baseline import STATISTICS, Logistic
from elman.tasks.classify.examples import Columns, Examples
from elman.tasks.classify.options import ClassifyOptions
from elman.tasks.classify.reading import Reader

_BASELINE = "baseline."
_SERIES_LAYOUTS = ("long", "wide", "lists", "file")


@dataclass(frozen=True, eq=False)
class SavedClassifier:
    reader: Stack
    head: Stack  # over the mean and the peak of the reader's outputs
    embedding: Array | None  # of a text's pieces
    encoder: Pieces | Channels
    classes: list[str]
    columns: Columns | None
    baseline: Logistic

    @classmethod
    def of(cls, bundle: Bundle) -> SavedClassifier:
        classes, columns = setting(bundle, "classes", list[str]), setting(bundle, "columns", Columns | None)
        encoder: Pieces | Channels
        if "pieces" in bundle.settings:
            encoder, embedding = _pieces(bundle)
            width = embedding.shape[1]
        else:
            encoder, embedding = _channels(bundle), None
            width = encoder.width
        expect(bundle, len(set(classes)) == len(classes), "a class comes twice")
        expect(
            bundle,
            columns is None
            or (
                columns.layout in (_SERIES_LAYOUTS if embedding is None else ("text",))
                and columns.inputs
                and (columns.id or columns.layout != "long")
            ),
            "its columns do not fit what it reads",
        )
        reader = network(bundle, "main", rows=width)
        head = network(bundle, "head", rows=2 * reader.output_size, gives=len(classes))
        baseline = _baseline(bundle, encoder, len(classes))
        return cls(reader, head, embedding, encoder, classes, columns, baseline)

    def bundle(self, training: dict[str, Any]) -> Bundle:
        settings = {
            "classes": self.classes,
            "columns": self.columns and asdict(self.columns),
            "channels" if self.channels else "pieces": asdict(self.encoder),
            "baseline": {"name": self.baseline.name, "terms": self.baseline.terms},
            "training": training,
        }
        arrays = {_BASELINE + name: array for name, array in self.baseline.arrays.items()}
        arrays |= {} if self.embedding is None else {"embedding": self.embedding}
        return Bundle("classify", self.reader, None, settings, arrays, {"head": self.head})

    def read(
        self, data: Any, encoding: str, decimal: str | None, date_format: str | None, labelled: bool = True
    ) -> Examples:
        """Data of the kind that the model was trained on."""
        options = ClassifyOptions(encoding=encoding, decimal=decimal, date_format=date_format)
        reader = Reader(options, self.columns, self.classes)
        examples = reader.labelled(data) if labelled else reader.unlabelled(data, self.channels)
        examples.check_like(self.channels, "the data")
        return examples

    @property
    def channels(self) -> int:
        """0 for a model of texts."""
        return len(self.encoder.mean) if isinstance(self.encoder, Channels) else 0

    def log_probabilities(self, inputs: Sequence[Any], runtime: Runtime) -> Array:
        """[examples, classes]. `runtime` is the reader's."""
        steps, head = self.encoder.encode(inputs), runtime_for(self.head)
        scores = np.empty((len(inputs), len(self.classes)), np.float32)
        for rows in steps.sequences.groups():
            group = steps.take(rows)
            lengths, real = group.sequences.lengths, group.sequences.mask
            y = runtime.run(self._inputs(group), lengths)
            peak = y.max(1, where=real[..., None], initial=-np.inf)
            scores[rows] = head.run(np.hstack([y.sum(1) / lengths[:, None], peak])[None])[0]
        return scores

    def score(self, examples: Examples) -> dict[str, Any]:
        """Row i, column j of "confusion" counts the examples of class i that were taken for class j."""
        classes = [*self.classes, *sorted(set(examples.labels) - set(self.classes))]
        numbers = {label: number for number, label in enumerate(classes)}
        wanted = np.array([numbers[label] for label in examples.labels])
        ours = self.log_probabilities(examples.inputs, runtime_for(self.reader)).argmax(1)
        theirs = self.baseline.predict(examples.inputs, self.encoder)
        confusion = np.zeros((len(classes), len(classes)), np.int64)
        np.add.at(confusion, (wanted, ours), 1)
        return {
            **_figures(wanted, ours),
            "count": len(examples),
            "unit": "series" if self.channels else "texts",
            "classes": classes,
            "confusion": confusion.tolist(),
            "baseline": {"name": self.baseline.name, **_figures(wanted, theirs)},
        }

    def vectors(self, steps: Steps) -> np.ndarray:
        """[bags, D]: what the network reads for each different word or character of these texts."""
        assert steps.bags is not None
        assert self.embedding is not None
        sums = np.add.reduceat(self.embedding[steps.bags.values], steps.bags.starts)
        return sums / np.sqrt(steps.bags.lengths, dtype="f4")[:, None]

    def _inputs(self, steps: Steps) -> np.ndarray:
        padded = steps.sequences.padded()
        return padded if steps.bags is None else self.vectors(steps)[padded]


def _pieces(bundle: Bundle) -> tuple[Pieces, Array]:
    pieces = setting(bundle, "pieces", Pieces, any_text=True)
    expect(bundle, pieces.tokens in ("word", "char"), "it reads neither words nor characters")
    return pieces, array(bundle, "embedding", len(pieces.pieces), None).astype(np.float32, copy=False)


def _channels(bundle: Bundle) -> Channels:
    channels = setting(bundle, "channels", Channels)
    expect(
        bundle,
        len(channels.mean) == len(channels.scale) and all(scale > 0 for scale in channels.scale),
        "each channel needs a mean and a scale above zero",
    )
    return channels


def _baseline(bundle: Bundle, encoder: Pieces | Channels, classes: int) -> Logistic:
    terms = setting(bundle, "baseline.terms", list[str], any_text=True)
    scored = array(bundle, _BASELINE + "classes", None, whole=True)
    width = len(terms) if isinstance(encoder, Pieces) else STATISTICS * len(encoder.mean)
    shapes = {"weight": (len(scored), width), "bias": (len(scored),)}
    shapes |= {"idf": (width,)} if isinstance(encoder, Pieces) else {}
    arrays = {name: array(bundle, _BASELINE + name, *shape) for name, shape in shapes.items()}
    expect(
        bundle,
        0 <= scored.min() <= scored.max() < classes
        and len(set(terms)) == len(terms)
        and (np.abs(arrays.get("idf", 0)) < 1000).all(),  # the logarithm of a count
        "its baseline does not fit its classes and terms",
    )
    return Logistic(
        setting(bundle, "baseline.name", str), terms, arrays | {"classes": scored.astype(np.int64)}
    )


def _figures(wanted: np.ndarray, given: np.ndarray) -> dict[str, float]:
    from sklearn.metrics import f1_score

    macro_f1 = f1_score(wanted, given, labels=np.union1d(wanted, given), average="macro", zero_division=0)
    return {"accuracy": float(np.mean(wanted == given)), "macro_f1": float(macro_f1)}
