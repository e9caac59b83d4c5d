"""What `elman stream` does with each token or row, and the state file that it keeps."""

from __future__ import annotations

import json
import logging
import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from elman.atomic import replace_file
from elman.data.arriving import unreadable, whole_items, whole_lines
from elman.data.options import ReadOptions
from elman.data.tables import BadRow, Cells, LineReader, RowReader, list_columns
from elman.data.vocabulary import UNKNOWN, Vocabulary
from elman.errors import ElmanError, ShapeError
from elman.runtime.json_values import entry
from elman.runtime.network import Array, Network
from elman.runtime.stream import Stream, TableStream, check_fingerprint

log = logging.getLogger("elman")
_FORMAT = "elman stream 1"
_OTHER = "Name another file with --state"
_MAX_SERIES = 10_000
Saved = dict[str, Any]  # of one series: its stream's state, and the watcher's `own_keys`
Row = dict[str, Any]  # by column: a number, a text, or None where it is missing
Answer = dict[str, Any]  # plain data, without NaN or infinity


class Progress(NamedTuple):
    """All that a later run needs to go on from one item."""

    steps: int
    state: dict[str, Any]
    output: Array | None = None  # the last, which the next item's surprise is measured against
    header: str = ""
    decimal_commas: bool = False


class Watcher(Protocol):
    """What `elman stream` needs of a task."""

    progress: Progress
    width: int  # of `progress.output`

    def resume(self, progress: Progress) -> None: ...

    def items(self, pieces: Iterable[str]) -> Iterator[tuple[int, str]]:
        """Each item of the input as soon as it is whole, after its line's number."""

    def answer(self, item: str, line: int, /) -> Answer | None: ...


class TextWatcher:
    """The surprise of a token is minus the natural log of the probability that it was given."""

    def __init__(self, stream: Stream, vocabulary: Vocabulary) -> None:
        self.stream, self.vocabulary, self.width = stream, vocabulary, len(vocabulary)
        self.progress = Progress(0, stream.state)

    def resume(self, progress: Progress) -> None:
        self.stream.state, self.progress = progress.state, progress

    def items(self, pieces: Iterable[str]) -> Iterator[tuple[int, str]]:
        tokenizer = self.vocabulary.tokenizer
        words = whole_items(
            pieces, tokenizer.words, lambda text: tokenizer.complete_length(text) == len(text)
        )
        for line, word in words:
            yield from ((line, token) for token in tokenizer.split(word))

    def answer(self, token: str, line: int) -> Answer:
        if problem := unreadable(token):
            raise ElmanError(f"Line {line} of the input is not text: {problem}.")
        vocabulary, before = self.vocabulary, self.progress.output
        number = vocabulary.numbers.get(token, UNKNOWN)
        output = self.stream.step(token)
        best = int(output[1:].argmax()) + 1 if len(output) > 1 else UNKNOWN  # "unknown" predicts nothing
        self.progress = Progress(self.progress.steps + 1, self.stream.state, output)
        return {
            "step": self.progress.steps,
            "input": token,
            "known": token in vocabulary.numbers,
            "surprise": None if before is None else _plain(abs(before[number])),
            "prediction": vocabulary.tokens[best],
            "probability": _plain(np.exp(output[best])),
        }


class RowWatcher:
    """Where outputs predict the next row, a row's surprise is the root mean square of that prediction's error."""

    def __init__(self, stream: Stream, network: Network, reader: RowReader, predicts_next: bool) -> None:
        self.stream, self.reader, self.width = stream, reader, network.output_size
        self.predicts_next, self.tokens = predicts_next, network.embedding is not None
        self.progress = Progress(0, stream.state)
        if predicts_next and (self.tokens or network.input_size != network.output_size):
            takes = "token numbers" if self.tokens else f"rows of {network.input_size}"
            raise ElmanError(
                "--predicts-next needs a model whose output is a row as wide as its input, "
                f"but this one takes {takes} and gives rows of {network.output_size}."
            )

    def resume(self, progress: Progress) -> None:
        self.stream.state, self.progress = progress.state, progress
        self.reader.header, self.reader.decimal_commas = progress.header, progress.decimal_commas

    def items(self, pieces: Iterable[str]) -> Iterator[tuple[int, str]]:
        return whole_lines(pieces)

    def answer(self, text: str, line: int) -> Answer | None:
        """None for a line that holds no row. After a `BadRow` the stream is as it was."""
        reader, before = self.reader, self.progress.output
        row = reader.read(text, line)
        if row is None:
            self.progress = self.progress._replace(header=reader.header)
            return None
        output, state = self._step(row.numbers)
        self.progress = Progress(self.progress.steps + 1, state, output, reader.header, reader.decimal_commas)
        answer: Answer = {"step": self.progress.steps, "input": row.numbers}
        if reader.inputs:
            answer["rest"] = row.rest
        if self.predicts_next:
            distance = math.nan if before is None else math.dist(row.numbers, before.tolist())
            answer["surprise"] = _plain(float(f"{distance / math.sqrt(len(output)):.7g}"))
        return answer | {"output": [_plain(value) for value in output]}

    def _step(self, numbers: list[float]) -> tuple[Array, dict[str, Any]]:
        first = numbers[0]
        if self.tokens and not (first.is_integer() and abs(first) < 2**53):
            raise BadRow(f"expected a token number, but got {first}")
        try:
            output = self.stream.step(int(first) if self.tokens else np.array(numbers, np.float32))
        except ShapeError as error:
            raise BadRow(str(error).rstrip(".")) from error
        state = self.stream.state
        finite = all(np.isfinite(values).all() for name, values in state.items() if name != "model")
        if not finite or np.isnan(output).any():
            self.stream.state = self.progress.state
            raise BadRow("it takes the model out of the range of finite numbers")
        return output, state


