"""Trains a translator."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from elman.data.line_tokenizer import LineTokenizer
from elman.data.pairs import Pairs
from elman.data.ragged import Ragged
from elman.models.backbone import count_weights
from elman.models.config import BackboneConfig, Core, backbone_defaults, find_cell
from elman.models.decoder import Decoder
from elman.models.encoder import TokenEncoder
from elman.runtime.model_file import Bundle
from elman.runtime.search import Beam
from elman.tasks.seq2seq.examples import MAX_TOKENS, Examples, evenly
from elman.tasks.seq2seq.job import Seq2SeqJob, Tuning, example_seconds
from elman.tasks.seq2seq.network import LengthLimit, Seq2Seq
from elman.tasks.translate.baseline import partners
from elman.tasks.translate.corpus import keeping, take
from elman.tasks.translate.options import TranslateOptions
from elman.tasks.translate.translator import Translator
from elman.training.batches import MIN_STEPS
from elman.training.budget import seconds_left
from elman.training.device import find_device, usual_batch

# The rule that picks a translator's size and regularisation from its data and its budget.

_WIDTHS = range(64, 1025, 32)
_TOKENS_A_WEIGHT = 5  # how far a budget should train each weight, rather than buy more of them
_MAX_EPOCHS = 40  # more only memorise, so a run by the clock stops there
_DEEP = 2_500_000  # weights, from which the decoder has a second layer


class Shapes(NamedTuple):
    encoder: BackboneConfig
    decoder: BackboneConfig

    def table_width(self, tokens: int) -> int:
        """Of a side's embedding.

        A large vocabulary takes most of the work, and does as well with less. An alphabet cannot fill a wide one,
        for whose every column the first layer pays.
        """
        hidden = self.decoder.hidden
        if self.decoder.layers > 1:  # it is also what passes between layers
            return hidden
        if tokens > 2 * hidden:
            return min(hidden, 16 * math.ceil(hidden / 24))
        return min(hidden, max(64, 32 * math.ceil(tokens / 16)))


@dataclass(frozen=True)
class Workload:
    """What the rule needs to know."""

    cell: Core
    train: Examples
    vocabulary: int  # of the target
    usual_batch: int
    example_seconds: Callable[[Shapes, int], float]  # in a batch of so many; measured, so only for a clock

    def weights(self, shapes: Shapes) -> int:
        """Roughly, those that a token of the source and one of the target pass through."""
        H, layers = shapes.decoder.hidden, shapes.decoder.layers
        backbones = count_weights(self.cell, H, BackboneConfig(H, shapes.encoder.layers + layers))
        return backbones + 4 * layers * H * H + shapes.table_width(self.vocabulary) * self.vocabulary


def choose(work: Workload, options: TranslateOptions, deadline: float) -> tuple[Shapes, Tuning]:
    pairs = len(work.train)
    tokens = float(work.train.inputs.lengths.sum() + work.train.targets.lengths.sum()) / 2
    by_length = round(32 * work.usual_batch * pairs / tokens)
    batch = options.batch or max(8, min(4 * work.usual_batch, by_length, max(16, pairs // 100)))
    batch = min(batch, pairs)

    epochs = options.epochs or max(_MAX_EPOCHS, MIN_STEPS * batch / pairs)
    epochs = options.steps * batch / pairs if options.steps else epochs
    most = 1500 * tokens**0.58  # past this, a model of so much data gets slower and no better
    wanted, compute = epochs * tokens / _TOKENS_A_WEIGHT, math.inf  # compute is weights times tokens
    if deadline < math.inf:
        probe = _shapes(work, options, min(most, 600_000))
        compute = work.weights(probe) * tokens / pairs / work.example_seconds(probe, batch)
        compute *= seconds_left(deadline)
        wanted = math.sqrt(compute / _TOKENS_A_WEIGHT)
    shapes = _shapes(work, options, min(most, wanted))
    epochs = max(1.0, min(epochs, compute / work.weights(shapes) / tokens))

    # Noise slows learning, and pays only once the data comes round often enough to be memorised.
    dropout = min(0.3, max(0.0, 0.13 * math.log2(epochs / 4))) if options.dropout is None else options.dropout
    shapes = Shapes(replace(shapes.encoder, dropout=dropout), replace(shapes.decoder, dropout=dropout))
    rate = 0.0045 * math.sqrt(128 / max(96, shapes.decoder.hidden)) * backbone_defaults(work.cell).rate_scale
    return shapes, Tuning("pairs", batch, _MAX_EPOCHS, rate, weight_decay=0.1, average=options.average or 0.0)


def _shapes(work: Workload, options: TranslateOptions, weights: float) -> Shapes:
    """Those nearest to so many weights."""
    writing = options.layers or max(
        1 + (weights > _DEEP and not options.hidden), backbone_defaults(work.cell).layers
    )

    def of(hidden: int) -> Shapes:
        return Shapes(BackboneConfig(hidden, options.layers or 2), BackboneConfig(hidden, writing))

    place = bisect_left(_WIDTHS, weights, key=lambda hidden: work.weights(of(hidden + 16)))
    return of(options.hidden or _WIDTHS[min(place, len(_WIDTHS) - 1)])


class TranslateJob(Seq2SeqJob):
    def __init__(self, train: Pairs, valid: Pairs, options: TranslateOptions, deadline: float) -> None:
        self.cell, self.device = find_cell(options.cell), find_device(options.device)
        self.source = LineTokenizer.learn(
            train.sources, options.source_tokens or options.tokens, options.vocab
        )
        self.target = LineTokenizer.learn(
            train.targets, options.target_tokens or options.tokens, options.vocab
        )
        self.condition = "step" if options.attention == "none" else "attend"
        self.train_pairs, self.train, sources = self._encode(train)
        self.valid_pairs, self.valid, _ = self._encode(valid)
        self.partners = partners(sources, self.train.targets, (len(self.source), len(self.target)))

        def seconds(shapes: Shapes, batch: int) -> float:
            return example_seconds(self._build(shapes), self.train.at_most(batch))

        work = Workload(self.cell, self.train, len(self.target), usual_batch(self.device), seconds)
        self.shapes, tuning = choose(work, options, deadline)
        super().__init__(self._build(self.shapes), self.train, self.valid, options, deadline, tuning)

    def describe(self) -> list[str]:
        train, valid, (encoder, decoder) = self.train_pairs, self.valid_pairs, self.shapes
        seen = set(train.sources)
        repeated = sum(line in seen for line in valid.sources)
        overlap = (
            f" Of the validation sources, {repeated:,} are in the training data too." if repeated else ""
        )
        named = train.columns
        columns = f", from column {named.source!r:.40} to {named.target!r:.40}" if named else ""
        source, target = (
            f"{len(side):,} {side.vocabulary.tokenizer.unit}s" for side in (self.source, self.target)
        )
        parameters = sum(weight.numel() for weight in self.network.parameters())
        return [
            f"Read {len(self.train):,} pairs to train on and {len(self.valid):,} to validate on{columns}.{overlap}",
            f"The first is {train.sources[0]!r:.100} to {train.targets[0]!r:.100}.",
            f"The vocabularies hold {source} and {target}. See --source-tokens and --target-tokens.",
            self.describe_scoring(),
            f"Training {self.cell.name} {'with' if self.condition == 'attend' else 'without'} attention: "
            f"{encoder.layers} x {encoder.hidden} units to read and {decoder.layers} x {decoder.hidden} to write "
            f"({parameters:,} parameters), on {self.device}.",
        ]

    def sample(self) -> str:
        return f"{self.valid_pairs.sources[0]} -> {super().sample()}"

    def bundle(self) -> Bundle:
        longest = max(1, int(self.train.inputs.lengths.max()) - 1)
        translator = Translator(
            self.network.eval(), self.source, longest, self.train_pairs.columns, self.partners
        )
        record = {"train_pairs": len(self.train), "dropout": self.shapes.decoder.dropout}
        return translator.bundle(record | {"figures": self._figures(translator)})

    def judge(self, bundle: Bundle) -> dict[str, Any]:
        """Any model's figures on this job's validation pairs."""
        return self._figures(Translator.of(bundle))

    def _figures(self, translator: Translator) -> dict[str, Any]:
        pairs = take(self.valid_pairs, evenly(len(self.valid), len(self.judged)))
        return translator.score(pairs.sources, pairs.targets, Beam())

    def _encode(self, pairs: Pairs) -> tuple[Pairs, Examples, Ragged]:
        """The pairs that are short enough, their examples, and those examples' sources."""
        sources = self.source.encode(pairs.sources, MAX_TOKENS)
        examples = Examples.of(sources, [[line] for line in pairs.targets], self.target)
        short = np.maximum(sources.lengths, examples.tokens) <= MAX_TOKENS
        kept, rows = keeping(pairs, short, f"a side of {MAX_TOKENS} tokens or more"), np.flatnonzero(short)
        return kept, examples.take(rows), sources.take(rows)

    def _build(self, shapes: Shapes) -> Seq2Seq:
        reader = TokenEncoder.build(
            self.cell, len(self.source), shapes.encoder, shapes.table_width(len(self.source))
        )
        counts = np.bincount(self.train.targets.values, minlength=len(self.target))
        # Without attention the whole source passes through the decoder's input, which must stay wide.
        width = shapes.table_width(len(self.target)) if self.condition == "attend" else None
        decoder = Decoder.build(self.cell, counts, reader.output_size, shapes.decoder, self.condition, width)
        return Seq2Seq(reader, decoder, self.target, LengthLimit.fit(self.train)).to(self.device)
