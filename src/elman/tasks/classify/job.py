"""Trains a classifier."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from elman.data.examples import Examples, join
from elman.data.features import (
    PRETRAINED,
    EncodedExamples,
    Features,
    SeriesFeatures,
    SoundFeatures,
    TextFeatures,
)
from elman.data.labels import typed_labels
from elman.data.ragged import Places
from elman.data.word_vectors import read_vectors
from elman.errors import ElmanError
from elman.models.arrays import to_array, to_tensor
from elman.models.backbone import State
from elman.models.classifier import Classifier, Output, Predictor
from elman.models.config import find_cell
from elman.models.ensemble import build_ensemble, mean, members
from elman.models.running import runtime_for
from elman.nn.saving import trace
from elman.runtime.model_file import Bundle
from elman.tasks.classify import augment
from elman.tasks.classify.baseline import Linear
from elman.tasks.classify.options import ClassifyOptions
from elman.tasks.classify.pretrained import Pretrained
from elman.tasks.classify.reading import describe_data, read_split
from elman.tasks.classify.saved import Recipe, SavedClassifier
from elman.tasks.overlap import ExampleSplit, example_hashes
from elman.training.batches import Batches
from elman.training.device import find_device, time_step
from elman.training.job import seconds_left
from elman.training.measured import resuming_format_1
from elman.training.ranks import ranks
from elman.training.sizing import Defaults, size_run
from elman.training.splits import stratified_fold


@dataclass(frozen=True, kw_only=True)
class _Defaults(Defaults):
    hidden: int = 64
    dropout: float = 0.3
    learning_rate: float = 0.003
    width: int = 64  # of a piece's vector
    piece_drop: float = 0.2  # the share of a step's pieces that is hidden
    adversarial: float = 0.15  # how far an input is moved towards the wrong answer, as a share of its size
    noise: float = 0.0  # standard deviations, added to each value of a series and again to each whole channel
    epochs: float = 8
    batch: int = 32
    members: int = 1  # the most that spare time is spent on


_FORMAT_1 = {
    "series": _Defaults(epochs=30),
    "word": _Defaults(),
    # One character can decide the class, so they bear less noise than words do.
    "char": _Defaults(dropout=0.2, learning_rate=0.01, piece_drop=0.1, adversarial=0.09, epochs=10, batch=64),
}
_DEFAULTS = {
    "series": _Defaults(adversarial=0, noise=0.4, epochs=40, members=5),
    "word": _Defaults(width=128, epochs=16, batch=64, members=2),
    "char": replace(_FORMAT_1["char"], members=3),
    "sound": _Defaults(hidden=96, dropout=0.2, adversarial=0, epochs=50, members=3),
}
_SMOOTHING = 0.1  # of the classes; calibration undoes it
_OVERHEAD = 1.4  # a run's time over that of its losses and gradients: the optimiser and validation
_FEW = 250  # series
_CHECKED = 2000  # validation examples that choose the weights and the temperature


def prepare(data: Any, options: ClassifyOptions, deadline: float, target: str | None = None) -> ClassifyJob:
    pretrained = None if options.init is None else Pretrained(options)
    return ClassifyJob(
        *read_split(data, options, pretrained.saved if pretrained else None, target),
        options,
        deadline,
        pretrained,
    )


class ClassifyJob:
    def __init__(
        self,
        train: Examples,
        valid: Examples,
        options: ClassifyOptions,
        deadline: float,
        pretrained: Pretrained | None,
    ) -> None:
        self.train, self.valid, self.options, self.pretrained = train, valid, options, pretrained
        self.title, self.target = "", train.target
        self.split = ExampleSplit(example_hashes(train.inputs), example_hashes(valid.inputs))
        self.causal = pretrained.saved.network.causal if pretrained else options.causal
        self.classes = self._find_classes()
        self.vectors: np.ndarray | None = None  # pretrained
        self.features = features = self._fit_features()
        wanted, valid_wanted = train.wanted(self.classes), valid.wanted(self.classes)
        known = np.flatnonzero(valid_wanted >= 0) if self.target == "class" else np.arange(len(valid))
        if not len(known):
            raise ElmanError("The validation data has none of the training data's classes.")
        known = known[:: math.ceil(len(known) / (len(known) if resuming_format_1() else _CHECKED))]
        self.steps, self.valid_steps = (
            features.encode(train.inputs),
            features.encode(valid.take(known).inputs),
        )
        balanced = options.class_weight is not None
        self.baseline = Linear.fit(train.inputs, wanted, features, balanced)
        shortcut = pretrained.saved.recipe.shortcut if pretrained else not resuming_format_1()
        self.recipe = Recipe(self.target, train.label_type, 1, shortcut, balanced)
        self.wanted, self.valid_wanted = wanted, valid_wanted[known]
        if self.target == "number":
            self.recipe = replace(self.recipe, mean=float(wanted.mean()), scale=float(wanted.std()) or 1.0)
            self.wanted, self.valid_wanted = (
                (one - self.recipe.mean) / self.recipe.scale for one in (wanted, self.valid_wanted)
            )
        self.prior = self._log_prior() if balanced else None

        kind = getattr(features, "tokens", "sound" if train.rate else "series")
        self.defaults = defaults = (_FORMAT_1 if resuming_format_1() else _DEFAULTS)[kind]
        self.cell = pretrained.cell if pretrained else find_cell(options.cell or "lstm")
        self.device, sizing = find_device(options.device), size_run(defaults, options, self.cell)
        self.shape = replace(pretrained.shape, dropout=sizing.config.dropout) if pretrained else sizing.config
        self.batches = Batches(self.steps.sequences.lengths, options.batch or defaults.batch, options.seed)
        self.plan = self.batches.plan(
            options, deadline, "examples", defaults.epochs, sizing.learning_rate, len(known)
        )
        self._build(pretrained.saved.recipe.members if pretrained else options.ensemble or 1)
        if pretrained:
            pretrained.load(members(self.network), self.classes)
        elif (count := self._members_in_time(deadline)) > 1:
            self._build(count)

    def fold(self, number: int, deadline: float) -> ClassifyJob:
        examples, folds = join([self.train, self.valid]).take(self.split.rows), self.options.folds or 1
        keys = self.split.both[self.split.rows].tolist()
        parts = stratified_fold(examples.numbered(), number, folds, self.options.seed, keys)
        train, valid = map(examples.take, parts)
        if self.target == "class" and len(train.classes()) < 2:
            raise ElmanError(
                f"--folds {folds} leaves only one class to train on, since copies of an example stay in one fold. "
                "Give two different examples of each class, or leave out --folds."
            )
        job = ClassifyJob(
            train, valid, replace(self.options, ensemble=self.recipe.members), deadline, self.pretrained
        )
        job.plan, job.title = replace(job.plan, checks=1), f"Fold {number + 1} of {folds}."
        return job

    def describe(self) -> list[str]:
        if self.title:
            return [self.title]
        features, count = self.features, self.recipe.members
        parameters = sum(weight.numel() for weight in self.network.parameters())
        if isinstance(features, TextFeatures):
            step = {"word": "a word", "char": "a character"}[features.tokens]
        elif isinstance(features, SoundFeatures):
            step = f"a spectrum of {features.segment} new samples"
        else:
            step = "a row" if features.segment == 1 else f"{features.segment} rows"
        return [
            *describe_data(self.train, self.valid, self.split),
            *([] if self.vectors is None else [f"{len(self.vectors):,} words have a pretrained vector."]),
            f"{'Fine-tuning' if self.pretrained else 'Training'} {f'an ensemble of {count}: ' * (count > 1)}"
            f"{self.cell.name}, {self.shape.layers} x {self.shape.hidden} units ({parameters:,} parameters), "
            f"{'causal' if self.causal else 'bidirectional'}, {step} a step, on {self.device}.",
        ]

    def loss(self, step: int, state: State | None) -> tuple[Tensor, None]:
        rows, random = self.batches[step], np.random.default_rng([self.options.seed, step])
        if not len(own := ranks().share(len(rows))):
            return torch.zeros(()), None
        wanted, losses = to_tensor(self.wanted[rows[own]], self.network), []
        for member in members(self.network):
            steps = self._augmented(rows, random).take(own)
            x, lengths = member.inputs(steps), to_tensor(steps.sequences.lengths, member)
            if self.defaults.adversarial:
                x = x + self._perturbation(member, x.detach(), steps, wanted)
            losses.append(self._total(member(x, lengths), wanted, _SMOOTHING))
        return mean(losses) / len(rows), None

    def validate(self) -> float:
        return self._calibrated()[1]

    def sample(self) -> str:
        return ""

    def predictor(self) -> Predictor:
        """The network as it is saved."""
        self.network.eval()
        with torch.no_grad():
            output = Output(self.target, self._calibrated()[0] * self.recipe.scale, self.recipe.mean)
        return Predictor(self.features, members(self.network), output).to(self.device)

    def bundle(self) -> Bundle:
        features, each = self.features, members(self.network)
        tables = [to_array(member.pieces.table()) for member in each if member.pieces is not None]
        embedding = np.hstack(tables) if tables else None
        width = features.channels * features.segment if embedding is None else embedding.shape[1]
        network = trace(self.predictor(), torch.zeros(1, 1, width), frame=features.segment)
        saved = SavedClassifier(network, embedding, features, self.classes, self.train.schema, self.recipe)
        record = {"train_examples": len(self.train), "dropout": self.shape.dropout}
        figures = self.split.labelled(saved.score(self.valid, self.baseline, runtime_for(network)))
        return self.split.added_to(saved.bundle(record | {"figures": figures}), self.options, self.baseline)

    def _find_classes(self) -> list[str]:
        train = self.train
        if self.target == "number":
            return train.schema.targets if train.schema else ["target"]
        found, old = train.classes(), set(self.pretrained.saved.classes if self.pretrained else ())
        # Data with classes that are all its own is of another task, to which the old ones mean nothing.
        names = sorted(found if len(found) > 1 and found.isdisjoint(old) else found | old)
        if len(names) < (2 if self.target == "class" else 1):
            advice = " Put each class's clips in a subfolder." if train.rate else ""
            raise ElmanError(
                f"Training needs two classes or more, but has only {train.labels[0]!r:.60}.{advice}"
            )
        order = names if resuming_format_1() else typed_labels(names, train.label_type)
        return [name for _, name in sorted(zip(order, names, strict=True))]

    def _fit_features(self) -> Features:
        train, options = self.train, self.options
        if self.pretrained:
            known = self.pretrained.saved.features
            return known.grown(train.inputs) if isinstance(known, TextFeatures) else known
        if train.rate:
            return SoundFeatures.of(train.inputs, train.rate)
        if train.channels:
            return SeriesFeatures.of(train.inputs, self.causal, resuming_format_1())
        features = TextFeatures.of(
            train.inputs, "word" if options.embeddings else options.tokens, self.causal, resuming_format_1()
        )
        if not options.embeddings:
            return features
        # A rare word that only one text has would give that text away.
        counts = Counter(word for text in set(train.inputs) for word in set(features.units(text)))
        words, self.vectors = read_vectors(options.embeddings, {word for word, n in counts.items() if n > 1})
        if counts.keys().isdisjoint(words):
            raise ElmanError(
                f"{options.embeddings} has none of the training data's words. Is it of another language?"
            )
        return replace(
            features, pieces=features.pieces + [PRETRAINED + word for word in words], pretrained=True
        )

    def _build(self, count: int) -> None:
        features, embedding = self.features, self.pretrained and self.pretrained.saved.embedding
        width = self.defaults.width if isinstance(features, TextFeatures) else features.width
        width = embedding.shape[1] // count if isinstance(embedding, np.ndarray) else width

        def build() -> Classifier:
            sizes = width, len(self.classes), self.shape
            member = Classifier(self.cell, features, *sizes, self.causal, self.recipe.shortcut)
            if member.pieces is not None and self.vectors is not None:
                member.pieces.use_pretrained(self.vectors)
            return member

        self.network, self.recipe = (
            build_ensemble(build, count).to(self.device),
            replace(self.recipe, members=count),
        )

    def _members_in_time(self, deadline: float) -> int:
        """As many as can each be trained in full. A user who chose a size gets just that."""
        options = self.options
        if (
            deadline == math.inf
            or self.defaults.members == 1
            or options.ensemble
            or options.hidden
            or options.layers
        ):
            return 1
        seconds = time_step(lambda: self.loss(0, None)[0], self.device) * self.plan.budget.steps * _OVERHEAD
        return min(self.defaults.members, int(seconds_left(deadline) / ((options.folds or 0) + 1) / seconds))

    def _log_prior(self) -> np.ndarray:
        """Training adds this to the logits, so that without it they know nothing of how common a class is.

        That has the optimum of weighting the classes, without the noise of a few heavy examples (Menon et al., 2021).
        """
        if self.target == "class":
            return np.log(
                np.bincount(self.wanted, minlength=len(self.classes)).clip(1) / len(self.wanted), dtype="f4"
            )
        having = self.wanted.sum(0).clip(1)
        return np.log(having / np.maximum(len(self.wanted) - having, 1), dtype="f4")

    def _total(self, logits: Tensor, wanted: Tensor, smoothing: float) -> Tensor:
        """The sum of the examples' losses."""
        logits = logits.float()
        if self.prior is not None:  # smoothing would favour the rare classes a second time
            logits, smoothing = logits + to_tensor(self.prior, self.network), 0.0
        if self.target == "class":
            return cross_entropy(logits, wanted, label_smoothing=smoothing, reduction="sum")
        if self.target == "labels":
            return binary_cross_entropy_with_logits(logits, wanted.float(), reduction="sum")
        return (logits - wanted.float()).square().sum()

    def _perturbation(self, member: Classifier, x: Tensor, steps: EncodedExamples, wanted: Tensor) -> Tensor:
        """The small change to each input that harms its answer most (adversarial training)."""
        size = (x * to_tensor(steps.sequences.mask, member)[..., None]).norm(dim=(1, 2), keepdim=True)
        with _frozen(member):
            logits = member(x.requires_grad_(), to_tensor(steps.sequences.lengths, member))
            (gradient,) = torch.autograd.grad(self._total(logits, wanted, 0.0) / len(x), x)
        return self.defaults.adversarial * size * gradient / (gradient.norm(dim=(1, 2), keepdim=True) + 1e-12)

    def _augmented(self, rows: Places, random: np.random.Generator) -> EncodedExamples:
        if isinstance(self.features, TextFeatures):
            return augment.dropped_pieces(self.steps, rows, self.defaults.piece_drop, random)
        if isinstance(self.features, SoundFeatures):
            return augment.rerecorded(self.steps.sequences, rows, self.features, random)
        # Noise stands in for more examples, so a large set needs less.
        noise = self.defaults.noise * min(1.0, _FEW / len(self.train)) ** 0.5
        return augment.jittered(self.steps.sequences, rows, self.features, noise, random)

    def _calibrated(self) -> tuple[float, float]:
        """Temperature scaling: the factor on the logits with the lowest validation loss, and that loss."""
        groups = list(self.valid_steps.sequences.groups())
        parts = [self.valid_steps.take(rows) for rows in groups]
        if isinstance(self.features, SoundFeatures):
            for part in parts:
                part.sequences.values[...] = self.features.standardised(part.sequences.values)
        logits = torch.stack(
            [
                torch.cat(
                    [member(member.inputs(one), to_tensor(one.sequences.lengths, member)) for one in parts]
                )
                for member in members(self.network)
            ]
        ).float()
        wanted = to_tensor(self.valid_wanted[np.concatenate(groups)], self.network)

        def loss(factor: float, smoothing: float = 0.0) -> float:
            """Of the members' mean answer."""
            y = Output(self.target, factor)(logits).mean(0)
            if self.target != "number":
                y = y.clamp(min=1e-30).log() if self.target == "class" else y.logit(1e-7)
            return self._total(y, wanted, smoothing).item() / len(wanted)

        # Laplace's rule: getting a few examples right is no ground for certainty.
        factors = (
            np.geomspace(0.25, 4, 25).tolist() if self.target == "class" and self.prior is None else [1.0]
        )
        factor = min(factors, key=lambda factor: loss(factor, 1 / (len(wanted) + 2)))
        return factor, loss(factor)


@contextmanager
def _frozen(module: nn.Module) -> Iterator[None]:
    """A compiled layer works out the gradients of all that requires one, asked for or not."""
    module.requires_grad_(False)
    try:
        yield
    finally:
        module.requires_grad_(True)
