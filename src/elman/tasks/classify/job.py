"""Trains a classifier."""

from __future__ import annotations

import logging
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from elman.data.examples import ExampleReader, Examples, join
from elman.data.features import EncodedExamples, SeriesFeatures, TextFeatures, plain
from elman.data.ragged import Places, Ragged
from elman.data.tables import Roles, list_columns
from elman.errors import ElmanError
from elman.models.arrays import to_array, to_tensor
from elman.models.backbone import State
from elman.models.classifier import Classifier
from elman.models.config import find_cell
from elman.nn.saving import trace
from elman.runtime.model_file import Bundle
from elman.runtime.network import Network, linear
from elman.tasks.classify.baseline import Logistic
from elman.tasks.classify.options import MAX_CLASSES, ClassifyOptions
from elman.tasks.classify.saved import SavedClassifier
from elman.tasks.overlap import ExampleSplit, example_hashes
from elman.training.batches import Batches
from elman.training.device import find_device
from elman.training.measured import resuming_format_1
from elman.training.ranks import ranks
from elman.training.sizing import Defaults, size_run
from elman.training.splits import stratified_fold, stratified_split

log = logging.getLogger("elman")


@dataclass(frozen=True, kw_only=True)
class _Defaults(Defaults):
    hidden: int = 64
    dropout: float = 0.3
    learning_rate: float = 0.003
    piece_drop: float = 0.2  # the share of a step's pieces that is hidden
    adversarial: float = 0.15  # how far an input is moved towards the wrong answer, as a share of its size
    epochs: float = 8
    batch: int = 32


_DEFAULTS = {
    "series": _Defaults(epochs=30),
    "word": _Defaults(),
    # One character can decide the class, so they bear less noise than words do.
    "char": _Defaults(dropout=0.2, learning_rate=0.01, piece_drop=0.1, adversarial=0.09, epochs=10, batch=64),
}
_EMBEDDING_SIZE = 64
_SMOOTHING = 0.1  # of the labels; calibration undoes it
_SHORTEST_CROP = 0.8  # of a series
_NOISE = 0.1  # standard deviations, added to each value and again to each channel as a whole
_LONGEST = 1000  # steps of one example that an update reads


def read_split(data: Any, options: ClassifyOptions) -> tuple[Examples, Examples]:
    """The examples to train on, and those to validate on."""
    examples = ExampleReader(options.reading, Roles.of(options), format_1=resuming_format_1()).labelled(data)
    _check_classes(examples)
    if options.tokens and examples.channels:
        raise ElmanError("--tokens is for texts, but the data holds series.")
    if options.valid is not None:
        reader = ExampleReader(
            options.reading, Roles.of(options), examples.schema, sorted(set(examples.labels))
        )
        valid = reader.labelled(options.valid)
        valid.check_like(examples.channels, "the validation data")
        return examples, valid
    keys = example_hashes(examples.inputs).tolist()
    train, held_out = stratified_split(examples.numbered(), options.valid_fraction, options.seed, keys)
    return examples.take(train), examples.take(held_out)


