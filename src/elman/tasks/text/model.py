"""A trained text model."""

from __future__ import annotations

import logging
import math
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import islice
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from elman.data.options import ReadKeywords
from elman.data.text import plain_line_ends, read_in_pieces
from elman.data.vocabulary import UNKNOWN, Vocabulary
from elman.errors import ElmanError
from elman.models.running import runtime_for
from elman.options import check_whole
from elman.runtime import Runtime, Stream
from elman.runtime.inputs import TextEncoder, as_inputs, check_tokens, padded
from elman.runtime.model_file import Bundle
from elman.runtime.network import Layer
from elman.runtime.search import Beam, Sampler
from elman.runtime.watching import TextWatcher
from elman.tasks.model import Figures, Model, reads_data
from elman.tasks.overlap import DataRecord, Seen, with_overlap
from elman.tasks.text.baseline import NGram
from elman.tasks.text.corpus import Corpus, Text, TokenFile, text_overlap
from elman.tasks.text.options import TextOptions
from elman.training.options import MAX_SEED

if TYPE_CHECKING:
    from elman.tasks.subject import Subject
    from elman.training.job import Job

log = logging.getLogger("elman")
_LOGITS_AT_ONCE = 1 << 22  # tokens times vocabulary: bounds the memory that scoring takes

