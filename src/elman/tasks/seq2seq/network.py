"""An encoder and a decoder, as they are run and scored: in training, and from a model file."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from elman.data.line_tokenizer import LineTokenizer
from elman.data.ragged import Places, Ragged
from elman.models.decoder import Decoder
from elman.models.decoder_file import decoder_parts, restore_decoder
from elman.runtime.model_file import Bundle, expect, setting
from elman.runtime.network import Network
from elman.runtime.search import Beam, Hypothesis
from elman.runtime.serialize import Arrays
from elman.tasks.seq2seq.examples import MAX_TOKENS, Examples, Inputs

References = Sequence[Sequence[str]]  # one or more for each output
_HYPOTHESES_AT_ONCE = 640
_POSITIONS_AT_ONCE = 16_384  # of memory, over all of them


def sequence_scores(outputs: Sequence[str], references: References, by_character: bool) -> dict[str, float]:
    """sacrebleu's BLEU and chrF, from 0 to 100, and two shares. A token is a character, or else a word."""
    from sacrebleu.metrics import BLEU

    # `force` only silences a warning about text that looks tokenised.
    bleu = BLEU(tokenize="char" if by_character else "13a", force=True)
    exact = sum(output in wanted for output, wanted in zip(outputs, references, strict=True))
    return {
        "bleu": float(bleu.corpus_score(outputs, _streams(references)).score),
        "chrf": chrf(outputs, references),
        "exact_match": exact / len(outputs),
        "token_error_rate": token_error_rate(outputs, references, by_character),
    }


def chrf(outputs: Sequence[str], references: References) -> float:
    from sacrebleu.metrics import CHRF

    return float(CHRF().corpus_score(outputs, _streams(references)).score)


def token_error_rate(outputs: Sequence[str], references: References, by_character: bool) -> float:
    """The edits that turn each output into its nearest reference, over those references' tokens."""
    from rapidfuzz.distance.Levenshtein import distance

    split: Callable[[str], list[str]] = list if by_character else str.split
    nearest = [
        min((distance(split(output), tokens), len(tokens)) for tokens in map(split, wanted))
        for output, wanted in zip(outputs, references, strict=True)
    ]
    return sum(edits for edits, _ in nearest) / max(1, sum(length for _, length in nearest))


def _streams(references: References) -> list[tuple[str, ...]]:
    """As sacrebleu takes them: every first reference, then every second, with None where there is none."""
    return list(zip_longest(*references))


class LengthLimit(NamedTuple):
    """An output is cut after `ratio` tokens for each position in its memory, and `extra` more."""

    ratio: float
    extra: float

    @classmethod
    def fit(cls, examples: Examples) -> LengthLimit:
        """Enough for all but the oddest of the examples, with some to spare."""
        given, written = examples.inputs.lengths[examples.owners], examples.targets.lengths
        ratio = 1.5 * float(written.sum() / given.sum())
        return cls(ratio, 5 + max(0.0, float(np.quantile(written - ratio * given, 0.999))))

    def limits(self, lengths: Places) -> Places:
        return np.clip(np.ceil(self.ratio * lengths + self.extra), 2, MAX_TOKENS + 1).astype(np.int64)