class ClassifyJob:
    def __init__(self, train: Examples, valid: Examples, options: ClassifyOptions, deadline: float) -> None:
        self.train, self.valid, self.options = train, valid, options
        self.title = ""
        self.split = ExampleSplit(example_hashes(train.inputs), example_hashes(valid.inputs))
        self.classes = sorted(set(train.labels))
        if len(self.classes) < 2:
            raise ElmanError(f"Training needs two classes or more, but has only {self.classes[0]!r:.60}.")
        self.features = (
            SeriesFeatures.of(train.inputs)
            if train.channels
            else TextFeatures.of(train.inputs, options.tokens, resuming_format_1())
        )
        numbers = {label: number for number, label in enumerate(self.classes)}
        known = valid.take(row for row, label in enumerate(valid.labels) if label in numbers)
        if not len(known):
            raise ElmanError("The validation data has none of the training data's classes.")
        self.steps, self.valid_steps = self.features.encode(train.inputs), self.features.encode(known.inputs)
        self.targets, self.valid_targets = (
            np.array([numbers[label] for label in part.labels]) for part in (train, known)
        )
        self.baseline = Logistic.fit(train.inputs, self.targets, self.features)

        if isinstance(self.features, TextFeatures):
            kind, pieces, width = self.features.tokens, len(self.features.pieces), _EMBEDDING_SIZE
        else:
            kind, pieces, width = "series", 0, self.features.width
        self.defaults = _DEFAULTS[kind]
        self.cell, self.device = find_cell(options.cell), find_device(options.device)
        sizing = size_run(self.defaults, options, self.cell)
        self.shape, epochs = sizing.config, self.defaults.epochs
        self.network = Classifier(self.cell, pieces, width, len(self.classes), self.shape)
        self.network.to(self.device)
        self.batches = Batches(
            self.steps.sequences.lengths, options.batch or self.defaults.batch, options.seed
        )
        self.plan = self.batches.plan(options, deadline, "examples", epochs, sizing.learning_rate, len(known))

    def fold(self, number: int, deadline: float) -> ClassifyJob:
        examples, folds = join([self.train, self.valid]).take(self.split.rows), self.options.folds or 1
        keys = self.split.both[self.split.rows].tolist()
        parts = stratified_fold(examples.numbered(), number, folds, self.options.seed, keys)
        train, valid = map(examples.take, parts)
        if len(set(train.labels)) < 2:
            raise ElmanError(
                f"--folds {folds} leaves only one class to train on, since copies of an example stay in one fold. "
                "Give two different examples of each class, or leave out --folds."
            )
        job = ClassifyJob(train, valid, self.options, deadline)
        job.plan, job.title = replace(job.plan, checks=1), f"Fold {number + 1} of {folds}."
        return job

    def describe(self) -> list[str]:
        if self.title:
            return [self.title]
        parameters = sum(weight.numel() for weight in self.network.parameters())
        if isinstance(self.features, TextFeatures):
            step = {"word": "a word", "char": "a character"}[self.features.tokens]
        else:
            step = "a row" if self.features.segment == 1 else f"{self.features.segment} rows"
        return [
            *_describe_data(self.train, self.valid),
            self._describe_copies(),
            f"Training {self.cell.name}, {self.shape.layers} x {self.shape.hidden} units "
            f"({parameters:,} parameters), bidirectional, {step} a step, on {self.device}.",
        ]

    def loss(self, step: int, state: State | None) -> tuple[Tensor, None]:
        rows, random = self.batches[step], np.random.default_rng([self.options.seed, step])
        if not len(own := ranks().share(len(rows))):
            return torch.zeros(()), None
        steps = self._augmented(rows, random).take(own)
        x, wanted = self.network.inputs(steps), to_tensor(self.targets[rows[own]], self.network)
        x = x + self._perturbation(x.detach(), steps, wanted)
        total = cross_entropy(self.network(x, steps), wanted, label_smoothing=_SMOOTHING, reduction="sum")
        return total / len(rows), None

    def validate(self) -> float:
        return self._calibrated()[1]

    def sample(self) -> str:
        return ""

    def bundle(self) -> Bundle:
        network = self.network.eval()
        with torch.no_grad():
            head = Network(
                (
                    linear(
                        *(to_array(one * self._calibrated()[0]) for one in network.head.parameters()),
                        "log_softmax",
                    ),
                )
            )
        embedding = None if network.pieces is None else to_array(network.pieces.weight)
        networks = (
            trace(
                network.backbone,
                network.head.weight.new_zeros(1, 1, network.width),
            ),
            head,
            embedding,
        )
        saved = SavedClassifier(*networks, self.features, self.classes, self.train.schema)
        record = {"train_examples": len(self.train), "dropout": self.shape.dropout}
        figures = self.split.labelled(saved.score(self.valid, self.baseline))
        return self.split.added_to(saved.bundle(record | {"figures": figures}), self.options, self.baseline)

    def _describe_copies(self) -> str:
        keys, overlap = self.split.train.tolist(), self.split.overlap
        different = len(set(keys))
        conflicts = len(set(zip(keys, self.train.labels, strict=True))) - different
        return (
            f"{len(keys) - different:,} training examples repeat another"
            + (f" ({conflicts:,} with a different label)" if conflicts else "")
            + f", and {overlap:,} validation examples are in the training data too"
            + (", which flatters the validation scores." if overlap > len(self.valid) / 20 else ".")
        )

    def _perturbation(self, x: Tensor, steps: EncodedExamples, wanted: Tensor) -> Tensor:
        """The small change to each input that harms its answer most (adversarial training)."""
        size = (x * to_tensor(steps.sequences.mask, self.network)[..., None]).norm(dim=(1, 2), keepdim=True)
        (gradient,) = torch.autograd.grad(cross_entropy(self.network(x.requires_grad_(), steps), wanted), x)
        return self.defaults.adversarial * size * gradient / (gradient.norm(dim=(1, 2), keepdim=True) + 1e-12)

    def _augmented(self, rows: Places, random: np.random.Generator) -> EncodedExamples:
        """These examples, changed a little so that they cannot be memorised."""
        whole = self.steps.sequences
        lengths = whole.lengths[rows]
        if self.steps.bags is None:
            lengths = np.ceil(lengths * random.uniform(_SHORTEST_CROP, 1, len(rows))).astype(np.int64)
        lengths = np.minimum(lengths, _LONGEST)
        starts = whole.starts[rows] + random.integers(0, whole.lengths[rows] - lengths + 1)
        values = np.concatenate([whole.values[at : at + n] for at, n in zip(starts, lengths, strict=True)])
        if isinstance(self.features, SeriesFeatures):
            shifts = random.normal(0, _NOISE, (len(rows), len(self.features.mean)))
            shifts = np.tile(shifts, self.features.segment)
            values += random.normal(0, _NOISE, values.shape) + shifts.repeat(lengths, 0)
        steps = self.steps.using(Ragged(values, lengths))
        if steps.bags is None:
            return steps
        kept = (steps.bags.values == 0) | (random.random(len(steps.bags.values)) > self.defaults.piece_drop)
        sizes = np.add.reduceat(kept, steps.bags.starts, dtype=np.int64)
        return EncodedExamples(steps.sequences, Ragged(steps.bags.values[kept], sizes))

    def _calibrated(self) -> tuple[float, float]:
        """Temperature scaling: the factor on the logits with the lowest validation loss, and that loss."""
        groups = list(self.valid_steps.sequences.groups())
        parts = map(self.valid_steps.take, groups)
        logits = torch.cat([self.network(self.network.inputs(part), part) for part in parts]).float()
        wanted = to_tensor(self.valid_targets[np.concatenate(groups)], self.network)
        # Laplace's rule: getting a few examples right is no ground for certainty.
        smoothing = 1 / (len(wanted) + 2)
        factor = min(
            np.geomspace(0.25, 4, 25).tolist(),
            key=lambda factor: cross_entropy(factor * logits, wanted, label_smoothing=smoothing).item(),
        )
        return factor, cross_entropy(factor * logits, wanted).item()


