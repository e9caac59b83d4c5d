"""Trains a classifier."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from elman.data.features import Channels, Pieces, Steps
from elman.data.ragged import Places, Ragged
from elman.errors import ElmanError
from elman.models.arrays import to_array, to_linear, to_tensor
from elman.models.backbone import State
from elman.models.classifier import Classifier
from elman.models.config import BackboneConfig, backbone_defaults, find_cell
from elman.runtime.model_file import Bundle
from elman.runtime.stack import Stack
from elman.tasks.classify.baseline import Logistic
from elman.tasks.classify.describe import describe_data
from elman.tasks.classify.examples import Examples, join
from elman.tasks.classify.options import ClassifyOptions
from elman.tasks.classify.saved import SavedClassifier
from elman.training.batches import Batches
from elman.training.device import find_device
from elman.training.ranks import ranks
from elman.training.splits import stratified_fold

# A classifier's size and regularisation, by what it reads.


@dataclass(frozen=True)
class Recipe:
    hidden: int = 64
    width: int = 64  # of a piece's vector
    dropout: float = 0.3
    piece_drop: float = 0.2  # the share of a step's pieces that is hidden
    push: float = 0.15  # how far an input is moved towards the wrong answer, as a share of its size
    epochs: float = 8
    rate: float = 0.003
    batch: int = 32


def choose(encoder: Pieces | Channels) -> Recipe:
    if isinstance(encoder, Channels):
        return Recipe(width=encoder.width, epochs=30)
    if encoder.tokens == "word":
        return Recipe()
    # One character can decide the class, so they bear less noise than words do.
    return Recipe(dropout=0.2, piece_drop=0.1, push=0.09, epochs=10, rate=0.01, batch=64)


_SMOOTHING = 0.1  # of the labels; calibration undoes it
_SHORTEST_CROP = 0.8  # of a series
_NOISE = 0.1  # standard deviations, added to each value and again to each channel as a whole
_LONGEST = 1000  # steps of one example that an update reads


class ClassifyJob:
    def __init__(self, train: Examples, valid: Examples, options: ClassifyOptions, deadline: float) -> None:
        self.train, self.valid, self.options = train, valid, options
        self.title = ""
        self.classes = sorted(set(train.labels))
        if len(self.classes) < 2:
            raise ElmanError(f"Training needs two classes or more, but has only {self.classes[0]!r:.60}.")
        self.encoder = (
            Channels.of(train.inputs) if train.channels else Pieces.of(train.inputs, options.tokens)
        )
        numbers = {label: number for number, label in enumerate(self.classes)}
        known = valid.take(row for row, label in enumerate(valid.labels) if label in numbers)
        if not len(known):
            raise ElmanError("The validation data has none of the training data's classes.")
        self.steps, self.valid_steps = self.encoder.encode(train.inputs), self.encoder.encode(known.inputs)
        self.answers, self.valid_answers = (
            np.array([numbers[label] for label in side.labels]) for side in (train, known)
        )
        self.baseline = Logistic.fit(train.inputs, self.answers, self.encoder)

        recipe = self.recipe = choose(self.encoder)
        dropout = recipe.dropout if options.dropout is None else options.dropout
        self.cell, self.device = find_cell(options.cell), find_device(options.device)
        self.shape = BackboneConfig(
            options.hidden or recipe.hidden, options.layers or backbone_defaults(self.cell).layers, dropout
        )
        pieces = len(self.encoder.pieces) if isinstance(self.encoder, Pieces) else 0
        self.network = Classifier(self.cell, pieces, recipe.width, len(self.classes), self.shape)
        self.network.to(self.device)
        self.batches = Batches(self.steps.sequences.lengths, options.batch or recipe.batch, options.seed)
        rate = recipe.rate * backbone_defaults(self.cell).rate_scale
        self.plan = self.batches.plan(options, deadline, "examples", recipe.epochs, rate, len(known))

    def fold(self, number: int, deadline: float) -> ClassifyJob:
        examples, folds = join([self.train, self.valid]), self.options.folds or 1
        sides = stratified_fold(examples.numbered(), number, folds, self.options.seed)
        train, valid = map(examples.take, sides)
        job = ClassifyJob(train, valid, self.options, deadline)
        job.plan, job.title = replace(job.plan, checks=1), f"Fold {number + 1} of {folds}."
        return job

    def describe(self) -> list[str]:
        if self.title:
            return [self.title]
        parameters = sum(weight.numel() for weight in self.network.parameters())
        if isinstance(self.encoder, Pieces):
            step = {"word": "a word", "char": "a character"}[self.encoder.tokens]
        else:
            step = "a row" if self.encoder.segment == 1 else f"{self.encoder.segment} rows"
        return [
            *describe_data(self.train, self.valid),
            f"Training {self.cell.name}, {self.shape.layers} x {self.shape.hidden} units "
            f"({parameters:,} parameters), reading both ways, {step} a step, on {self.device}.",
        ]

    def loss(self, step: int, state: State | None) -> tuple[Tensor, None]:
        rows, random = self.batches[step], np.random.default_rng([self.options.seed, step])
        if not len(own := ranks().share(len(rows))):
            return torch.zeros(()), None
        steps = self._varied(rows, random).take(own)
        x, wanted = self.network.inputs(steps), to_tensor(self.answers[rows[own]], self.network)
        x = x + self._push(x.detach(), steps, wanted)
        total = cross_entropy(self.network(x, steps), wanted, label_smoothing=_SMOOTHING, reduction="sum")
        return total / len(rows), None

    def validate(self) -> float:
        return self._calibrated()[1]

    def sample(self) -> str:
        return ""

    def bundle(self) -> Bundle:
        network = self.network.eval()
        with torch.no_grad():
            head = Stack((to_linear(network.head, self._calibrated()[0]),), log_softmax=True)
        embedding = None if network.pieces is None else to_array(network.pieces.weight)
        networks = Stack(network.backbone.to_layers()), head, embedding
        saved = SavedClassifier(*networks, self.encoder, self.classes, self.train.columns, self.baseline)
        record = {"train_examples": len(self.train), "dropout": self.shape.dropout}
        return saved.bundle(record | {"figures": saved.score(self.valid)})

    def _push(self, x: Tensor, steps: Steps, wanted: Tensor) -> Tensor:
        """The small change to each input that harms its answer most (adversarial training)."""
        size = (x * to_tensor(steps.sequences.mask, self.network)[..., None]).norm(dim=(1, 2), keepdim=True)
        (slope,) = torch.autograd.grad(cross_entropy(self.network(x.requires_grad_(), steps), wanted), x)
        return self.recipe.push * size * slope / (slope.norm(dim=(1, 2), keepdim=True) + 1e-12)

    def _varied(self, rows: Places, random: np.random.Generator) -> Steps:
        """These examples, changed a little so that they cannot be learned by heart."""
        whole = self.steps.sequences
        lengths = whole.lengths[rows]
        if self.steps.bags is None:
            lengths = np.ceil(lengths * random.uniform(_SHORTEST_CROP, 1, len(rows))).astype(np.int64)
        lengths = np.minimum(lengths, _LONGEST)
        starts = whole.starts[rows] + random.integers(0, whole.lengths[rows] - lengths + 1)
        values = np.concatenate([whole.values[at : at + n] for at, n in zip(starts, lengths, strict=True)])
        if isinstance(self.encoder, Channels):
            shifts = random.normal(0, _NOISE, (len(rows), len(self.encoder.mean)))
            shifts = np.tile(shifts, self.encoder.segment)
            values += random.normal(0, _NOISE, values.shape) + shifts.repeat(lengths, 0)
        steps = self.steps.using(Ragged(values, lengths))
        if steps.bags is None:
            return steps
        kept = (steps.bags.values == 0) | (random.random(len(steps.bags.values)) > self.recipe.piece_drop)
        sizes = np.add.reduceat(kept, steps.bags.starts, dtype=np.int64)
        return Steps(steps.sequences, Ragged(steps.bags.values[kept], sizes))

    def _calibrated(self) -> tuple[float, float]:
        """The factor on the scores that makes them the best probabilities on validation, and their loss."""
        groups = list(self.valid_steps.sequences.groups())
        parts = map(self.valid_steps.take, groups)
        scores = torch.cat([self.network(self.network.inputs(part), part) for part in parts]).float()
        wanted = to_tensor(self.valid_answers[np.concatenate(groups)], self.network)
        # Laplace's rule: getting a few examples right is no ground for certainty.
        doubt = 1 / (len(wanted) + 2)
        factor = min(
            np.geomspace(0.25, 4, 25).tolist(),
            key=lambda factor: cross_entropy(factor * scores, wanted, label_smoothing=doubt).item(),
        )
        return factor, cross_entropy(factor * scores, wanted).item()