class Seq2Seq(nn.Module):
    """The encoder, `reader`, maps inputs to a `Memory`. The decoder generates lines from that.

    outputs = network.generate(examples.inputs, Beam())
    network.evaluate(examples, outputs).figures()
    """

    def __init__(
        self, reader: nn.Module, decoder: Decoder, tokenizer: LineTokenizer, length_limit: LengthLimit
    ) -> None:
        super().__init__()
        self.reader, self.decoder, self.tokenizer, self.length_limit = (
            reader,
            decoder,
            tokenizer,
            length_limit,
        )

    @classmethod
    def restore(cls, bundle: Bundle, reader: nn.Module, memory_size: int) -> Seq2Seq:
        """From what `bundle` saved, with the encoder that the task has restored."""
        length_limit = LengthLimit(
            *(setting(bundle, f"decoder.room.{name}", float) for name in LengthLimit._fields)
        )
        expect(
            bundle,
            all(0 <= value < 1e6 for value in length_limit),
            "its limit on an output's length is out of range",
        )
        tokenizer = LineTokenizer.saved(bundle.vocabulary, bundle.settings)
        decoder = restore_decoder(bundle, memory_size, setting(bundle, "decoder.condition", str))
        return cls(reader, decoder, tokenizer, length_limit).eval()

    def bundle(
        self, task: str, settings: dict[str, Any], arrays: Arrays, networks: dict[str, Network] | None = None
    ) -> Bundle:
        """The model file. The arguments are the task's own parts, its encoder's among them."""
        main, others, weights = decoder_parts(self.decoder)
        # "room" is the length limit's key in files of every format.
        described = {"condition": self.decoder.condition, "room": self.length_limit._asdict()}
        settings = self.tokenizer.settings | {"decoder": described} | settings
        return Bundle(
            task,
            main,
            self.tokenizer.vocabulary.tokens,
            settings,
            weights | arrays,
            others | (networks or {}),
        )

    @torch.no_grad()
    def search(self, inputs: Inputs, beam: Beam) -> list[list[Hypothesis]]:
        found: list[list[Hypothesis]] = [[] for _ in inputs.lengths]
        for rows in _groups(inputs.lengths, beam.width):
            memory, limits = self.reader(inputs.take(rows)), self.length_limit.limits(inputs.lengths[rows])
            for row, best in zip(
                rows, self.decoder.search(memory, beam, limits, self.tokenizer.end), strict=True
            ):
                found[row] = best
        return found

    def generate(self, inputs: Inputs, beam: Beam) -> list[str]:
        """The best line for each input."""
        return [self.tokenizer.decode(best.tokens) for best, *_ in self.search(inputs, beam)]

    @torch.no_grad()
    def teacher_forced(self, examples: Examples) -> np.ndarray:
        """[3, inputs]: under teacher forcing, its references' summed loss, correct tokens and tokens."""
        totals = np.zeros((3, len(examples)))
        for rows in _groups(np.maximum(examples.inputs.lengths, examples.tokens), 2):
            group = examples.take(rows)
            each = self.decoder.teacher_forced(self.reader(group.inputs), group.targets, group.owners)
            totals[:, rows] = *np.add.reduceat(each, group.target_rows.starts, axis=1), group.tokens
        return totals

    def evaluate(self, examples: Examples, outputs: Sequence[str]) -> Evaluation:
        return Evaluation(
            self.teacher_forced(examples), outputs, examples.references, self.tokenizer.kind == "char"
        )

    def scores(self, outputs: Sequence[str], references: References) -> dict[str, float]:
        """The free-running figures alone, as for a baseline."""
        return sequence_scores(outputs, references, self.tokenizer.kind == "char")


@dataclass(frozen=True, eq=False)
class Evaluation:
    teacher_forced: np.ndarray
    outputs: Sequence[str]
    references: References
    by_character: bool

    def figures(self, rows: Places | None = None) -> dict[str, Any]:
        """For these examples, or all: the teacher-forced figures, the free-running ones, and the count."""
        rows = np.arange(len(self.outputs)) if rows is None else rows
        nats, right, tokens = self.teacher_forced[:, rows].sum(1).tolist()
        outputs, references = [self.outputs[row] for row in rows], [self.references[row] for row in rows]
        scores = sequence_scores(outputs, references, self.by_character)
        return {"loss": nats / tokens, "token_accuracy": right / tokens, **scores, "count": len(rows)}


def _groups(lengths: Places, copies: int) -> Iterator[Places]:
    """Rows of like length, as many as fit when each is held so many times."""
    sizes = np.maximum(lengths, _POSITIONS_AT_ONCE // _HYPOTHESES_AT_ONCE)
    order = np.argsort(-lengths, kind="stable")
    return (order[rows] for rows in Ragged(order, sizes[order]).groups(_POSITIONS_AT_ONCE // copies))
