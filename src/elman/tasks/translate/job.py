"""Trains a translator."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from elman.data.line_tokenizer import LineTokenizer
from elman.data.parallel import Pairs
from elman.data.tables import Roles
from elman.data.tokenizers import Selection
from elman.models.backbone import count_weights
from elman.models.config import BackboneConfig, find_cell
from elman.models.decoder import Decoder
from elman.models.encoder import TokenEncoder
from elman.runtime.model_file import Bundle
from elman.runtime.search import Beam
from elman.tasks.overlap import ExampleSplit, example_hashes
from elman.tasks.seq2seq.examples import MAX_TOKENS, Examples, evenly
from elman.tasks.seq2seq.job import Seq2SeqJob, Tuning, example_seconds
from elman.tasks.seq2seq.network import LengthLimit, Seq2Seq
from elman.tasks.translate.baseline import TokenForToken
from elman.tasks.translate.corpus import complete_pairs, filtered, hold_out, take
from elman.tasks.translate.options import TranslateOptions
from elman.tasks.translate.translator import Translator
from elman.training.batches import MIN_STEPS
from elman.training.device import allow_bfloat16, find_device, usual_batch
from elman.training.measured import resuming_format_1
from elman.training.sizing import MAX_EPOCHS, Defaults, Ramp, Scaling, Workload, size_run

_DEFAULTS = Defaults(  # for the decoder; the encoder is as wide
    hidden=Scaling(
        widths=range(64, 1025, 32),
        tokens_per_weight=5,
        max_weights=lambda tokens: 1500 * tokens**0.58,
        trial_weights=600_000,
        max_layers=2,
        deepen_past_weights=2_500_000,
    ),
    dropout=Ramp(4, 0.13, 0.3),
    learning_rate=lambda hidden, _: 0.0045 * math.sqrt(128 / max(96, hidden)),
)


class Shapes(NamedTuple):
    encoder: BackboneConfig
    decoder: BackboneConfig

    def table_width(self, tokens: int) -> int:
        """Of the source's or the target's embedding.

        A large vocabulary takes most of the work, and does as well with less. An alphabet cannot fill a wide one,
        for whose every column the first layer pays.
        """
        hidden = self.decoder.hidden
        if self.decoder.layers > 1:  # it is also what passes between layers
            return hidden
        if tokens > 2 * hidden:
            return min(hidden, 16 * math.ceil(hidden / 24))
        return min(hidden, max(64, 32 * math.ceil(tokens / 16)))


def read_split(data: Any, options: TranslateOptions) -> tuple[Pairs, Pairs]:
    """The pairs to train on, and those to validate on."""
    pairs = complete_pairs(data, options.reading, Roles.of(options))
    if options.valid is None:
        return hold_out(pairs, options.valid_fraction, options.seed)
    return pairs, complete_pairs(options.valid, options.reading, schema=pairs.schema)


def _learn_tokenizer(lines: list[str], kind: str | None, size: int | None) -> LineTokenizer:
    """A word that occurs once enters the vocabulary, and so the model file, only if words were asked for."""
    return LineTokenizer.learn(lines, kind, Selection(size, 1 if kind else 2, resuming_format_1()))


class TranslateJob(Seq2SeqJob):
    def __init__(self, train: Pairs, valid: Pairs, options: TranslateOptions, deadline: float) -> None:
        allow_bfloat16()
        self.cell, self.device = find_cell(options.cell), find_device(options.device)
        self.options = options
        self.split = ExampleSplit(example_hashes(train.sources), example_hashes(valid.sources))
        self.source = _learn_tokenizer(train.sources, options.source_tokens or options.tokens, options.vocab)
        self.target = _learn_tokenizer(train.targets, options.target_tokens or options.tokens, options.vocab)
        self.condition = "step" if options.attention == "none" else "attend"
        self.train_pairs, self.train = self._encode(train)
        self.valid_pairs, self.valid = self._encode(valid)
        self.baseline = TokenForToken.fit(train, self.source, self.target)

        self.shapes, tuning = self._size(options, deadline)
        super().__init__(self._build(self.shapes), self.train, self.valid, options, deadline, tuning)

    def describe(self) -> list[str]:
        train, (encoder, decoder) = self.train_pairs, self.shapes
        repeated = self.split.overlap
        overlap = (
            f" Of the validation sources, {repeated:,} are in the training data too." if repeated else ""
        )
        named = train.schema
        columns = f", from column {named.inputs[0]!r:.40} to {named.targets[0]!r:.40}" if named else ""
        source, target = (
            f"{len(tokenizer):,} {tokenizer.vocabulary.tokenizer.unit}s"
            for tokenizer in (self.source, self.target)
        )
        parameters = sum(weight.numel() for weight in self.network.parameters())
        return [
            f"Read {len(self.train):,} pairs to train on and {len(self.valid):,} to validate on{columns}.{overlap}",
            f"The first is {train.sources[0]!r:.100} to {train.targets[0]!r:.100}.",
            f"The vocabularies hold {source} and {target}. See --source-tokens and --target-tokens.",
            self.describe_scoring(),
            f"Training {self.cell.name} {'with' if self.condition == 'attend' else 'without'} attention: "
            f"{encoder.layers} x {encoder.hidden} encoder units and {decoder.layers} x {decoder.hidden} decoder units "
            f"({parameters:,} parameters), on {self.device}.",
        ]

    def sample(self) -> str:
        return f"{self.valid_pairs.sources[0]} -> {super().sample()}"

    def bundle(self) -> Bundle:
        longest = max(1, int(self.train.inputs.lengths.max()) - 1)
        translator = Translator(self.network.eval(), self.source, longest, self.train_pairs.schema)
        record = {"train_pairs": len(self.train), "dropout": self.shapes.decoder.dropout}
        figures = self.split.labelled(self._figures(translator))
        return self.split.added_to(
            translator.bundle(record | {"figures": figures}), self.options, self.baseline
        )

    def judge(self, bundle: Bundle) -> dict[str, Any]:
        """Any model's figures on this job's validation pairs."""
        return self._figures(Translator.of(bundle))

    def _figures(self, translator: Translator) -> dict[str, Any]:
        pairs = take(self.valid_pairs, evenly(len(self.valid), len(self.scored)))
        return translator.score(pairs.sources, pairs.targets, Beam(), self.baseline)

    def _size(self, options: TranslateOptions, deadline: float) -> tuple[Shapes, Tuning]:
        pairs, usual, vocabulary = len(self.train), usual_batch(self.device), len(self.target)
        tokens = float(self.train.inputs.lengths.sum() + self.train.targets.lengths.sum()) / 2
        by_length = round(32 * usual * pairs / tokens)
        batch = min(pairs, options.batch or max(8, min(4 * usual, by_length, max(16, pairs // 100))))
        epochs = options.epochs or max(MAX_EPOCHS, MIN_STEPS * batch / pairs)
        epochs = options.steps * batch / pairs if options.steps else epochs

        def shapes(decoder: BackboneConfig) -> Shapes:
            return Shapes(replace(decoder, layers=options.layers or 2), decoder)

        def weights(decoder: BackboneConfig) -> int:
            """Roughly, those that a token of the source and one of the target pass through."""
            H, both = decoder.hidden, shapes(decoder)
            backbones = count_weights(self.cell, H, BackboneConfig(H, both.encoder.layers + decoder.layers))
            return backbones + 4 * decoder.layers * H * H + both.table_width(vocabulary) * vocabulary

        def speed(decoder: BackboneConfig) -> float:
            return tokens / pairs / example_seconds(self._build(shapes(decoder)), self.train.at_most(batch))

        work = Workload(
            tokens=tokens, planned=epochs * tokens, weights=weights, speed=speed, deadline=deadline
        )
        sizing = size_run(_DEFAULTS, options, self.cell, work)
        average = options.average or 0.0
        tuning = Tuning("pairs", batch, MAX_EPOCHS, sizing.learning_rate, weight_decay=0.1, average=average)
        return shapes(sizing.config), tuning

    def _encode(self, pairs: Pairs) -> tuple[Pairs, Examples]:
        """The pairs that are short enough, and their examples."""
        sources = self.source.encode(pairs.sources, MAX_TOKENS)
        examples = Examples.of(sources, [[line] for line in pairs.targets], self.target)
        short = np.maximum(sources.lengths, examples.tokens) <= MAX_TOKENS
        kept = filtered(pairs, short, f"a line of {MAX_TOKENS} tokens or more")
        return kept, examples.take(np.flatnonzero(short))

    def _build(self, shapes: Shapes) -> Seq2Seq:
        reader = TokenEncoder.build(
            self.cell, len(self.source), shapes.encoder, shapes.table_width(len(self.source))
        )
        counts = np.bincount(self.train.targets.values, minlength=len(self.target))
        # Without attention the whole source passes through the decoder's input, which must stay wide.
        width = shapes.table_width(len(self.target)) if self.condition == "attend" else None
        decoder = Decoder.build(self.cell, counts, reader.output_size, shapes.decoder, self.condition, width)
        return Seq2Seq(reader, decoder, self.target, LengthLimit.fit(self.train)).to(self.device)
