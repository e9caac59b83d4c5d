"""A trained translator, with all that its model file holds."""

from __future__ import annotations

import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import torch

from elman.data.line_tokenizer import LineTokenizer
from elman.data.ragged import Places, Ragged
from elman.data.tables import Schema
from elman.models.encoder import TokenEncoder
from elman.runtime.model_file import Bundle, expect, network, setting
from elman.runtime.search import Beam, Hypothesis
from elman.tasks.seq2seq.examples import MAX_TOKENS, Examples
from elman.tasks.seq2seq.network import Seq2Seq
from elman.tasks.translate.baseline import TokenForToken
from elman.tasks.translate.corpus import list_lines

log = logging.getLogger("elman")
_SENTENCE_END = re.compile(r"(?<=[.!?]) |(?<=[\u3002\uff01\uff1f])")
_END_LABEL = "\N{DOWNWARDS ARROW WITH CORNER LEFTWARDS}"


class Output(NamedTuple):
    text: str
    score: float
    tokens: Sequence[int] = ()  # as written, with the end token, where the line was translated in one piece


@dataclass(frozen=True, eq=False)
class AttentionMap:
    line: int
    source: list[str]
    output: list[str]
    weights: np.ndarray  # [output, source]: each row adds up to 1


@dataclass(frozen=True, eq=False)
class Translator:
    seq2seq: Seq2Seq
    source: LineTokenizer
    longest: int  # tokens in a source that it was trained on
    schema: Schema | None  # if it was trained on a table

    @classmethod
    def of(cls, bundle: Bundle) -> Translator:
        tokens = setting(bundle, "source.vocabulary", list[str], any_text=True)
        source = LineTokenizer.saved(tokens, bundle.settings["source"])
        longest = setting(bundle, "source.longest", int)
        reader = TokenEncoder.restore(network(bundle, "encoder", tokens=len(source)))
        seq2seq = Seq2Seq.restore(bundle, reader, reader.output_size)
        expect(bundle, 1 <= longest <= MAX_TOKENS, "its longest source is out of range")
        schema = setting(bundle, "columns", Schema | None)
        is_pair = schema is None or (schema.is_sound() and len(schema.inputs) == len(schema.targets) == 1)
        expect(bundle, is_pair, "its columns must be one source and one target")
        return cls(seq2seq, source, longest, schema)

    def bundle(self, training: dict[str, Any]) -> Bundle:
        source = self.source.settings | {
            "vocabulary": list(self.source.vocabulary.tokens),
            "longest": self.longest,
        }
        settings = {"source": source, "columns": self.schema and asdict(self.schema), "training": training}
        assert isinstance(self.seq2seq.reader, TokenEncoder)
        networks = {"encoder": self.seq2seq.reader.to_network()}
        return self.seq2seq.bundle("translate", settings, {}, networks)

    def translate(self, lines: Sequence[str], beam: Beam) -> list[list[Output]]:
        """For each tidy line, its best outputs. A blank line has one, which is blank."""
        pieces = [self._pieces(line) for line in lines]
        different = list(dict.fromkeys(piece for some in pieces for piece in some))
        searched = self.seq2seq.search(self.source.encode(different), beam)
        found = {
            piece: list(map(self._output, best)) for piece, best in zip(different, searched, strict=True)
        }
        return [_joined([found[piece] for piece in some], beam.n_best) for some in pieces]

    def warn_of_unusual(self, lines: Sequence[str], numbers: Sequence[int]) -> None:
        """Says which of the lines, so numbered, are unlike those of training."""
        vocabulary, unseen, long = self.source.vocabulary, Counter[str](), []
        for line, number in zip(lines, numbers, strict=True):
            tokens = self.source.split(line)
            unseen.update(token for token in tokens if token not in vocabulary.numbers)
            if len(tokens) > self.longest:
                long.append(number)
        if unseen:
            log.warning(vocabulary.describe_unseen(unseen, "The source"))
        if long:
            log.warning(
                f"Longer than any source in training ({self.longest} {vocabulary.tokenizer.unit}s): "
                f"{list_lines(long)}. Such a line is translated a sentence at a time, in pieces of "
                f"{MAX_TOKENS} tokens at most, and may come out poorly."
            )

    def score(
        self, sources: list[str], targets: list[str], beam: Beam, baseline: TokenForToken | None
    ) -> dict[str, Any]:
        references, tokenizer = [[line] for line in targets], self.seq2seq.tokenizer
        numbers = self.source.encode(sources, MAX_TOKENS)
        outputs = [best.text for best, *_ in self.translate(sources, beam)]
        evaluation = self.seq2seq.evaluate(Examples.of(numbers, references, tokenizer), outputs)
        guesses = ({baseline.name: baseline.translate(numbers, tokenizer)} if baseline else {}) | {
            "copy": sources
        }
        baselines: list[dict[str, Any]] = [
            {"name": name, **self.seq2seq.scores(lines, references)} for name, lines in guesses.items()
        ]
        best, *others = sorted(baselines, key=lambda one: -one["chrf"])
        by_character = self.source.kind == "char"
        lengths = np.array([len(line if by_character else line.split()) for line in sources])
        return evaluation.figures() | {
            "unit": "pairs",
            "baseline": best,
            "other_baselines": others,
            "length_unit": "characters" if by_character else "words",
            "by_length": [
                {"shortest": int(lengths[rows].min()), "longest": int(lengths[rows].max())}
                | evaluation.figures(rows)
                for rows in _length_groups(lengths)
            ],
        }

    @torch.no_grad()
    def attention(self, number: int, line: str, output: Output) -> AttentionMap:
        """The last layer's, as the mean of its heads."""
        written = Ragged.of([output.tokens])
        _, weights = self.seq2seq.decoder(self.seq2seq.reader(self.source.encode([line])), written)
        tokenizer = self.seq2seq.tokenizer
        tokens = [
            _END_LABEL if one == tokenizer.end else tokenizer.vocabulary.tokens[one] for one in output.tokens
        ]
        return AttentionMap(
            number, [*self.source.split(line), _END_LABEL], tokens, weights[0].mean(0).numpy()
        )

    def _output(self, found: Hypothesis) -> Output:
        tokenizer = self.seq2seq.tokenizer
        written = [*found.tokens, tokenizer.end] if found.ended else found.tokens
        return Output(tokenizer.decode(found.tokens), found.score, written)

    def _pieces(self, line: str) -> list[str]:
        if len(self.source.split(line)) <= self.longest:
            return [line] if line else []
        return [piece for sentence in _SENTENCE_END.split(line) for piece in self._halved(sentence.strip())]

    def _halved(self, text: str) -> Iterator[str]:
        if len(self.source.split(text)) <= MAX_TOKENS:
            yield from [text] if text else []
            return
        middle = len(text) // 2
        cut = max(text.rfind(" ", middle // 2, middle), 0) or middle
        yield from self._halved(text[:cut])
        yield from self._halved(text[cut:].strip())


def _joined(pieces: list[list[Output]], count: int) -> list[Output]:
    """The best ways to put one output of each piece in a row, by the mean of their scores."""
    if len(pieces) == 1:
        return pieces[0]
    best = [Output("", 0.0)]
    for outputs in pieces:
        longer = (
            Output(f"{head.text} {tail.text}".strip(), head.score + tail.score / len(pieces))
            for head, tail in product(best, outputs)
        )
        best = sorted(longer, key=lambda one: -one.score)[:count]
    return best


def _length_groups(lengths: Places) -> list[Places]:
    """The examples in a few ranges of length. The longest tenth has its own, since it shows the most."""
    edges = np.quantile(lengths, [0.25, 0.5, 0.75, 0.9], method="lower")
    groups = np.searchsorted(edges, lengths)
    return [np.flatnonzero(groups == group) for group in np.unique(groups)]
