"""Trains a tagger."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from elman.data.conll import BLANK, Sentence
from elman.data.labels import label_type
from elman.data.ragged import Ragged
from elman.data.sentences import given_tags, tagged_sentences
from elman.data.tables import list_columns, thinned
from elman.data.tokenizers import Selection
from elman.data.vocabulary import UNKNOWN
from elman.data.words import EncodedSentences, WordVocabulary
from elman.errors import ElmanError
from elman.models.arrays import to_array, to_tensor
from elman.models.backbone import State
from elman.models.config import BaselineBackbone, find_cell
from elman.models.tagger import Tagger
from elman.nn.saving import trace
from elman.runtime.model_file import Bundle
from elman.tasks.overlap import ExampleSplit
from elman.tasks.tag.baseline import FrequentTag
from elman.tasks.tag.options import TagOptions
from elman.tasks.tag.saved import HELD_OUT, SavedTagger, sentence_hashes, tag_counts
from elman.tasks.tag.schemes import follows_scheme
from elman.tasks.tag.scores import class_weights
from elman.training.batches import Batches
from elman.training.device import allow_bfloat16, find_device
from elman.training.measured import resuming_format_1
from elman.training.ranks import ranks
from elman.training.sizing import Defaults, size_run
from elman.training.splits import MAX_HELD_OUT, stratified_fold, stratified_split

_UNSCORED = -1
_MAX_TAGS = 5000
_LONGEST = 200  # words; a file without empty lines is one sentence, and is learned from in pieces
_CHECKED_WORDS = 40_000  # that each validation scores, at most
_WORDS_A_SECOND = 10_000  # at the least, when the finished model is scored


def read_split(data: Any, options: TagOptions) -> tuple[list[Sentence], list[Sentence]]:
    """The sentences to train on, and those to validate on."""
    sentences = tagged_sentences(data, options.reading, options.column)
    if options.valid is not None:
        return sentences, tagged_sentences(options.valid, options.reading, options.column)
    classes, keys = np.zeros(len(sentences), np.int64), sentence_hashes(sentences).tolist()
    limit = MAX_HELD_OUT if resuming_format_1() else HELD_OUT
    train, valid = stratified_split(classes, options.valid_fraction, options.seed, keys, limit)
    return [sentences[row] for row in train], [sentences[row] for row in valid]


def words_job(data: Any, options: TagOptions, deadline: float) -> TagJob:
    if options.ensemble or (options.window and not isinstance(options.cell, BaselineBackbone)):
        flag = "--ensemble" if options.ensemble else "--window"
        raise ElmanError(
            f"{flag} applies to a table's rows. A tagger of words is one network over whole sentences."
        )
    job = TagJob(*read_split(data, options), options, deadline)
    job.label_type = label_type(given_tags(data, options.column))
    return job


class TagJob:
    label_type = "str"

    def __init__(
        self, train: list[Sentence], valid: list[Sentence], options: TagOptions, deadline: float
    ) -> None:
        allow_bfloat16()
        self.train, self.valid, self.options = train, valid, options
        self.title = ""
        self.split = ExampleSplit(sentence_hashes(train), sentence_hashes(valid), tag_counts(train + valid))
        counts = Counter(chain.from_iterable(one.tags for one in train))
        del counts[BLANK]
        self.tags = Selection(format_1=resuming_format_1()).choose(counts, len(counts))
        if not 2 <= len(self.tags) <= _MAX_TAGS:
            raise ElmanError(
                f"Training needs 2 to {_MAX_TAGS:,} different tags, but has {len(self.tags):,}: "
                f"{list_columns(self.tags, 5)}. Name the column of tags with --target."
            )
        self.vocabulary = WordVocabulary.of((one.words for one in train), resuming_format_1())
        self.words, self.targets = self._encode(train)
        answers = sum(len(one.words) for one in valid)
        checked = thinned(np.arange(len(valid)), options.affordable(_CHECKED_WORDS) * len(valid) // answers)
        self.valid_words, self.valid_targets = self._encode([valid[row] for row in checked])
        if (self.valid_targets.values == _UNSCORED).all():
            raise ElmanError("The validation data has none of the training data's tags. See --target.")
        self.counts = np.bincount(self.words.numbers[self.words.sentences.values])

        size = len(self.targets.values)
        hidden, layers = (128, 2) if size > 50_000 else (96, 1)
        self.cell, self.device = find_cell(options.cell), find_device(options.device)
        defaults = Defaults(hidden=hidden, layers=layers, dropout=0.3, learning_rate=0.004)
        sizing = size_run(defaults, options, self.cell)
        self.shape = sizing.config
        self.network = Tagger(self.cell, self.vocabulary, len(self.tags), self.shape, options.causal)
        self.network.to(self.device)
        weights = class_weights(self.targets.values, len(self.tags), options.class_weight)
        self.weights = to_tensor(weights, self.network)
        self.baseline = FrequentTag.fit(train)  # now, so that its time comes out of the budget

        self.batches = Batches(
            self.targets.lengths, options.batch or (32 if size > 20_000 else 16), options.seed
        )
        self.words_a_batch = size / self.batches.count
        deadline -= answers / _WORDS_A_SECOND
        self.plan = self.batches.plan(options, deadline, "sentences", 30, sizing.learning_rate, answers)

    def fold(self, number: int, deadline: float) -> TagJob:
        sentences, folds = self.train + self.valid, self.options.folds or 1
        keys = self.split.both[self.split.rows].tolist()
        parts = stratified_fold(np.zeros(len(keys), np.int64), number, folds, self.options.seed, keys)
        train, valid = ([sentences[row] for row in rows] for rows in parts)
        job = TagJob(train, valid, self.options, deadline)
        job.plan, job.title = replace(job.plan, checks=1), f"Fold {number + 1} of {folds}."
        return job

    def describe(self) -> list[str]:
        if self.title:
            return [self.title]
        different, overlap = set(self.split.train.tolist()), self.split.overlap
        untagged = sum(one.tags.count(BLANK) for one in self.train)
        unseen = np.mean(self.valid_words.numbers[self.valid_words.sentences.values] == UNKNOWN)
        parameters = sum(weight.numel() for weight in self.network.parameters())
        return [
            f"Read {len(self.train):,} sentences ({len(self.targets.values):,} words) to train on "
            f"and {len(self.valid):,} to validate on.",
            f"{len(self.tags):,} tags: {list_columns(self.tags, 8)}."
            + (f" {untagged:,} words have none, and are not scored." if untagged else ""),
            f"{len(self.train) - len(different):,} training sentences repeat another. Of the validation "
            f"sentences, {overlap:,} are in the training data too, and {unseen:.0%} of their words are not.",
            f"Training {self.cell.name}, {self.shape.layers} x {self.shape.hidden} units "
            f"({parameters:,} parameters), {'causal' if self.options.causal else 'bidirectional'}, on {self.device}.",
        ]

    def loss(self, step: int, state: State | None) -> tuple[Tensor, None]:
        rows = self.batches[step]
        if not len(own := ranks().share(len(rows))):
            return torch.zeros(()), None
        words = self.words.take(rows)
        # Hiding words, and rare ones most, teaches the network to go by spelling when it meets a new one.
        probability = 0.05 + 0.7 / (1 + self.counts[words.numbers])
        hidden = np.random.default_rng([self.options.seed, step]).random(len(probability)) < probability
        words = replace(words, numbers=np.where(hidden, UNKNOWN, words.numbers))
        # Not the batch's own mean, which would make each word of a short sentence count for more.
        return self._total_loss(words.take(own), self.targets.take(rows[own])) / self.words_a_batch, None

    def validate(self) -> float:
        total = sum(
            self._total_loss(self.valid_words.take(rows), self.valid_targets.take(rows)).item()
            for rows in self.valid_targets.groups()
        )
        return total / int((self.valid_targets.values != _UNSCORED).sum())

    def sample(self) -> str:
        return ""

    def bundle(self) -> Bundle:
        network, baseline = self.network, self.baseline
        tagger = SavedTagger(
            trace(network, torch.zeros(1, 1, network.input_size)),
            trace(network, torch.zeros(1, 1, dtype=torch.int64), network.spell),
            to_array(network.words.weight),
            self.vocabulary,
            self.tags,
            self.options.column,
            follows_scheme(self.tags, (one.tags for one in self.train)),
        )
        record = {"train_sentences": len(self.train), "dropout": self.shape.dropout}
        figures = self.split.labelled(tagger.score(self.valid, baseline))
        settings = {"label_type": self.label_type, "training": record | {"figures": figures}}
        return self.split.added_to(tagger.bundle(settings), self.options, baseline)

    def _encode(self, sentences: list[Sentence]) -> tuple[EncodedSentences, Ragged]:
        cuts = [
            (one, slice(at, at + _LONGEST)) for one in sentences for at in range(0, len(one.words), _LONGEST)
        ]
        numbers = {tag: number for number, tag in enumerate(self.tags)}
        targets = Ragged.of([numbers.get(tag, _UNSCORED) for tag in one.tags[cut]] for one, cut in cuts)
        return self.vocabulary.encode(one.words[cut] for one, cut in cuts), targets

    def _total_loss(self, words: EncodedSentences, targets: Ragged) -> Tensor:
        wanted = to_tensor(targets.values, self.network)
        return cross_entropy(
            self.network.logits(words), wanted, self.weights, ignore_index=_UNSCORED, reduction="sum"
        )
