"""A trained text model."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any, Unpack

from elman.data.options import ReadKeywords
from elman.data.vocabulary import Vocabulary
from elman.errors import ElmanError
from elman.runtime.text import TextStream, TextStreams
from elman.runtime.watching import TextWatcher
from elman.tasks.model import Figures, Model, reads_data
from elman.tasks.text import generation
from elman.tasks.text.options import TextOptions

if TYPE_CHECKING:
    from elman.tasks.subject import Subject
    from elman.training.job import Job


class TextModel(Model):
    """A language model: it generates, scores and streams text.

    model = elman.train("text", "plays.txt")
    model.generate("ROMEO:", length=200)
    """

    training_options = TextOptions
    ranked_by = "loss", min

    @classmethod
    def prepare(cls, data: Any, options: TextOptions, deadline: float) -> Job:
        from elman.tasks.text.job import TextJob

        return TextJob(data, options, deadline)

    @reads_data
    def evaluate(self, data: Any, *, train: Any = None, **reading: Unpack[ReadKeywords]) -> Figures:
        """Score the model on a text: its loss in nats a token, its bits a token and its perplexity.

            model.evaluate("held-out.txt")["perplexity"]

        Args:
            data: Text files, folders of them, or an open file.
            train: The training data, to fit the baselines on. A model fresh from `train` has them already.
            reading: How to read the data, such as `encoding`.
        """
        from elman.tasks.text import scoring

        return scoring.evaluate(self.bundle, data, self._read_options(reading).encoding)

    @reads_data
    def predict(self, data: Any, **reading: Unpack[ReadKeywords]) -> Any:
        """Refuse: a text model predicts through `generate`, `stream` and `evaluate`."""
        raise ElmanError("A text model predicts through stream().feed(text), generate() or evaluate().")

    def format_predictions(self, data: Any, **options: Any) -> str:
        raise ElmanError("A text model predicts through `elman generate`, `elman stream` or `elman eval`.")

    def generate_pieces(
        self,
        prompt: str = "",
        length: int = 500,
        *,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        beam: int | None = None,
    ) -> Iterator[str]:
        if beam is not None and temperature is not None:
            raise ElmanError(
                "--beam searches for the likeliest text, and --temperature is for sampling. Give either."
            )
        temperature = 0.8 if temperature is None else temperature
        given = self._vocabulary, self.runtime, prompt, length
        return generation.write(
            *given, temperature=temperature, top_k=top_k, top_p=top_p, seed=seed, beam=beam
        )

    def stream(self) -> TextStream:
        return TextStream(self.runtime.stream(), self._vocabulary)

    def streams(self, count: int) -> TextStreams:
        return TextStreams(self.runtime.streams(count), self._vocabulary)

    def watcher(
        self, *, predicts_next: bool | None = None, inputs: str | None = None, **reading: Unpack[ReadKeywords]
    ) -> TextWatcher:
        if inputs or reading.get("decimal"):
            raise ElmanError("--inputs and --decimal are for rows of numbers, but this is a text model.")
        self._read_options(reading)
        return TextWatcher(self.stream())

    def subject(self, data: Any, **reading: Unpack[ReadKeywords]) -> Subject:
        from elman.tasks.text.probing import Text

        options = self._read_options(reading)
        return Text(self.bundle, data, options.encoding)

    def _facts(self) -> dict[str, Any]:
        return {"tied": self.bundle.stack.tied}

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        return Vocabulary.saved(self.bundle.vocabulary, self.bundle.settings)
