"""A classifier as its model file holds it, run without torch."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from elman.data.examples import ExampleReader, Examples
from elman.data.features import EncodedExamples, SeriesFeatures, TextFeatures
from elman.data.options import ReadOptions
from elman.data.tables import Schema
from elman.errors import OptionError
from elman.models.running import runtime_for
from elman.runtime import Runtime
from elman.runtime.model_file import Bundle, array, expect, network, setting
from elman.runtime.network import Array, Network
from elman.tasks.classify.baseline import Logistic

_SERIES_LAYOUTS = ("long", "wide", "lists", "file")


@dataclass(frozen=True, eq=False)
class SavedClassifier:
    backbone: Network
    head: Network  # over the mean and the maximum of the backbone's outputs
    embedding: Array | None  # of a text's pieces
    features: TextFeatures | SeriesFeatures
    classes: list[str]
    schema: Schema | None  # if it was trained on a table

    @classmethod
    def of(cls, bundle: Bundle) -> SavedClassifier:
        classes, schema = setting(bundle, "classes", list[str]), setting(bundle, "columns", Schema | None)
        features: TextFeatures | SeriesFeatures
        if "pieces" in bundle.settings:
            features, embedding = _pieces(bundle)
            width = embedding.shape[1]
        else:
            features, embedding = _channels(bundle), None
            width = features.width
        expect(bundle, len(set(classes)) == len(classes), "a class comes twice")
        expect(
            bundle,
            schema is None
            or (
                schema.layout in (_SERIES_LAYOUTS if embedding is None else ("text",))
                and schema.is_sound()
                and schema.inputs
                and (schema.id or schema.layout != "long")
            ),
            "its columns do not fit what it reads",
        )
        backbone = network(bundle, "main", rows=width)
        head = network(bundle, "head", rows=2 * backbone.output_size, gives=len(classes))
        return cls(backbone, head, embedding, features, classes, schema)

    def bundle(self, training: dict[str, Any]) -> Bundle:
        settings = {
            "classes": self.classes,
            "columns": self.schema and asdict(self.schema),
            "channels" if self.channels else "pieces": asdict(self.features),
            "training": training,
        }
        arrays = {} if self.embedding is None else {"embedding": self.embedding}
        return Bundle("classify", self.backbone, None, settings, arrays, {"head": self.head})

    def read(self, data: Any, options: ReadOptions, labelled: bool = True) -> Examples:
        """Data of the kind that the model was trained on."""
        if options.resample is not None:
            raise OptionError("--resample does not apply to a classify model.")
        reader = ExampleReader(options, schema=self.schema, classes=self.classes)
        examples = reader.labelled(data) if labelled else reader.unlabelled(data, self.channels)
        examples.check_like(self.channels, "the data")
        return examples

    @property
    def channels(self) -> int:
        """0 for a model of texts."""
        return len(self.features.mean) if isinstance(self.features, SeriesFeatures) else 0

    def log_probabilities(self, inputs: Sequence[Any], runtime: Runtime) -> Array:
        """[examples, classes]. `runtime` is the backbone's."""
        steps, head = self.features.encode(inputs), runtime_for(self.head)
        scores = np.empty((len(inputs), len(self.classes)), np.float32)
        for rows in steps.sequences.groups():
            group = steps.take(rows)
            lengths, mask = group.sequences.lengths, group.sequences.mask
            y = runtime.run(self._inputs(group), lengths)
            maximum = y.max(1, where=mask[..., None], initial=-np.inf)
            scores[rows] = head.run(np.hstack([y.sum(1) / lengths[:, None], maximum])[None])[0]
        return scores

    def score(self, examples: Examples, baseline: Logistic | None) -> dict[str, Any]:
        """Row i, column j of "confusion" counts the examples of class i that were taken for class j."""
        classes = [*self.classes, *sorted(set(examples.labels) - set(self.classes))]
        numbers = {label: number for number, label in enumerate(classes)}
        wanted = np.array([numbers[label] for label in examples.labels])
        predicted = self.log_probabilities(examples.inputs, runtime_for(self.backbone)).argmax(1)
        name, guessed = "majority class", np.full(len(wanted), np.bincount(wanted).argmax())
        if baseline:
            name, guessed = baseline.name, baseline.predict(examples.inputs, self.features)
        confusion = np.zeros((len(classes), len(classes)), np.int64)
        np.add.at(confusion, (wanted, predicted), 1)
        return {
            **_figures(wanted, predicted),
            "count": len(examples),
            "unit": "series" if self.channels else "texts",
            "classes": classes,
            "confusion": confusion.tolist(),
            "baseline": {"name": name, **_figures(wanted, guessed)},
        }

    def vectors(self, steps: EncodedExamples) -> np.ndarray:
        """[bags, D]: what the network reads for each different word or character of these texts."""
        assert steps.bags is not None
        assert self.embedding is not None
        sums = np.add.reduceat(self.embedding[steps.bags.values], steps.bags.starts)
        return sums / np.sqrt(steps.bags.lengths, dtype="f4")[:, None]

    def _inputs(self, steps: EncodedExamples) -> np.ndarray:
        padded = steps.sequences.padded()
        return padded if steps.bags is None else self.vectors(steps)[padded]


def _pieces(bundle: Bundle) -> tuple[TextFeatures, Array]:
    pieces = setting(bundle, "pieces", TextFeatures, any_text=True)
    expect(bundle, pieces.tokens in ("word", "char"), "it reads neither words nor characters")
    return pieces, array(bundle, "embedding", len(pieces.pieces), None).astype(np.float32, copy=False)


def _channels(bundle: Bundle) -> SeriesFeatures:
    channels = setting(bundle, "channels", SeriesFeatures)
    expect(
        bundle,
        len(channels.mean) == len(channels.scale) and all(scale > 0 for scale in channels.scale),
        "each channel needs a mean and a scale above zero",
    )
    return channels


def _figures(wanted: np.ndarray, given: np.ndarray) -> dict[str, float]:
    from sklearn.metrics import f1_score

    macro_f1 = f1_score(wanted, given, labels=np.union1d(wanted, given), average="macro", zero_division=0)
    return {"accuracy": float(np.mean(wanted == given)), "macro_f1": float(macro_f1)}
