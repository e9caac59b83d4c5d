"""What a stream takes: an encoder for each kind of input, and the checks that come before native code."""

from __future__ import annotations

import logging
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from elman.compiler.sequences import Sequences
from elman.data.options import ReadOptions
from elman.data.tables import LARGEST, MAX_CATEGORIES, MISSING, Schema, list_columns, to_pandas, unseen_notice
from elman.data.text import plain_line_ends
from elman.data.vocabulary import UNKNOWN, Vocabulary
from elman.errors import ElmanError, ShapeError
from elman.runtime.network import Network

log = logging.getLogger("elman")
_MAX_NOTICES = 20  # unknown tokens named by one stream, which may run for ever
Axes = tuple[int | str, ...]  # a letter stands for any size
Batch = tuple[np.ndarray, np.ndarray | None]  # padded inputs [B, T, ...] and their lengths, if those differ


class Encoder(Protocol):
    """Turns a caller's inputs into a network's, or refuses them. `axes` is (B,) for a batch of streams, or ()."""

    def step(self, given: Any, axes: tuple[int, ...]) -> Any:
        """One input for each stream, as [*axes, ...]."""

    def feed(self, given: Any, axes: tuple[int, ...], lengths: Any) -> Batch:
        """One sequence for each stream. A single stream's is a batch of one."""


class ArrayEncoder:
    """Takes arrays: rows of numbers or, if the network has an embedding, token numbers."""

    def __init__(self, network: Network) -> None:
        self.network = network

    def step(self, given: Any, axes: tuple[int, ...]) -> np.ndarray:
        # A copy, so that no other thread can change it once it is checked.
        x = as_inputs(self.network, given, axes, "For several steps, use feed().").copy()
        check_tokens(self.network, x)
        return x

    def feed(self, given: Any, axes: tuple[int, ...], lengths: Any) -> Batch:
        xs = as_inputs(self.network, given, (*axes, "T"), "For a single step, use step().")
        batch = xs if axes else xs[None]
        lengths = None if lengths is None else as_lengths(lengths, *batch.shape[:2])
        check_tokens(self.network, xs if lengths is None else batch, lengths)
        return batch, lengths


class RaggedEncoder(ABC):
    """For inputs whose sequences come one by one, each with its own length."""

    noun: str  # for one sequence

    @abstractmethod
    def sequence(self, given: Any) -> np.ndarray:
        """[T, ...]."""

    def feed(self, given: Any, axes: tuple[int, ...], lengths: Any) -> Batch:
        if lengths is not None:
            raise ShapeError(
                f"lengths= is for padded arrays. Give each stream a {self.noun} of its own length."
            )
        if not axes:
            return self.sequence(given)[None], None
        return padded([self.sequence(one) for one in one_each(given, axes[0], self.noun)])


class TextEncoder(RaggedEncoder):
    """Takes a token as a string, and a sequence as text to tokenize or as a list of tokens."""

    noun = "text"

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self._reported: set[str] = set()  # unknown tokens

    def step(self, given: Any, axes: tuple[int, ...]) -> Any:
        if axes:
            return self.sequence(one_each(given, axes[0], "token"))
        number = self.vocabulary.numbers.get(given) if isinstance(given, str) else None
        return self.sequence([given])[0] if number is None else number

    def sequence(self, given: Any) -> np.ndarray:
        vocabulary = self.vocabulary
        if isinstance(given, str):
            tokens = vocabulary.tokenizer.split(plain_line_ends(given))
        elif isinstance(given, Iterable) and not isinstance(given, bytes):
            tokens = [self._checked(token) for token in given]
        else:
            raise ElmanError(f"Expected a string or a list of tokens, but got {given!r:.40}.")
        numbers = vocabulary.number(tokens)
        if len(self._reported) < _MAX_NOTICES:
            unknown = dict.fromkeys(tokens[at] for at in np.flatnonzero(numbers == UNKNOWN).tolist())
            if new := [one for one in unknown if one not in self._reported and one not in vocabulary.numbers]:
                self._reported.update(new[:_MAX_NOTICES])
                log.warning(vocabulary.describe_unseen(new, "The stream"))
        return numbers

    def _checked(self, token: object) -> str:
        tokenizer = self.vocabulary.tokenizer
        if isinstance(token, str) and (
            token in self.vocabulary.numbers or [*tokenizer.split(token)] == [token]
        ):
            return token
        raise ElmanError(f"A step takes one {tokenizer.unit}, not {token!r:.40}. Pass longer text to feed().")


