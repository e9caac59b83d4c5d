"""A trained translation model."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from elman.data.line_tokenizer import tidy
from elman.data.options import ReadKeywords, ReadOptions
from elman.data.parallel import read_sources
from elman.errors import ElmanError
from elman.outputs import check_output
from elman.runtime.model_file import network, setting
from elman.runtime.search import Beam
from elman.tasks.model import Figures, Model, PathLike, check_path, reads_data
from elman.tasks.overlap import DataRecord, Seen, example_hashes, with_example_overlap
from elman.tasks.translate.baseline import TokenForToken
from elman.tasks.translate.corpus import MAX_HELD_OUT, complete_pairs, take
from elman.tasks.translate.options import TranslateOptions

if TYPE_CHECKING:
    import pandas as pd

    from elman.tasks.subject import Subject
    from elman.tasks.translate.translator import Output
    from elman.training.job import Job

_MAX_MAPS = 6


class TranslateModel(Model):
    """A translator: one sequence into another, by an encoder and a decoder.

    model = elman.train("translate", ["train.de", "train.en"])
    model.predict(["Ein Hund rennt."])
    """

    training_options = TranslateOptions
    ranked_by = "chrf", max
    learned_arrays = ("decoder.",)
    why_not_exported = "it is an encoder, a decoder and a search, and not one network"

    @classmethod
    def prepare(cls, data: Any, options: TranslateOptions, deadline: float) -> Job:
        from elman.tasks.translate.job import TranslateJob, read_split

        return TranslateJob(*read_split(data, options), options, deadline)

    @reads_data
    def predict(
        self,
        data: Any,
        *,
        beam: int | None = None,
        length_penalty: float | None = None,
        n_best: int | None = None,
        plot: PathLike | None = None,
        **reading: Unpack[ReadKeywords],
    ) -> list[str] | pd.DataFrame:
        """Return a list with the translation of each line.

            model.predict("test.de", beam=10)

        Args:
            data: A file of lines, a table, or a list of strings.
            beam: The width of the beam search; 1 is greedy. Default: 5.
            length_penalty: Rank outputs by log probability / length ** this, so more is longer. Default: 1.
            n_best: Return a DataFrame of each line's `n_best` outputs: line and rank from 1, score and output.
            plot: Where to draw the attention maps: FILE.png, .svg or .pdf.
            reading: How to read the data, such as `encoding`.
        """
        options = self._read_options(reading)
        found = self._translate(data, options, Beam.asked_for(beam, n_best, length_penalty), plot)
        if n_best is None:
            return [best.text for best, *_ in found]

        import pandas as pd

        return pd.DataFrame(_ranked(found), columns=["line", "rank", "score", "output"])

    @reads_data
    def evaluate(
        self,
        data: Any,
        *,
        train: Any = None,
        beam: int | None = None,
        length_penalty: float | None = None,
        **reading: Unpack[ReadKeywords],
    ) -> Figures:
        """Score the model on pairs: BLEU, chrF, exact matches and the token error rate.

            model.evaluate(["test.de", "test.en"])["bleu"]

        Args:
            data: Pairs, in any form that training takes.
            train: The training data, to fit the baselines on. A model fresh from `train` has them already.
            beam: The width of the beam search; 1 is greedy. Default: 5.
            length_penalty: Rank outputs by log probability / length ** this, so more is longer. Default: 1.
            reading: How to read the data, such as `encoding`.
        """
        options = self._read_options(reading)
        from elman.tasks.translate.translator import Translator

        search, translator = Beam.asked_for(beam, None, length_penalty), Translator.of(self.bundle)
        pairs = complete_pairs(data, options, schema=translator.schema)
        translator.warn_of_unusual(pairs.sources, pairs.lines)
        tokenizers = translator.source, translator.seq2seq.tokenizer
        if train is None:
            baseline, seen = TokenForToken.of(self.bundle, *tokenizers), None
        else:
            given = complete_pairs(train, options, schema=translator.schema)
            hashes, classes = example_hashes(given.sources), np.zeros(len(given.sources), np.int64)
            rows, valid = DataRecord.of(self.bundle).split(classes, hashes, MAX_HELD_OUT)
            baseline = TokenForToken.fit(take(given, rows), *tokenizers)
            seen = Seen.of(hashes[rows], hashes[valid])
        if baseline is None:
            self._note_missing_baselines()
        figures = translator.score(pairs.sources, pairs.targets, search, baseline)
        return with_example_overlap(figures, self.bundle, example_hashes(pairs.sources), seen)

    def format_predictions(self, data: Any, **options: Any) -> str:
        found = self.predict(data, **options)
        if isinstance(found, list):
            return "".join(f"{text}\n" for text in found)
        return "".join(
            f"{line}\t{rank}\t{score:.4f}\t{text}\n" for line, rank, score, text in found.itertuples(False)
        )

    def subject(self, data: Any, **reading: Unpack[ReadKeywords]) -> Subject:
        from elman.tasks.translate.probing import Translate

        options = self._read_options(reading)
        return Translate(self.bundle, data, options)

    @classmethod
    def detail_rows(cls, figures: Figures) -> list[Any]:
        names = [name for name, value in figures.items() if isinstance(value, float)]
        rows = [
            [
                " to ".join(map(str, sorted({one["shortest"], one["longest"]}))),
                *map(one.get, names),
                one["count"],
            ]
            for one in figures["by_length"]
        ]
        return [[f"source {figures['length_unit']}", *names, "pairs"], *rows]

    def _facts(self) -> dict[str, Any]:
        others = sum(array.size for name, array in self.bundle.arrays.items() if name.startswith("decoder."))
        layers = sum(
            network.parameter_count for network in (self.bundle.network, *self.bundle.networks.values())
        )
        tokens = len(setting(self.bundle, "source.vocabulary", list[str], any_text=True))
        return {
            "layers": 1 + sum(name.startswith("decoder.") for name in self.bundle.networks),
            "encoder_layers": network(self.bundle, "encoder", tokens=tokens).backbone_facts()["layers"],
            "bidirectional": True,
            "output_size": len(self.bundle.vocabulary or ()),
            "parameters": others + layers,
            "attention": "dot" if setting(self.bundle, "decoder.condition", str) == "attend" else "none",
            "source_tokens": setting(self.bundle, "source.tokens", str),
            "source_vocabulary_size": tokens,
        }

    def _translate(
        self, data: Any, options: ReadOptions, beam: Beam, plot: PathLike | None
    ) -> list[list[Output]]:
        from elman.tasks.translate.translator import Translator

        draw = None
        if plot:
            from elman.analysis.report.attention import attention_plotter

            check_output(check_path("plot", plot), self.path, data, flag="--plot")
            draw = attention_plotter(plot)
        translator = Translator.of(self.bundle)
        if plot and translator.seq2seq.decoder.condition != "attend":
            raise ElmanError(
                "--plot draws the attention map, and this model was trained with --attention none."
            )
        lines = [tidy(line) for line in read_sources(data, options, translator.schema)]
        translator.warn_of_unusual(lines, range(1, len(lines) + 1))
        found = translator.translate(lines, beam)
        if draw:
            if not (drawn := [at for at, (best, *_) in enumerate(found) if best.tokens][:_MAX_MAPS]):
                raise ElmanError(
                    "--plot needs a line that is not blank, and short enough to translate in one piece."
                )
            draw([translator.attention(at + 1, lines[at], found[at][0]) for at in drawn])
        return found


def _ranked(found: list[list[Output]]) -> list[tuple[int, int, float, str]]:
    numbered = enumerate(found, 1)
    return [(line, rank, one.score, one.text) for line, best in numbered for rank, one in enumerate(best, 1)]