def _check_classes(examples: Examples) -> None:
    labels = set(examples.labels)
    if len(labels) > MAX_CLASSES or len(labels) > max(20, 0.9 * len(examples)):
        raise ElmanError(
            f"There are {len(labels):,} different labels among {len(examples):,} examples, but a classifier takes "
            f"up to {MAX_CLASSES:,} that come more than once. See --target; to predict a number, use regress."
        )
    spellings: dict[str, list[str]] = {}
    for label in sorted(labels):
        spellings.setdefault(plain(label).casefold(), []).append(label)
    if alike := [label for group in spellings.values() if len(group) > 1 for label in group]:
        log.warning(
            "These labels differ only in case, blanks or Unicode form, and stay separate classes: "
            f"{list_columns(alike)}."
        )


def _describe_data(train: Examples, valid: Examples) -> list[str]:
    lengths = [len(one) for one in train.inputs]
    span = " to ".join(f"{length:,}" for length in sorted({min(lengths), max(lengths)}))
    what = f"series ({span} rows of {train.channels})" if train.channels else f"texts ({span} characters)"
    lines = [f"Read {len(train):,} {what} to train on and {len(valid):,} to validate on."]
    if schema := train.schema:
        roles = {
            "label": schema.targets,
            "inputs": schema.inputs,
            "id": schema.id,
            "time": schema.time,
        }
        parts = [f"{role} {list_columns(names, 8)}" for role, names in roles.items() if names]
        if unused := len(schema.file) - sum(map(len, roles.values())):
            parts.append(f"{unused} not used (see --inputs)")
        lines.append(f"Columns: {'; '.join(parts)}.")
    counts = Counter(train.labels)
    shown = ", ".join(f"{label!r:.40} {count:,}" for label, count in counts.most_common(8))
    lines.append(f"{len(counts):,} classes: {shown}{', ...' if len(counts) > 8 else '.'}")
    if train.channels and (gaps := sum(np.isnan(one).sum() for one in train.inputs + valid.inputs)):
        lines.append(f"{gaps:,} missing values are filled in from their neighbours.")
    return lines