class RowEncoder(RaggedEncoder):
    """Takes a table's rows: mappings by column name, the values of `names` in order, a 2-D array or a DataFrame.

    It gives the float64 features that the schema gives for a whole table, with NaN for a missing value, but without
    building a table, which would cost more than a step. In a step, the `optional` columns follow those of `names`.
    """

    noun = "table"

    def __init__(
        self, schema: Schema, options: ReadOptions, names: list[str], optional: Sequence[str] = ()
    ) -> None:
        self.schema, self.names, self._step_names = schema, names, [*names, *optional]
        self._missing_texts, self._missing_numbers = {*(options.missing or ())}, options.missing_numbers
        # Between these limits, a number needs no closer look.
        numeric = [name for name in self._step_names if name not in schema.categories]
        limits = [schema.code_limits.get(name, [-LARGEST, LARGEST]) for name in numeric]
        self._limits = np.array(limits).reshape(-1, 2, 1).clip(-LARGEST, LARGEST)
        self._reported: set[str] = set()  # the columns in which an unseen category has come
        self._matched: tuple[tuple[Any, ...] | None, list[Any]] = None, []  # the last answer of `_match`

    def step(self, given: Any, axes: tuple[int, ...]) -> np.ndarray:
        if not axes:
            return self._encode([given], self._step_names)[0]
        if not ((_is_frame(given) or _is_matrix(given)) and len(given) == axes[0]):
            given = one_each(given, axes[0], "row")
        return self._encode(given, self._step_names)

    def sequence(self, given: Any) -> np.ndarray:
        if not (isinstance(given, Iterable) or _is_frame(given)) or isinstance(given, str | Mapping):
            raise ShapeError(f"Expected a DataFrame or a list of rows, but got {given!r:.60}.")
        return self._encode(given, self.names)

    def _encode(self, rows: Any, names: list[str]) -> np.ndarray:
        """[rows, features]. It works a column at a time, so a batch costs little more than a row."""
        columns, categories = self._columns(rows, len(names)), self.schema.categories
        numeric = [at for at, name in enumerate(names) if name not in categories]
        numbers = self._numbers([names[at] for at in numeric], [columns[at] for at in numeric])
        if len(numeric) == len(names):
            return numbers.T
        each = iter(numbers[:, None])
        pairs = zip(names, columns, strict=True)
        return np.concatenate(
            [self._one_hot(name, cells) if name in categories else next(each) for name, cells in pairs]
        ).T

    def _columns(self, rows: Any, width: int) -> list[Any]:
        """The cells of the first `width` columns of a step."""
        if _is_frame(rows):
            frame = to_pandas(rows)
            names = self._frame_names(frame)
            keys, by_key = (
                self._match(names)[:width],
                dict(zip(names, (one for _, one in frame.items()), strict=True)),
            )
            return [np.full(len(rows), np.nan) if key is None else by_key[key].tolist() for key in keys]
        if _is_matrix(rows) and rows.shape[1] == len(self.names):
            return [*rows.T, *np.full((width - len(self.names), len(rows)), np.nan)]
        return list(zip(*(self._cells(row, width) for row in rows), strict=True)) or [()] * width

    def _cells(self, row: Any, width: int) -> list[Any]:
        if hasattr(row, "keys"):
            return [math.nan if key is None else row[key] for key in self._match(tuple(row.keys()))[:width]]
        cells = list(row) if np.iterable(row) and not isinstance(row, str) else [row]
        if len(cells) != len(self.names):
            raise ShapeError(f"Expected a row of {list_columns(self.names)}, but got {len(cells)} values.")
        return cells + [math.nan] * (width - len(cells))

    def _match(self, keys: tuple[Any, ...]) -> list[Any]:
        """The key that stands for each column of a step, or None for an optional one that is absent."""
        last, matched = self._matched
        if keys == last:
            return matched
        # As in a table, a name may be in any case; but a time "t" must not pass for an absent target "T".
        exact, columns = {*keys}, {*self.schema.file}
        alike = {str(key).strip().casefold(): key for key in keys if key not in columns}
        matched = [name if name in exact else alike.get(name.casefold()) for name in self._step_names]
        if missing := [name for name, key in zip(self.names, matched, strict=False) if key is None]:
            raise ShapeError(f"The model needs the column {missing[0]!r:.80}, but the row lacks it.")
        self._matched = keys, matched
        return matched

    def _frame_names(self, frame: Any) -> tuple[str, ...]:
        names, width = tuple(map(str, frame.columns)), len(frame.columns)
        if list(frame.columns) != list(range(width)) or (
            self.schema.has_header and {*self.names} <= {*names}
        ):
            return names
        # Columns without names are read as those of a file without a header.
        layouts = (layout for layout in self.schema.layouts(self.names) if len(layout) == width)
        return tuple(next(layouts, [str(at + 1) for at in range(width)]))

    def _numbers(self, names: list[str], columns: list[Any]) -> np.ndarray:
        """[columns, rows]."""
        try:
            values = np.array(columns)
        except (ValueError, TypeError):  # a cell is itself a list
            values = np.array(None)
        if values.ndim != 2 or values.dtype.kind not in "biuf":
            pairs = zip(names, columns, strict=True)
            return np.array(
                [[self._number(name, cell) for cell in cells] for name, cells in pairs], np.float64, ndmin=2
            )
        values, limits = values.astype(np.float64, copy=False), self._limits[: len(names)]
        unusual = (values <= limits[:, 0]) | (values >= limits[:, 1])
        for code in self._missing_numbers:
            unusual |= values == code
        for at, row in zip(*unusual.nonzero(), strict=True):
            values[at, row] = self._number(names[at], values[at, row].item())
        return values

    def _number(self, name: str, cell: Any) -> float:
        value = self.schema.number(name, self._uncoded(cell))
        if value is None or abs(value) > LARGEST:
            raise ShapeError(f"Expected a finite number for {name!r:.80}, but got {cell!r:.40}.")
        return math.nan if value in self._missing_numbers else value

    def _one_hot(self, name: str, cells: Sequence[Any]) -> np.ndarray:
        """[categories, rows]."""
        known = {cell: self._category(name, cell) for cell in {one for one in cells if type(one) is str}}
        places = np.array(
            [known[cell] if type(cell) is str else self._category(name, cell) for cell in cells]
        )
        return (
            places == np.arange(len(self.schema.categories[name]))[:, None]
        ) + 0 * places  # which keeps NaN

    def _category(self, name: str, cell: Any) -> float:
        """Its place among the column's categories: -1 if it is unseen, and NaN if it is missing."""
        place = self.schema.category(name, self._uncoded(cell))
        complete = 0 < len(self.schema.categories[name]) < MAX_CATEGORIES
        if place == -1 and complete and name not in self._reported and str(cell).strip() not in MISSING:
            self._reported.add(name)
            log.warning(unseen_notice(name, [str(cell).strip()]))
        return math.nan if place is None else place

    def _uncoded(self, cell: Any) -> Any:
        return "" if self._missing_texts and str(cell).strip() in self._missing_texts else cell


