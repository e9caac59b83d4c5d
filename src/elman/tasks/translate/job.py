"""Trains a translator."""

from __future__ import annotations

from typing import Any

import numpy as np

from elman.bundle.file import Bundle
from elman.decoding.beam import Beam
from elman.encoding.ragged import Ragged
from elman.encoding.side import Side
from elman.formats.pairs import Pairs
from elman.models.cell_choice import find_cell
from elman.models.decoder import Decoder
from elman.models.reader import Reader
from elman.tasks.baselines.token_for_token import partners
from elman.tasks.translate.corpus import keeping, take
from elman.tasks.translate.options import TranslateOptions
from elman.tasks.translate.recipe import Shapes, Workload, choose
from elman.tasks.translate.translator import Translator
from elman.tasks.writing.examples import MAX_TOKENS, Examples, evenly
from elman.tasks.writing.job import WritingJob, example_seconds
from elman.tasks.writing.writer import Room, Writer
from elman.training.device import find_device, usual_batch


class TranslateJob(WritingJob):
    def __init__(self, train: Pairs, valid: Pairs, options: TranslateOptions, deadline: float) -> None:
        self.cell, self.device = find_cell(options.cell), find_device(options.device)
        self.source = Side.learn(train.sources, options.source_tokens or options.tokens, options.vocab)
        self.target = Side.learn(train.targets, options.target_tokens or options.tokens, options.vocab)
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

    def _build(self, shapes: Shapes) -> Writer:
        reader = Reader.build(
            self.cell, len(self.source), shapes.encoder, shapes.table_width(len(self.source))
        )
        counts = np.bincount(self.train.targets.values, minlength=len(self.target))
        # Without attention the whole source passes through the decoder's input, which must stay wide.
        width = shapes.table_width(len(self.target)) if self.condition == "attend" else None
        decoder = Decoder.build(self.cell, counts, reader.output_size, shapes.decoder, self.condition, width)
        return Writer(reader, decoder, self.target, Room.fit(self.train)).to(self.device)