_LINES_AT_ONCE = 32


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
        encoding = self._read_options(reading).encoding
        text = Text(read_in_pieces(data, encoding))
        tokens = TokenFile(text.blocks(), self._vocabulary, "The text")
        baseline, seen = (
            (NGram.of(self.bundle), None) if train is None else self._fit_baseline(train, encoding)
        )
        figures = score(self.bundle, tokens, baseline)
        if baseline is None:
            self._note_missing_baselines()
        return with_overlap(figures, self.bundle, text.fingerprint, seen, partial(text_overlap, text))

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
        stop: str | Sequence[str] | None = None,
        state: Any = None,
    ) -> Iterator[str]:
        if beam is not None and (temperature is not None or top_k or top_p):
            raise ElmanError(
                "--beam searches for the likeliest text, and --temperature, --top-k and --top-p are for "
                "sampling. Give either."
            )
        sampler = Sampler((UNKNOWN,), 0.8 if temperature is None else temperature, top_k, top_p)
        if length is None:  # which `islice` would take for no end
            raise ElmanError("--length must be a whole number, not None.")
        length, seed = check_whole("length", length, 0, sys.maxsize), check_whole("seed", seed, 0, MAX_SEED)
        prompt, vocabulary, stream = self._checked_prompt(prompt), self._vocabulary, self.runtime.stream()
        stops, tokens = _checked_stops(stop), vocabulary.encode(prompt).tolist()
        if state is not None:
            stream.state = getattr(state, "state", state)
        if state is not None and not tokens:
            scores = self._scores_of(stream.state)
        else:
            scores = stream.feed(tokens or [vocabulary.opening], last=True)
        if beam is not None:
            written: Iterable[int] = _beam_search(Beam(beam), stream, scores, length)
        else:
            written = islice(sampler.sample(stream.step, scores, np.random.default_rng(seed)), length)
        pieces = vocabulary.decode(written, after=prompt or "." * (state is not None))
        return _until(stops, pieces) if stops else pieces

    def encode(self, text: str) -> list[int]:
        """Return a text's tokens, as positions in `vocabulary`. One that training never saw is 0, the unknown token.

            model.encode("To be")

        Args:
            text: The text to tokenize.
        """
        if not isinstance(text, str):
            raise ElmanError(f"Expected one string, but got a {type(text).__name__}.")
        return self._vocabulary.encode(plain_line_ends(text)).tolist()

    def decode(self, tokens: Any) -> str:
        """Return the text that these tokens spell.

            model.decode(model.encode("To be"))

        Args:
            tokens: Positions in `vocabulary`, as a list or an array.
        """
        numbers = as_inputs(self.bundle.network, tokens, ("T",))
        check_tokens(self.bundle.network, numbers)
        return "".join(self._vocabulary.decode(numbers.tolist()))

    def score(self, lines: str | Iterable[str]) -> np.ndarray:
        """Return each line's log-probability, in nats, as a whole line: from a line's start, and with its end.

            model.score(["To be, or not to be", "be be or not to To"])

        Args:
            lines: The strings to score, each on its own. A single string is one line.
        """
        end = "\n" * ("\n" in self._vocabulary.numbers)
        rows = [[self._vocabulary.opening, *tokens] for tokens in self._encoded(lines, end)]
        totals = np.zeros(len(rows))
        for which, outputs, later in _in_blocks(
            self.runtime, [row[:-1] for row in rows], [row[1:] for row in rows]
        ):
            totals[which] += np.take_along_axis(outputs, later[..., None], 2).sum((1, 2), dtype=np.float64)
        return totals

    def embed(self, data: str | Iterable[str]) -> np.ndarray:
        """Return a vector for each text: the mean of the last recurrent layer's outputs over its tokens.

            model.embed(["To be", "or not to be"])  # [2, hidden]

        Args:
            data: The strings, each read on its own. A single string gives one row.
        """
        rows, body = self._encoded(data), self._body
        vectors = np.zeros((len(rows), body.network.output_size), np.float32)
        for which, outputs, _ in _in_blocks(body, rows, rows):
            vectors[which] += outputs.sum(1)
        return vectors / np.array([max(len(row), 1) for row in rows], np.float32).reshape(-1, 1)

    def stream(self) -> Stream:
        return self.runtime.stream(TextEncoder(self._vocabulary))

    def streams(self, count: int) -> Stream:
        return self.runtime.streams(count, TextEncoder(self._vocabulary))

    def watcher(
        self, *, predicts_next: bool | None = None, inputs: str | None = None, **reading: Unpack[ReadKeywords]
    ) -> TextWatcher:
        if inputs or reading.get("decimal"):
            raise ElmanError("--inputs and --decimal are for rows of numbers, but this is a text model.")
        self._read_options(reading)
        return TextWatcher(self.stream(), self._vocabulary)

    def subject(self, data: Any, **reading: Unpack[ReadKeywords]) -> Subject:
        from elman.tasks.text import probing

        options = self._read_options(reading)
        return probing.Text(self.bundle, data, options.encoding)

    def _facts(self) -> dict[str, Any]:
        return {"tied": self.bundle.network.tied}

    def _encoded(self, lines: Any, end: str = "") -> list[list[int]]:
        listed = [lines] if isinstance(lines, str) or not isinstance(lines, Iterable) else list(lines)
        if odd := [line for line in listed if not isinstance(line, str)]:
            raise ElmanError(f"Expected a list of strings, but it holds {odd[0]!r:.40}.")
        return [self.encode(line.rstrip("\r\n") + end) for line in listed]

    @cached_property
    def _body(self) -> Runtime:
        return runtime_for(self.bundle.network.split()[0])

    def _scores_of(self, state: Any) -> np.ndarray:
        """What a stream last returned, where that follows from its state: as it does for an LSTM or a GRU."""
        body, head = self.bundle.network.split()
        last = body.layers[-1]
        if head is None or not isinstance(last, Layer) or not last.steps[0].graph.output_is_state:
            raise ElmanError(
                "This model's state does not hold its last output, so give a prompt: for instance, keep the last "
                "token back from the stream."
            )
        y = state[f"{len(body.layers) - 1}.{next(iter(last.steps[0].graph.updates))}"]
        return runtime_for(head).run(y[None, None])[0, 0]

    def _checked_prompt(self, prompt: str) -> str:
        if not isinstance(prompt, str):
            raise ElmanError(f"The prompt must be one string, not a {type(prompt).__name__}.")
        prompt, vocabulary = plain_line_ends(prompt), self._vocabulary
        if unseen := vocabulary.unseen(prompt):
            log.warning(vocabulary.describe_unseen(unseen, "The prompt"))
        if vocabulary.tokenizer.settings["tokens"] == "bpe" and re.search(r"\S $", prompt[-2:]):
            log.warning(
                "A blank belongs to the subword after it, so a prompt does better without one at its end."
            )
        return prompt

    def _fit_baseline(self, train: Any, encoding: str) -> tuple[NGram, Seen]:
        text, record = Text(read_in_pieces(train, encoding)), DataRecord.of(self.bundle)
        was_split = record.is_of(text.fingerprint) and record.held_out
        kind = self._vocabulary.tokenizer.settings["tokens"]
        corpus = Corpus(text, kind, None if was_split else Text([]), record.valid_fraction)
        tokens = TokenFile(corpus.train(), self._vocabulary)
        if not len(tokens):
            raise ElmanError("--train has no text to fit the baseline on.")
        return NGram.of_text(tokens, record.seed), corpus.seen

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        return Vocabulary.saved(self.bundle.vocabulary, self.bundle.settings)