def _is_frame(rows: Any) -> bool:
    return hasattr(rows, "columns")


def _is_matrix(rows: Any) -> bool:
    return isinstance(rows, np.ndarray) and rows.ndim == 2


def one_each(given: Any, count: int, noun: str) -> list[Any]:
    """A list with one item for each stream of a batch."""
    listed = np.iterable(given) and not (isinstance(given, str | Mapping) or _is_frame(given))
    if not listed or len(items := list(given)) != count:
        raise ShapeError(f"Expected a list with a {noun} for each of {count} streams, but got {given!r:.60}.")
    return items


def padded(sequences: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Sequences [T, ...] as a batch [B, T, ...] that is zero past each one's end, and their lengths."""
    lengths, steps = np.array([len(one) for one in sequences]), np.concatenate(sequences)
    batch = np.zeros((len(lengths), lengths.max(), *steps.shape[1:]), steps.dtype)
    batch[np.arange(lengths.max()) < lengths[:, None]] = steps
    return batch, lengths


def as_inputs(network: Network, given: Any, axes: Axes, advice: str = "") -> np.ndarray:
    """Token numbers [*axes] or rows [*axes, D], not copied. A row of one number may leave out its axis."""
    tokens = network.embedding is not None
    what = "token numbers" if tokens else "numbers"
    wanted = axes if tokens else (*axes, network.input_size)
    array = as_array(given, what, "iu" if tokens else "biuf")
    no_steps = axes[-1:] == ("T",) and array.shape[-1:] == (0,)  # an empty list cannot show its rows' width
    if not tokens and array.ndim == len(axes) and (network.input_size == 1 or no_steps):
        array = array.reshape(*array.shape, network.input_size)
    if array.ndim != len(wanted) or any(
        got != size for got, size in zip(array.shape, wanted, strict=True) if isinstance(size, int)
    ):
        shape = ", ".join(map(str, wanted))
        raise ShapeError(f"Expected {what} of shape [{shape}], but got {list(array.shape)}. {advice}".strip())
    return array


def as_array(given: Any, what: str, kinds: str) -> np.ndarray:
    """`kinds` are the letters of NumPy's `dtype.kind`."""
    try:
        array = np.asarray(given)
    except (ValueError, TypeError, RuntimeError) as error:
        raise ShapeError(f"Expected an array of {what}, but got {given!r:.60}: {error}") from error
    if array.dtype.kind not in kinds:
        if array.size:
            raise ShapeError(f"Expected {what}, but got {array.dtype.name} values: {given!r:.60}.")
        return np.zeros(array.shape, np.int64)
    return array


def check_tokens(network: Network, inputs: np.ndarray, lengths: np.ndarray | None = None) -> None:
    """Refuse a number that is not a row of the embedding. Padding is never read, and may hold anything."""
    if network.embedding is None or not inputs.size:
        return
    count = len(network.embedding)
    if inputs.min() >= 0 and inputs.max() < count:
        return
    outside = (inputs < 0) | (inputs >= count)
    if lengths is not None:
        outside &= np.arange(inputs.shape[1]) < lengths[:, None]
    if outside.any():
        place = [int(at) for at in np.unravel_index(outside.argmax(), outside.shape)]
        where = f" at {place}" if place else ""
        raise ShapeError(f"Expected token numbers from 0 to {count - 1}, but got {inputs[*place]}{where}.")


def as_lengths(given: Any, batch: int, steps: int) -> np.ndarray:
    lengths = as_array(given, "lengths that are whole numbers", "iu")
    Sequences.padded(lengths, batch, steps)  # checks their shape and range
    return lengths.astype(np.int64)
