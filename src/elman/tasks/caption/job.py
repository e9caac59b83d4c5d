"""Trains a captioner."""

from __future__ import annotations

import math
import time
from dataclasses import replace
from typing import Any

import numpy as np

from elman.data.captions import image_folders, read_captioned
from elman.data.encoder_files import find_encoder
from elman.data.line_tokenizer import LineTokenizer
from elman.data.tokenizers import Selection
from elman.errors import ElmanError
from elman.models.arrays import to_array
from elman.models.config import find_cell
from elman.models.decoder import Decoder
from elman.models.image_encoder import REGIONS, ImageProjection
from elman.runtime.model_file import Bundle
from elman.runtime.search import Beam
from elman.tasks.caption.baseline import SimilarImages
from elman.tasks.caption.examples import Captioned
from elman.tasks.caption.features import Features
from elman.tasks.caption.options import CaptionOptions
from elman.tasks.caption.saved import Captioner
from elman.tasks.overlap import ExampleSplit
from elman.tasks.seq2seq.examples import MAX_TOKENS, evenly
from elman.tasks.seq2seq.job import Seq2SeqJob, Tuning
from elman.tasks.seq2seq.network import LengthLimit, Seq2Seq
from elman.training.device import allow_bfloat16, find_device
from elman.training.measured import check_unchanged, resuming_format_1
from elman.training.sizing import Defaults, size_run
from elman.training.splits import stratified_split

_CAPTIONS_A_BATCH = 64
_TO_STANDARDISE = 256  # images, at the most


def prepare(data: Any, options: CaptionOptions, deadline: float) -> CaptionJob:
    images, held_out = read_captioned(data, options.reading), None
    if options.valid is not None:
        held_out = read_captioned(options.valid, options.reading, image_folders(data))
    find_cell(options.cell)  # a slip should not have to wait for the features
    began = time.monotonic()
    files = find_encoder(options.encoder)
    if resuming_format_1():
        files = replace(files, record=replace(files.record, own_processor=False))
    features = Features(files, find_device(options.device))
    train = Captioned.of(images, features)
    if held_out:
        valid = Captioned.of(held_out, features)
    elif len(train) < 2:
        raise ElmanError("Training takes two different images at least, since one is held out. There is one.")
    else:
        parts = stratified_split(np.zeros(len(train), np.int64), options.valid_fraction, options.seed)
        train, valid = map(train.take, parts)
    # Features are computed once. Counted, they would leave a first run no time, and a second all of it.
    return CaptionJob(train, valid, options, deadline + time.monotonic() - began)


class CaptionJob(Seq2SeqJob):
    def __init__(self, train: Captioned, valid: Captioned, options: CaptionOptions, deadline: float) -> None:
        allow_bfloat16()
        self.features, self.options = train.grids.features, options
        self.split = ExampleSplit(train.hashes, valid.hashes)
        lines = [line for captions in train.captions for line in captions]
        tokenizer = LineTokenizer.learn(
            lines, options.tokens, Selection(options.vocab, 2, resuming_format_1())
        )
        examples = train.examples(tokenizer)

        self.cell = find_cell(options.cell)
        hidden = 128 if len(lines) < 3000 else 256 if len(lines) < 200_000 else 512
        sizing = size_run(Defaults(hidden=hidden, dropout=0.3, learning_rate=0.003), options, self.cell)
        self.shape = shape = sizing.config
        width = train.grids.take(np.arange(1)).grids().shape[-1]
        regions = REGIONS if options.condition == "attend" else 1
        self.reader = reader = ImageProjection(width, shape.hidden, regions, shape.dropout)
        reader.standardise(train.grids.take(evenly(len(train), _TO_STANDARDISE)))
        self.baseline = SimilarImages.fit(train, to_array(reader.centre))
        counts = np.bincount(examples.targets.values, minlength=len(tokenizer))
        decoder = Decoder.build(self.cell, counts, shape.hidden, shape, options.condition)
        network = Seq2Seq(reader, decoder, tokenizer, LengthLimit.fit(examples)).to(self.features.device)

        captions = _CAPTIONS_A_BATCH * (1 if self.features.device.type == "cpu" else 2)
        batch = math.ceil(min(captions * len(train) / len(lines), max(len(train) / 8, 4)))
        rate = sizing.learning_rate
        tuning = Tuning(
            "images", batch, epochs=12, learning_rate=rate, weight_decay=0.1, average=options.average
        )
        super().__init__(network, examples, valid.examples(tokenizer), options, deadline, tuning)
        contents = [self.features.files.record.fingerprint, *train.grids.keys, *valid.grids.keys]
        check_unchanged(contents, "images and the encoder")

    def describe(self) -> list[str]:
        tokenizer, lengths = self.network.tokenizer, self.train.targets.lengths
        parameters = sum(weight.numel() for weight in self.network.parameters())
        cut = int((lengths > MAX_TOKENS).sum())
        overlap = (
            f" {self.split.overlap:,} of those are in the training data too." if self.split.overlap else ""
        )
        cuts = f" {cut:,} captions are cut after {MAX_TOKENS} of them." if cut else ""
        return [
            f"Read {len(self.train):,} images ({len(lengths):,} captions) to train on "
            f"and {len(self.valid):,} ({len(self.valid.targets):,}) to validate on.{overlap}",
            f"The vocabulary has {len(tokenizer):,} {tokenizer.vocabulary.tokenizer.unit}s.{cuts}",
            self.describe_scoring(),
            f"Training {self.cell.name}, {self.shape.layers} x {self.shape.hidden} units ({parameters:,} "
            f"parameters), with --condition {self.network.decoder.condition} on {self.features.files.name}, "
            f"on {self.features.device}.",
        ]

    def bundle(self) -> Bundle:
        captioner = Captioner(self.network.eval(), self.features.files.record)
        record = {"train_images": len(self.train), "dropout": self.shape.dropout}
        figures = self.split.labelled(captioner.score(self.scored, Beam(), self.baseline))
        return self.split.added_to(
            captioner.bundle(record | {"figures": figures}), self.options, self.baseline
        )

    def judge(self, bundle: Bundle) -> dict[str, Any]:
        return Captioner.of(bundle).score(self.scored, Beam(), self.baseline)
