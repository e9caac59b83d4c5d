"""Trains a captioner."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from elman.data.line_tokenizer import LineTokenizer
from elman.models.arrays import to_array
from elman.models.config import BackboneConfig, backbone_defaults, find_cell
from elman.models.decoder import Decoder
from elman.models.image_encoder import REGIONS, ImageProjection
from elman.runtime.model_file import Bundle
from elman.runtime.search import Beam
from elman.tasks.caption.baseline import SimilarPictures
from elman.tasks.caption.examples import Captioned
from elman.tasks.caption.options import CaptionOptions
from elman.tasks.caption.saved import Captioner
from elman.tasks.seq2seq.examples import MAX_TOKENS, evenly
from elman.tasks.seq2seq.job import Seq2SeqJob, Tuning
from elman.tasks.seq2seq.network import LengthLimit, Seq2Seq
from elman.training.measured import check_unchanged

_CAPTIONS_A_BATCH = 64
_TO_STANDARDISE, _TO_GROUP = 256, 8000  # pictures, at the most


class CaptionJob(Seq2SeqJob):
    def __init__(self, train: Captioned, valid: Captioned, options: CaptionOptions, deadline: float) -> None:
        self.features = train.grids.features
        self.overlap = len(set(train.grids.keys) & set(valid.grids.keys))
        lines = [line for captions in train.captions for line in captions]
        side = LineTokenizer.learn(lines, options.tokens, options.vocab)
        examples = train.examples(side)

        self.cell = find_cell(options.cell)
        hidden = 128 if len(lines) < 3000 else 256 if len(lines) < 200_000 else 512
        dropout = 0.3 if options.dropout is None else options.dropout
        self.shape = shape = BackboneConfig(
            options.hidden or hidden, options.layers or backbone_defaults(self.cell).layers, dropout
        )
        sample = train.take(evenly(len(train), _TO_GROUP))
        means = sample.grids.means()
        regions = REGIONS if options.condition == "attend" else 1
        self.reader = reader = ImageProjection(means.shape[1], shape.hidden, regions, dropout)
        reader.standardise(train.grids.take(evenly(len(train), _TO_STANDARDISE)))
        self.baseline = SimilarPictures.fit(means - to_array(reader.centre), sample.captions)
        counts = np.bincount(examples.targets.values, minlength=len(side))
        decoder = Decoder.build(self.cell, counts, shape.hidden, shape, options.condition)
        network = Seq2Seq(reader, decoder, side, LengthLimit.fit(examples)).to(self.features.device)

        captions = _CAPTIONS_A_BATCH * (1 if self.features.device.type == "cpu" else 2)
        batch = math.ceil(min(captions * len(train) / len(lines), max(len(train) / 8, 4)))
        rate = 0.003 * backbone_defaults(self.cell).rate_scale
        tuning = Tuning(
            "pictures", batch, epochs=12, learning_rate=rate, weight_decay=0.1, average=options.average
        )
        super().__init__(network, examples, valid.examples(side), options, deadline, tuning)
        contents = [self.features.files.fingerprint, *train.grids.keys, *valid.grids.keys]
        check_unchanged(contents, "pictures and the encoder")

    def describe(self) -> list[str]:
        side, lengths = self.network.side, self.train.targets.lengths
        parameters = sum(weight.numel() for weight in self.network.parameters())
        cut = int((lengths > MAX_TOKENS).sum())
        overlap = f" {self.overlap:,} of those are in the training data too." if self.overlap else ""
        cuts = f" {cut:,} captions are cut after {MAX_TOKENS} of them." if cut else ""
        return [
            f"Read {len(self.train):,} pictures ({len(lengths):,} captions) to train on "
            f"and {len(self.valid):,} ({len(self.valid.targets):,}) to validate on.{overlap}",
            f"The vocabulary has {len(side):,} {side.vocabulary.tokenizer.unit}s.{cuts}",
            self.describe_scoring(),
            f"Training {self.cell.name}, {self.shape.layers} x {self.shape.hidden} units ({parameters:,} "
            f"parameters), with --condition {self.network.decoder.condition} on {self.features.files.name}, "
            f"on {self.features.device}.",
        ]

    def bundle(self) -> Bundle:
        files = self.features.files
        captioner = Captioner(self.network.eval(), files.name, files.fingerprint, self.baseline)
        record = {"train_pictures": len(self.train), "dropout": self.shape.dropout}
        return captioner.bundle(record | {"figures": captioner.score(self.judged, Beam())})

    def judge(self, bundle: Bundle) -> dict[str, Any]:
        return Captioner.of(bundle).score(self.judged, Beam())
