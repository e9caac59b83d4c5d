"""A trained captioning model."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from elman.data.captions import picture_folders, read_captioned, read_pictures
from elman.data.encoder_files import find_encoder
from elman.data.options import ReadKeywords
from elman.errors import ElmanError
from elman.runtime.model_file import setting
from elman.runtime.search import Beam
from elman.tasks.caption.options import CaptionOptions, Encoder
from elman.tasks.model import Figures, Model, PathLike, check_path, reads_data
from elman.training.splits import stratified_split

if TYPE_CHECKING:
    import pandas as pd

    from elman.tasks.subject import Subject
    from elman.training.job import Job

_LEARNED = ("decoder.", "reader.projection.", "reader.places")


class CaptionModel(Model):
    """A captioner: a sentence for an image.

    model = elman.train("caption", "captions.csv")
    model.predict("photos", report="captions.html")
    """

    training_options = CaptionOptions
    ranked_by = "bleu", max
    why_not_exported = "it needs its image encoder and a beam search as well"
    predicts_several_files = True

    @classmethod
    def prepare(cls, data: Any, options: CaptionOptions, deadline: float) -> Job:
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

    @reads_data
    def predict(
        self,
        data: Any,
        *,
        encoder: Encoder | None = None,
        beam: int | None = None,
        length_penalty: float | None = None,
        n_best: int | None = None,
        report: PathLike | None = None,
        **reading: Unpack[ReadKeywords],
    ) -> pd.DataFrame:
        """Return a DataFrame of each image's name and caption. One that cannot be read has an empty caption.

            model.predict(["dog.jpg", "beach.png"])

        Args:
            data: Images, folders of them, or a table of their paths.
            encoder: Where the image encoder is, if it has moved: a hub name or a folder.
            beam: The width of the beam search; 1 is greedy. Default: 5.
            length_penalty: Rank outputs by log probability / length ** this, so more is longer. Default: 1.
            n_best: Give each image a row for each of its `n_best` captions, with their ranks and scores.
            report: Where to write an HTML page of the images with their captions.
            reading: How to read the data, such as `encoding`.
        """
        options, write_page = self._read_options(reading), None
        if report:
            from elman.analysis.report.captions import captions_reporter

            write_page = captions_reporter(check_path("report", report))
        search, pictures = Beam.asked_for(beam, n_best, length_penalty), read_pictures(data, options.encoding)

        import pandas as pd

        from elman.tasks.caption.features import Grids
        from elman.tasks.caption.saved import Captioner

        captioner = Captioner.of(self.bundle)
        features = captioner.features(encoder)
        keys = features.add(pictures, may_lose=len(pictures) - 1)
        grids = Grids(features, [key for key in dict.fromkeys(keys) if key])
        captioner.check(grids)
        decode = captioner.writer.side.decode
        found = {
            key: [(decode(one.tokens), one.score) for one in best]
            for key, best in zip(grids.keys, captioner.writer.search(grids, search), strict=True)
        }
        if write_page:
            write_page(
                [(picture, key and found[key][0][0]) for picture, key in zip(pictures, keys, strict=True)]
            )
        rows = [
            (picture.name, caption, rank, score)
            for picture, key in zip(pictures, keys, strict=True)
            for rank, (caption, score) in enumerate(found[key] if key else [("", np.nan)], 1)
        ]
        frame = pd.DataFrame(rows, columns=["image", "caption", "rank", "score"])
        return frame if n_best else frame[["image", "caption"]]

    @reads_data
    def evaluate(
        self,
        data: Any,
        *,
        train: Any = None,
        encoder: Encoder | None = None,
        beam: int | None = None,
        length_penalty: float | None = None,
        **reading: Unpack[ReadKeywords],
    ) -> Figures:
        """Score the model on captioned images: BLEU, chrF and the loss.

            model.evaluate("test.csv")["bleu"]

        Args:
            data: Captioned images, in any form that training takes.
            train: The training data, to fit the baselines on. A model fresh from `train` has them already.
            encoder: Where the image encoder is, if it has moved: a hub name or a folder.
            beam: The width of the beam search; 1 is greedy. Default: 5.
            length_penalty: Rank outputs by log probability / length ** this, so more is longer. Default: 1.
            reading: How to read the data, such as `encoding`.
        """
        options = self._read_options(reading)
        search, pictures = Beam.asked_for(beam, None, length_penalty), read_captioned(data, options.encoding)

        from elman.tasks.caption.examples import Captioned
        from elman.tasks.caption.saved import Captioner

        captioner = Captioner.of(self.bundle)
        captioned = Captioned.of(pictures, captioner.features(encoder))
        captioner.check(captioned.grids)
        return captioner.score(captioned.examples(captioner.writer.side), search)

    @reads_data
    def probe(
        self,
        data: Any,
        *,
        encoder: Encoder | None = None,
        report: PathLike | None = None,
        window: int | None = None,
        item: str | None = None,
        to: str | None = None,
        at: int | None = None,
        seed: int = 0,
        **reading: Unpack[ReadKeywords],
    ) -> dict[str, Any]:
        """As `Model.probe`, for the decoder's memory of a caption. `encoder` is as for `predict`."""
        options: dict[str, Any] = {"encoder": encoder, **reading}  # for `subject`
        return super().probe(
            data, report=report, window=window, item=item, to=to, at=at, seed=seed, **options
        )

    def subject(
        self, data: Any, *, encoder: Encoder | None = None, **reading: Unpack[ReadKeywords]
    ) -> Subject:
        from elman.tasks.caption.probing import Caption

        options = self._read_options(reading)
        return Caption(self.bundle, data, options.encoding, encoder=encoder)

    def _facts(self) -> dict[str, Any]:
        layers = [self.bundle.stack, *self.bundle.stacks.values()]
        learned = [array for name, array in self.bundle.arrays.items() if name.startswith(_LEARNED)]
        return {
            "layers": len(layers),
            "parameters": sum(stack.parameter_count for stack in layers)
            + sum(array.size for array in learned),
            "output_size": len(self.bundle.vocabulary or ()),
            "condition": setting(self.bundle, "decoder.condition", str),
            "encoder": setting(self.bundle, "encoder.name", str, any_text=True),
        }
