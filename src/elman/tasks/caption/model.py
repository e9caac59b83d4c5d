"""A trained captioning model."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from elman.data.captions import image_folders, read_captioned, read_images
from elman.data.encoder_files import EncoderRecord
from elman.data.options import ReadKeywords
from elman.outputs import check_output
from elman.runtime.model_file import setting
from elman.runtime.search import Beam
from elman.tasks.caption.options import CaptionOptions, Encoder
from elman.tasks.model import Figures, Model, PathLike, check_path, reads_data
from elman.tasks.overlap import DataRecord, Seen, in_memory, with_example_overlap

if TYPE_CHECKING:
    import pandas as pd

    from elman.tasks.subject import Subject
    from elman.training.job import Job


class CaptionModel(Model):
    """A captioner: a sentence for an image.

    model = elman.train("caption", "captions.csv")
    model.predict("photos", report="captions.html")
    """

    training_options = CaptionOptions
    ranked_by = "bleu", max
    learned_arrays = ("decoder.", "reader.projection.", "reader.places")
    why_not_exported = "it needs its image encoder and a beam search as well"
    predicts_several_files = True

    @classmethod
    def prepare(cls, data: Any, options: CaptionOptions, deadline: float) -> Job:
        from elman.tasks.caption.job import prepare

        return prepare(data, options, deadline)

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
            encoder: Where the image encoder is, if it is not found: a folder, or hf://OWNER/NAME.
            beam: The width of the beam search; 1 is greedy. Default: 5.
            length_penalty: Rank outputs by log probability / length ** this, so more is longer. Default: 1.
            n_best: Give each image a row for each of its `n_best` captions, with their ranks and scores.
            report: Where to write an HTML page of the images with their captions.
            reading: How to read the data, such as `encoding`.
        """
        options, write_page = self._read_options(reading), None
        if report:
            from elman.analysis.report.captions import captions_reporter

            check_output(check_path("report", report), self.path, data, flag="--report")
            write_page = captions_reporter(report)
        search, images = Beam.asked_for(beam, n_best, length_penalty), read_images(data, options)

        import pandas as pd

        from elman.tasks.caption.features import Grids
        from elman.tasks.caption.saved import Captioner

        captioner = Captioner.of(self.bundle)
        features = captioner.features(encoder)
        keys = features.add(images, max_unreadable=len(images) - 1)
        grids = Grids(features, [key for key in dict.fromkeys(keys) if key])
        captioner.check(grids)
        decode = captioner.seq2seq.tokenizer.decode
        found = {
            key: [(decode(one.tokens), one.score) for one in best]
            for key, best in zip(grids.keys, captioner.seq2seq.search(grids, search), strict=True)
        }
        if write_page:
            write_page([(image, key and found[key][0][0]) for image, key in zip(images, keys, strict=True)])
        rows = [
            (image.name, caption, rank, score)
            for image, key in zip(images, keys, strict=True)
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
            encoder: Where the image encoder is, if it is not found: a folder, or hf://OWNER/NAME.
            beam: The width of the beam search; 1 is greedy. Default: 5.
            length_penalty: Rank outputs by log probability / length ** this, so more is longer. Default: 1.
            reading: How to read the data, such as `encoding`.
        """
        options = self._read_options(reading)
        search, images = Beam.asked_for(beam, None, length_penalty), read_captioned(data, options)

        from elman.tasks.caption.baseline import SimilarImages
        from elman.tasks.caption.examples import Captioned
        from elman.tasks.caption.saved import Captioner

        captioner = Captioner.of(self.bundle)
        features, centre = captioner.features(encoder), captioner.centre
        captioned = Captioned.of(images, features)
        captioner.check(captioned.grids)
        if train is None:
            baseline, seen = SimilarImages.of(self.bundle, len(centre)), None
        else:
            given = Captioned.of(read_captioned(train, options, image_folders(data)), features)
            hashes = given.hashes
            rows, valid = DataRecord.of(self.bundle).split(np.zeros(len(given), np.int64), hashes)
            baseline, seen = SimilarImages.fit(given.take(rows), centre), Seen.of(hashes[rows], hashes[valid])
        if baseline is None:
            self._note_missing_baselines()
        figures = captioner.score(captioned.examples(captioner.seq2seq.tokenizer), search, baseline)
        return with_example_overlap(figures, self.bundle, captioned.hashes, seen)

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
        return Caption(self.bundle, data, options, encoder=encoder)

    def _facts(self) -> dict[str, Any]:
        encoder = setting(self.bundle, "encoder", EncoderRecord, any_text=True)
        folder = in_memory(self.bundle, "encoder_folder", str)
        layers = [self.bundle.network, *self.bundle.networks.values()]
        learned = [
            array for name, array in self.bundle.arrays.items() if name.startswith(self.learned_arrays)
        ]
        return {
            "layers": len(layers),
            "parameters": sum(network.parameter_count for network in layers)
            + sum(array.size for array in learned),
            "output_size": len(self.bundle.vocabulary or ()),
            "condition": setting(self.bundle, "decoder.condition", str),
            "encoder": encoder.name or folder or f"from a folder (fingerprint {encoder.fingerprint[:12]})",
        }