class Outcome(NamedTuple):
    """What a row led to."""

    output: np.ndarray | None
    kept: Saved  # beside the stream's own state
    times: list[Any] | None = None  # of a forecast's rows


class TableWatcher:
    """Answers a table's rows. Each id is a series of its own, whose state is swapped into the one stream."""

    width = 0  # it needs no last output: the streams' states hold everything
    own_keys: tuple[str, ...] = ()

    def __init__(self, stream: TableStream, options: ReadOptions) -> None:
        self.stream, self.schema = stream, stream.schema
        self.needed = self.schema.id + stream.inputs
        self.reader = LineReader(self.schema, options, self.needed)
        if options.resample:
            log.warning(
                f"The model reads a row for each {options.resample}. Streams do not resample, so send those."
            )
        self.fresh = stream.state
        self.progress = Progress(0, {"model": self.fresh["model"], "series": {}})

    def resume(self, progress: Progress) -> None:
        check_fingerprint(progress.state, self.fresh["model"])
        for saved in entry(progress.state, "series", dict).values():
            self._switch_to(saved)
        self.progress = progress
        self.reader.header, self.reader.decimal_commas = progress.header, progress.decimal_commas

    def items(self, pieces: Iterable[str]) -> Iterator[tuple[int, str]]:
        return whole_lines(pieces)

    def answer(self, text: str, line: int) -> Answer | None:
        """None for a line that holds no row. After a `BadRow` all is as it was."""
        cells = self.reader.read(text, line, self.progress.steps > 0)
        self.progress = self.progress._replace(header=self.reader.header)
        try:
            return None if cells is None else self._step(cells)
        except ElmanError as error:
            raise BadRow(str(error).rstrip(".")) from error

    def _step(self, cells: Cells) -> Answer:
        stream, progress = self.stream, self.progress
        require(self.schema.id, cells)
        row = self.reader.values(cells, stream.inputs + self.schema.targets)
        key, series = "\t".join(cells[name].strip() for name in self.schema.id), progress.state["series"]
        if key not in series and len(series) >= _MAX_SERIES:
            raise BadRow(f"it starts a new series, past the limit of {_MAX_SERIES:,}")
        self._switch_to(before := series.get(key, self.fresh))
        outcome = self._advance(row, before, cells)
        if outcome.output is not None and not np.isfinite(outcome.output).all():
            raise BadRow("it takes the model out of the range of finite numbers")
        state = progress.state | {"series": series | {key: stream.state | outcome.kept}}
        self.progress = Progress(progress.steps + 1, state, None, progress.header, self.reader.decimal_commas)
        return self._as_answer(row, outcome)

    def _switch_to(self, saved: Saved) -> None:
        check_fingerprint(saved, self.fresh["model"])
        self.stream.state = {name: value for name, value in saved.items() if name not in self.own_keys}

    def _advance(self, row: Row, before: Saved, cells: Cells) -> Outcome:
        """Gives the row to the stream, whose state is `before`. `cells` are the row as it was written."""
        require(self.needed, row)
        return Outcome(self.stream.step(row), {})

    def _as_answer(self, row: Row, outcome: Outcome) -> Answer:
        output, surprise = outcome.output, self.stream.surprise
        answer: Answer = {
            "step": self.progress.steps,
            "input": row,
            "surprise": None if surprise is None else float(f"{surprise:.5g}"),
        }
        if output is None:
            return answer | {"output": None}
        if outcome.times:
            answer["times"] = outcome.times
        short = np.array([float(f"{value:.8g}") for value in output.flat]).reshape(output.shape)
        return answer | {"output": dict(zip(self.stream.outputs, short.T.tolist(), strict=True))}


def require(names: list[str], row: Row) -> None:
    if missing := [name for name in names if name not in row]:
        raise BadRow(f"the model needs {list_columns(missing)}, which it lacks")


def _plain(value: np.float32 | float) -> float | None:
    """By way of text, so that a float32 keeps its few digits."""
    return float(str(value)) if math.isfinite(value) else None


def save_progress(path: Path, progress: Progress) -> None:
    text = json.dumps({"format": _FORMAT, **progress._asdict()}, default=np.ndarray.tolist)
    replace_file(path, text.encode() + b"\n")


def resume_from(path: Path, watcher: Watcher) -> None:
    """Go on from the file, if there is one. An empty one, as mktemp makes, is a fresh start too."""
    if not path.is_file() or not (data := path.read_bytes()):
        return
    try:
        saved = json.loads(data)
        if saved["format"] != _FORMAT:
            raise ValueError(saved["format"])
        output = None if saved["output"] is None else np.array(entry(saved, "output", list), np.float32)
        progress = Progress(
            entry(saved, "steps", int),
            entry(saved, "state", dict),
            output,
            entry(saved, "header", str),
            entry(saved, "decimal_commas", bool),
        )
    except (ValueError, KeyError, TypeError, RecursionError, OverflowError) as error:
        raise ElmanError(f"{path} is not a state from `elman stream`, or is damaged. {_OTHER}.") from error
    try:
        watcher.resume(progress)
        if output is not None and output.shape != (watcher.width,):
            raise ElmanError(
                f"Expected a last output of {watcher.width} values, but got {list(output.shape)}."
            )
    except ElmanError as error:
        raise ElmanError(
            f"Cannot go on from {path}. {error} {_OTHER}, or delete this one to start afresh."
        ) from error
