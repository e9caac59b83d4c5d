"""A captioner as its model file holds it: all but the frozen encoder, of which it has a fingerprint."""

from __future__ import annotations

import os
from dataclasses import asdict, dataclass, replace
from typing import Any, cast

import numpy as np
import torch

from elman.data.encoder_files import EncoderRecord, find_recorded_encoder
from elman.errors import ElmanError
from elman.models.arrays import to_array
from elman.models.image_encoder import REGIONS, ImageProjection
from elman.runtime.model_file import Bundle, array, expect, setting
from elman.runtime.search import Beam
from elman.tasks.caption.baseline import SimilarImages
from elman.tasks.caption.examples import bare
from elman.tasks.caption.features import Features, Grids
from elman.tasks.overlap import in_memory
from elman.tasks.seq2seq.examples import Examples
from elman.tasks.seq2seq.network import Seq2Seq
from elman.training.device import find_device

_READER = "reader."


@dataclass(frozen=True, eq=False)
class Captioner:
    seq2seq: Seq2Seq
    encoder: EncoderRecord
    folder: str | None = None  # of the encoder, which only a file of format 1 names

    @classmethod
    def of(cls, bundle: Bundle) -> Captioner:
        reader = _restore_reader(bundle)
        seq2seq = Seq2Seq.restore(bundle, reader, reader.projection.out_features)
        encoder = setting(bundle, "encoder", EncoderRecord, any_text=True)
        return cls(seq2seq, encoder, in_memory(bundle, "encoder_folder", str))

    def bundle(self, training: dict[str, Any]) -> Bundle:
        arrays = {_READER + name: to_array(value) for name, value in self.reader.state_dict().items()}
        return self.seq2seq.bundle("caption", {"encoder": asdict(self.encoder), "training": training}, arrays)

    @property
    def centre(self) -> np.ndarray:
        """[D]: the training images' mean features."""
        return to_array(self.reader.centre)

    @property
    def reader(self) -> ImageProjection:
        return cast(ImageProjection, self.seq2seq.reader)

    def features(self, encoder: str | os.PathLike[str] | None) -> Features:
        """`encoder` is the user's word on where the model's encoder is now."""
        return Features(find_recorded_encoder(self.encoder, encoder, self.folder), find_device("auto"))

    def check(self, grids: Grids) -> None:
        given, wanted = grids.take(np.arange(1)).grids().shape[-1], len(self.reader.centre)
        if given != wanted:
            raise ElmanError(f"This caption model takes {wanted} features, but its encoder gives {given}.")

    def score(self, examples: Examples, beam: Beam, baseline: SimilarImages | None) -> dict[str, Any]:
        grids = cast(Grids, examples.inputs)
        outputs = [bare(line) for line in self.seq2seq.generate(grids, beam)]
        references = [[bare(line) for line in lines] for lines in examples.references]
        examples = replace(examples, references=references)
        baseline = baseline or SimilarImages.constant(references, len(self.centre))
        copied = list(map(bare, baseline.predict(grids.means() - self.centre)))
        figures = self.seq2seq.evaluate(examples, outputs).figures() | {
            "unit": "images",
            "captions": len(examples.targets),
            "different_outputs": len(set(outputs)),
            "baseline": {"name": baseline.name, **self.seq2seq.scores(copied, references)},
        }
        if len(examples) > 1:
            others = deranged(len(examples))
            swapped = replace(examples, inputs=grids.take(others))
            wrong = self.seq2seq.evaluate(swapped, [outputs[row] for row in others]).figures()
            figures["other_baselines"] = [{"name": "wrong images", **wrong}]
        return figures


def deranged(count: int) -> np.ndarray:
    """Another image for each, at random: a file's neighbours are often of the same scene."""
    order, others = np.random.default_rng(0).permutation(count), np.empty(count, np.int64)
    others[order] = np.roll(order, 1)
    return others


def _restore_reader(bundle: Bundle) -> ImageProjection:
    weight, places = (array(bundle, _READER + name, None, None) for name in ("projection.weight", "places"))
    expect(bundle, len(places) in (1, REGIONS), f"it must see an image as 1 or {REGIONS} regions")
    with torch.random.fork_rng([]):
        reader = ImageProjection(weight.shape[1], len(weight), len(places))
    for name, value in reader.state_dict().items():
        value.copy_(torch.tensor(array(bundle, _READER + name, *value.shape)))
    return reader
