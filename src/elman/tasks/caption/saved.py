"""A captioner as its model file holds it: all but the frozen encoder, of which it has a fingerprint."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import torch

from elman.data.encoder_files import find_recorded_encoder
from elman.errors import ElmanError
from elman.models.arrays import to_array
from elman.models.image_encoder import REGIONS, ImageProjection
from elman.runtime.model_file import Bundle, array, expect, setting
from elman.runtime.search import Beam
from elman.tasks.caption.baseline import SimilarPictures
from elman.tasks.caption.features import Features, Grids
from elman.tasks.caption.wording import bare
from elman.tasks.seq2seq.examples import Examples
from elman.tasks.seq2seq.network import Seq2Seq
from elman.training.device import find_device

_READER = "reader."


@dataclass(frozen=True, eq=False)
class Captioner:
    writer: Seq2Seq
    encoder: str
    fingerprint: str
    baseline: SimilarPictures

    @classmethod
    def of(cls, bundle: Bundle) -> Captioner:
        reader = _restore_reader(bundle)
        captions = setting(bundle, "baseline.captions", list[str], any_text=True)
        centres = array(bundle, "baseline.centres", len(captions), len(reader.centre))
        writer = Seq2Seq.restore(bundle, reader, reader.projection.out_features)
        name = setting(bundle, "encoder.name", str, any_text=True)
        fingerprint = setting(bundle, "encoder.fingerprint", str)
        return cls(writer, name, fingerprint, SimilarPictures(centres, captions))

    def bundle(self, training: dict[str, Any]) -> Bundle:
        settings = {
            "encoder": {"name": self.encoder, "fingerprint": self.fingerprint},
            "baseline": {"captions": self.baseline.captions},
            "training": training,
        }
        arrays = {_READER + name: to_array(value) for name, value in self.reader.state_dict().items()}
        return self.writer.bundle("caption", settings, arrays | {"baseline.centres": self.baseline.centres})

    @property
    def reader(self) -> ImageProjection:
        return cast(ImageProjection, self.writer.reader)

    def features(self, encoder: str | os.PathLike[str] | None) -> Features:
        """`encoder` is the user's word on where the model's encoder is now."""
        return Features(find_recorded_encoder(self.encoder, self.fingerprint, encoder), find_device("auto"))

    def check(self, grids: Grids) -> None:
        given, wanted = grids.take(np.arange(1)).grids().shape[-1], len(self.reader.centre)
        if given != wanted:
            raise ElmanError(f"This caption model takes {wanted} features, but its encoder gives {given}.")

    def score(self, examples: Examples, beam: Beam) -> dict[str, Any]:
        grids = cast(Grids, examples.inputs)
        outputs = [bare(line) for line in self.writer.write(grids, beam)]
        references = [[bare(line) for line in lines] for lines in examples.references]
        examples = replace(examples, references=references)
        copied = self.baseline.write(grids.means() - to_array(self.reader.centre))
        figures = self.writer.judge(examples, outputs).figures() | {
            "unit": "pictures",
            "captions": len(examples.targets),
            "different_outputs": len(set(outputs)),
            "baseline": {
                "name": self.baseline.name,
                **self.writer.scores(list(map(bare, copied)), references),
            },
        }
        if len(examples) > 1:
            others = deranged(len(examples))
            swapped = replace(examples, inputs=grids.take(others))
            wrong = self.writer.judge(swapped, [outputs[row] for row in others]).figures()
            figures["other_baselines"] = [{"name": "wrong pictures", **wrong}]
        return figures


def deranged(count: int) -> np.ndarray:
    """Another picture for each, at random: a file's neighbours are often of the same scene."""
    order, others = np.random.default_rng(0).permutation(count), np.empty(count, np.int64)
    others[order] = np.roll(order, 1)
    return others


def _restore_reader(bundle: Bundle) -> ImageProjection:
    weight, places = (array(bundle, _READER + name, None, None) for name in ("projection.weight", "places"))
    expect(bundle, len(places) in (1, REGIONS), f"it must see a picture as 1 or {REGIONS} regions")
    with torch.random.fork_rng([]):
        reader = ImageProjection(weight.shape[1], len(weight), len(places))
    for name, value in reader.state_dict().items():
        value.copy_(torch.tensor(array(bundle, _READER + name, *value.shape)))
    return reader