def score(bundle: Bundle, tokens: TokenFile, baseline: NGram | None) -> Figures:
    """Reads the tokens as one stream from an empty state, and scores every one after the first."""
    vocabulary = tokens.vocabulary
    if len(tokens) < 2:
        raise ElmanError(
            f"Scoring needs at least 2 {vocabulary.tokenizer.unit}s, but the text has {len(tokens)}."
        )
    stream, total = runtime_for(bundle.network).stream(), 0.0
    size = max(1, _LOGITS_AT_ONCE // len(vocabulary))
    for start in range(0, len(tokens) - 1, size):
        block = tokens[start : start + size + 1]
        total -= stream.feed(block[:-1])[np.arange(len(block) - 1), block[1:]].sum(dtype=np.float64)
    count = len(tokens) - 1
    name, loss = "uniform", math.log(len(vocabulary))
    if baseline:
        name, loss = baseline.name, baseline.total_loss(tokens) / count
    return _figures(total / count) | {
        "count": count,
        "unknown": tokens.unseen,
        "unit": vocabulary.tokenizer.unit + "s",
        "baseline": {"name": name, **_figures(loss)},
    }


def _in_blocks(
    runtime: Runtime, rows: list[list[int]], beside: list[list[int]]
) -> Iterator[tuple[list[int], np.ndarray, np.ndarray]]:
    """Some rows' numbers, their outputs [B, T, O] at some steps, zero-padded, and that part of `beside`."""
    order = sorted((at for at, row in enumerate(rows) if row), key=lambda at: len(rows[at]))
    for first in range(0, len(order), _LINES_AT_ONCE):
        which = order[first : first + _LINES_AT_ONCE]
        (tokens, lengths), (others, _) = (
            padded([np.array(part[at]) for at in which]) for part in (rows, beside)
        )
        streams, span = (
            runtime.streams(len(which)),
            max(1, _LOGITS_AT_ONCE // len(which) // runtime.network.output_size),
        )
        for start in range(0, tokens.shape[1], span):
            block = slice(start, start + span)
            yield which, streams.feed(tokens[:, block], (lengths - start).clip(0, span)), others[:, block]


def _checked_stops(stop: Any) -> list[str]:
    stops = [] if stop is None else list(stop) if isinstance(stop, list | tuple | set) else [stop]
    if not all(isinstance(one, str) and one for one in stops):
        raise ElmanError(f"--stop must be text that is not empty, or a list of such, but is {stop!r:.40}.")
    return stops


def _until(stops: list[str], pieces: Iterator[str]) -> Iterator[str]:
    """The pieces up to the first stop. What may be the start of one is held back."""
    held = ""
    for piece in pieces:
        held += piece
        if found := [held.index(stop) for stop in stops if stop in held]:
            held = held[: min(found)]
            break
        safe = next(at for at in range(len(held) + 1) if any(stop.startswith(held[at:]) for stop in stops))
        if safe:
            yield held[:safe]
        held = held[safe:]
    if held:
        yield held


def _figures(loss: float) -> dict[str, Any]:
    with np.errstate(over="ignore"):
        return {"loss": float(loss), "bits": float(loss / math.log(2)), "perplexity": float(np.exp(loss))}


def _beam_search(beam: Beam, stream: Any, scores: np.ndarray, length: int) -> list[int]:
    streams = [stream]

    def step(parents: np.ndarray, tokens: np.ndarray) -> np.ndarray:
        streams[:] = [streams[parent].copy() for parent in parents]
        return np.stack([one.step(token) for one, token in zip(streams, tokens.tolist(), strict=True)])

    return beam.search(step, scores[None], [length], banned=[UNKNOWN])[0][0].tokens
