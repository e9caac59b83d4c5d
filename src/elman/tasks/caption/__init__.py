"""The caption task: a sentence for a picture.

DATA is a table of pictures' paths and their captions.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from elman.data.captions import picture_folders, read_captioned, read_pictures
from elman.data.encoder_files import find_encoder
from elman.data.table_writer import as_csv
from elman.errors import ElmanError
from elman.runtime import Runtime
from elman.runtime.model_file import Bundle, setting
from elman.runtime.search import Beam
from elman.tasks.caption.options import CaptionOptions, Encoder
from elman.training.job import Job
from elman.training.splits import stratified_split

_LEARNED = ("decoder.", "reader.projection.", "reader.places")
OPTIONS = CaptionOptions
RANKED_BY = "bleu", max
PREDICTS_SEVERAL = True
NOT_EXPORTED = "it needs its picture encoder and a beam search as well"


def prepare(data: Any, options: CaptionOptions, deadline: float) -> Job:
    pictures = read_captioned(data, options.encoding)
    held_out = None
    if options.valid is not None:
        held_out = read_captioned(options.valid, options.encoding, picture_folders(data))

    from elman.models.config import find_cell
    from elman.tasks.caption.examples import Captioned
    from elman.tasks.caption.features import Features
    from elman.tasks.caption.job import CaptionJob
    from elman.training.device import find_device

    find_cell(options.cell)  # a slip should not have to wait for the features
    began = time.monotonic()
    features = Features(find_encoder(options.encoder), find_device(options.device))
    train = Captioned.of(pictures, features)
    if held_out:
        valid = Captioned.of(held_out, features)
    elif len(train) < 2:
        raise ElmanError(
            "Training takes two different pictures at least, since one is held out. There is one."
        )
    else:
        sides = stratified_split(np.zeros(len(train), np.int64), options.valid_fraction, options.seed)
        train, valid = map(train.take, sides)
    # Features are computed once. Counted, they would leave a first run no time, and a second all of it.
    return CaptionJob(train, valid, options, deadline + time.monotonic() - began)


def evaluate(
    bundle: Bundle,
    data: Any,
    encoding: str,
    *,
    encoder: Encoder | None = None,
    beam: int | None = None,
    length_penalty: float | None = None,
) -> dict[str, Any]:
    search, pictures = Beam.asked_for(beam, None, length_penalty), read_captioned(data, encoding)

    from elman.tasks.caption.examples import Captioned
    from elman.tasks.caption.saved import Captioner

    captioner = Captioner.of(bundle)
    captioned = Captioned.of(pictures, captioner.features(encoder))
    captioner.check(captioned.grids)
    return captioner.score(captioned.examples(captioner.writer.side), search)


def predict(
    bundle: Bundle,
    runtime: Runtime,
    data: Any,
    encoding: str,
    *,
    encoder: Encoder | None = None,
    beam: int | None = None,
    n_best: int | None = None,
    length_penalty: float | None = None,
    report: Callable[..., None] | None = None,
) -> Any:
    """A DataFrame of each picture's name and caption. One that cannot be read has an empty caption."""
    search, pictures = Beam.asked_for(beam, n_best, length_penalty), read_pictures(data, encoding)

    import pandas as pd

    from elman.tasks.caption.features import Grids
    from elman.tasks.caption.saved import Captioner

    captioner = Captioner.of(bundle)
    features = captioner.features(encoder)
    keys = features.add(pictures, may_lose=len(pictures) - 1)
    grids = Grids(features, [key for key in dict.fromkeys(keys) if key])
    captioner.check(grids)
    decode = captioner.writer.side.decode
    found = {
        key: [(decode(one.tokens), one.score) for one in best]
        for key, best in zip(grids.keys, captioner.writer.search(grids, search), strict=True)
    }
    if report:
        report([(picture, key and found[key][0][0]) for picture, key in zip(pictures, keys, strict=True)])
    rows = [
        (picture.name, caption, rank, score)
        for picture, key in zip(pictures, keys, strict=True)
        for rank, (caption, score) in enumerate(found[key] if key else [("", np.nan)], 1)
    ]
    frame = pd.DataFrame(rows, columns=["image", "caption", "rank", "score"])
    return frame if n_best else frame[["image", "caption"]]


predict_text = as_csv(predict)


def facts(bundle: Bundle) -> dict[str, Any]:
    layers = [bundle.stack, *bundle.stacks.values()]
    learned = [array for name, array in bundle.arrays.items() if name.startswith(_LEARNED)]
    return {
        "layers": len(layers),
        "parameters": sum(stack.parameter_count for stack in layers) + sum(array.size for array in learned),
        "output_size": len(bundle.vocabulary or ()),
        "condition": setting(bundle, "decoder.condition", str),
        "encoder": setting(bundle, "encoder.name", str, any_text=True),
    }
