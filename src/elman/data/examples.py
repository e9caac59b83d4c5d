"""Texts, series or sound clips with their labels, from tables, `.ts` files, class folders, lines of text or lists."""

from __future__ import annotations

import codecs
import json
import logging
import math
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from elman.data.audio import check_samples, is_audio, read_audio
from elman.data.example_tables import as_series, find_schema, schema_of_file, table_examples
from elman.data.labels import as_given, given_column, label_list, label_type, list_cell
from elman.data.options import ReadOptions
from elman.data.sources import (
    check_not_text,
    come_apart,
    files_under,
    is_file,
    is_folder,
    is_path,
    reopened,
    suffix,
    unpacked_name,
)
from elman.data.tables import Roles, Schema, list_columns, read_table, to_pandas
from elman.data.tables.layout import NO_DELIMITER, find_dialect
from elman.data.tables.reader import FASTTEXT_LABEL, is_frame, named_as_table
from elman.data.tables.schema import canonical
from elman.data.text import read_records, read_text
from elman.data.ts import read_ts
from elman.errors import ElmanError
from elman.wording import counted

log = logging.getLogger("elman")
_SPLITS = {"train", "test", "val", "valid", "validation", "dev"}
_NOTICES = ("LICENSE", "LICENCE", "COPYING")
TARGETS = ("class", "labels", "number")  # what an example has: one class, any number of them, or a number
_MAX_RATE = 48_000
_ONE_HOT = {"0": False, "1": True, "False": False, "True": True}


@dataclass(frozen=True, eq=False)
class Examples:
    inputs: list[Any]  # strings, or arrays [T, D] with NaN where a value is missing
    labels: list[str]  # "" where there is none; each a `list_cell` if the target is "labels"
    schema: Schema | None = None  # if they came from a table
    names: dict[str, list[Any]] = field(default_factory=dict)  # columns that say which example is which
    rate: int | None = None  # if they came from sound files, which are then [T, 1]
    label_type: str = "str"
    target: str = "class"  # one of TARGETS

    def __len__(self) -> int:
        return len(self.inputs)

    @property
    def channels(self) -> int:
        """0 for texts."""
        return 0 if isinstance(self.inputs[0], str) else self.inputs[0].shape[1]

    def take(self, rows: Iterable[int]) -> Examples:
        rows = list(rows)
        inputs, labels = [self.inputs[row] for row in rows], [self.labels[row] for row in rows]
        return replace(self, inputs=inputs, labels=labels, names={})

    def numbered(self) -> np.ndarray:
        """What a split is stratified by. Numbers and lists of labels may all differ, so they count as one class."""
        if self.target != "class":
            return np.zeros(len(self), np.int64)
        return np.unique(np.array(self.labels, np.dtypes.StringDType()), return_inverse=True)[1]

    def classes(self) -> set[str]:
        return set(chain.from_iterable(self.label_lists()))

    def wanted(self, classes: Sequence[str]) -> np.ndarray:
        """Each example's place in `classes`, or -1; or [N, classes], true at its labels; or its number, as [N, 1]."""
        numbers = {label: number for number, label in enumerate(classes)}
        if self.target == "class":
            return np.array([numbers.get(label, -1) for label in self.labels])
        if self.target == "number":
            return np.array([[float(label)] for label in self.labels])
        flags = np.zeros((len(self), len(classes)), bool)
        for row, labels in enumerate(self.label_lists()):
            flags[row, [numbers[label] for label in labels if label in numbers]] = True
        return flags

    def label_lists(self) -> list[list[str]]:
        return [json.loads(label) if self.target == "labels" else [label] for label in self.labels]

    def check_like(self, channels: int, what: str) -> None:
        if self.channels != channels:
            expected, found = (
                f"series of {counted(count, 'channel')}" if count else "texts"
                for count in (channels, self.channels)
            )
            raise ElmanError(f"Expected {expected}, but {what} has {found}.")


def join(parts: list[Examples]) -> Examples:
    for part in parts:
        part.check_like(parts[0].channels, "a later part of the data")
    shared = [name for name in parts[0].names if all(name in part.names for part in parts)]
    return replace(
        parts[0],
        inputs=[one for part in parts for one in part.inputs],
        labels=[label for part in parts for label in part.labels],
        names={name: [value for part in parts for value in part.names[name]] for name in shared},
    )


@dataclass(frozen=True)
class ExampleReader:
    """`roles` are the columns that the user named. `schema`, `classes` and `rate` are those of the training data."""

    options: ReadOptions
    roles: Roles = field(default_factory=Roles)
    schema: Schema | None = None
    classes: Sequence[str] = ()
    format_1: bool = False  # as in `Schema.fit`
    rate: int | None = None  # that sound is resampled to
    target: str | None = None  # None leaves it to the data whether that is "class" or "labels"
    channels_of: Schema | None = (
        None  # of a model to fine-tune, whose channels a table must give in its order
    )

    def labelled(self, data: Any) -> Examples:
        """From paths, DataFrames, or a list of (input, label). Examples without a label are left out."""
        items = _items(data)
        if not items:
            raise ElmanError("Expected examples with labels, but got an empty list.")
        if all(suffix(item) == ".ts" for item in items):
            examples = join(list(map(self._ts, items)))
        elif all(map(is_folder, items)):
            examples = join([self._folder(Path(item)) for item in items])
        elif all(isinstance(item, tuple | list) and len(item) == 2 for item in items):
            given = [label.tolist() if hasattr(label, "detach") else label for _, label in items]
            examples = self._listed([one for one, _ in items])
            examples = replace(examples, labels=list(map(_label, given)), label_type=_type_of(given))
        elif all(map(is_audio, items)):
            paths = [Path(item).absolute() for item in items]
            in_classes = len({path.parent for path in paths}) > 1 or paths[0].parent.name in self.classes
            clips = [(path, path.parent.name) for path in paths]
            examples = self._clips(clips if in_classes else _named_clips(clips))
        elif self._are_classes(items):
            examples = self._files([(Path(item), _class_of(item)) for item in items], whole=False)
        elif self.schema and self.schema.layout == "file":
            raise ElmanError(
                "The model takes each table for one series, so labelled data is a folder of classes."
            )
        else:
            examples = self._table(data, labelled=True)
        kept = [row for row, label in enumerate(examples.labels) if label.strip()]
        if not kept:
            raise ElmanError("Expected examples with labels, but none has one.")
        if len(kept) < len(examples):
            log.warning(f"Left out {len(examples) - len(kept):,} of the examples, which have no label.")
        return self.with_targets(examples.take(kept))

    def unlabelled(self, data: Any, channels: int) -> Examples:
        """From a path, a DataFrame, or a list of texts or of series. `channels` is 0 for a model of texts."""
        if not channels:
            check_not_text(data)
        if suffix(data) == ".ts":
            return self._ts(data)
        if is_audio(data):
            return self._listed([data])
        if is_folder(data):
            return self._folder(Path(data), labelled=False)
        if is_file(data) and not channels and not named_as_table(data):
            text = read_records(data, self.options.encoding)
            lines = text.removesuffix("\n").split("\n")
            if not self._is_table(lines):
                return Examples(lines, [""] * len(lines))
            data = reopened(text, data)
        records = isinstance(data, list) and data and all(isinstance(item, Mapping) for item in data)
        if is_file(data) or is_frame(data) or records:
            return self._table(data, labelled=False)
        if not hasattr(data := to_pandas(data), "__len__") or not len(data):
            raise ElmanError(
                f"Expected a path, a DataFrame, or a list of texts or series, but got {data!r:.60}."
            )
        if channels and isinstance(next(iter(data)), float | int | np.number):
            data = [data]  # one series, since it cannot be a batch of them
        elif (
            channels
            and getattr(data, "ndim", 0) == 2
            and (channels > 1 or data.shape[1] <= (8 if self.rate else 1))
        ):
            data = [data]
        # A Series of texts has NaN where its file had an empty cell.
        return self._listed(list(data.fillna("") if hasattr(data, "fillna") and not channels else data))

    def _listed(self, items: list[Any]) -> Examples:
        if all(map(is_audio, items)) and (self.rate or (not self.classes and os.path.isfile(items[0]))):
            return self._clips([(Path(item), "") for item in items])
        inputs = _listed(items)
        if self.rate and not isinstance(inputs[0], str):
            inputs = [check_samples(one).mean(1, dtype=np.float32, keepdims=True) for one in inputs]
        return Examples(inputs, [""] * len(items), rate=self.rate)

    def with_targets(self, examples: Examples) -> Examples:
        """With the labels as the model spells them, and as lists if an example may have several."""
        if self.target == "number":
            if bad := [label for label in examples.labels if not is_finite(label)]:
                raise ElmanError(f"Expected a number for each example, but got {bad[0]!r:.60}.")
            return replace(examples, target="number")
        known, kind = set(self.classes), examples.label_type
        found = {cell: None if cell in known else label_list(cell) for cell in dict.fromkeys(examples.labels)}
        lists = {cell: [cell] if labels is None else labels for cell, labels in found.items()}
        sizes = set(map(len, lists.values()))
        if (
            len(sizes) == 1
            and min(sizes) > 1
            and all(canonical(one) in _ONE_HOT for one in chain(*lists.values()))
        ):
            kind = "int"  # rows of an indicator matrix, whose columns are the classes
            lists = {
                cell: [str(at) for at, one in enumerate(row) if _ONE_HOT[canonical(one)]]
                for cell, row in lists.items()
            }
        odd = [cell for cell, labels in lists.items() if len(labels) != 1]
        if odd and self.target == "class":
            raise ElmanError(f"The model gives an example one label, but the data has the list {odd[0]:.60}.")
        several = bool(odd) or self.target == "labels"
        spelled = self._as_trained({*chain(*lists.values())})
        cells = {
            cell: list_cell(spelled[one] for one in labels if one.strip()) if several else spelled[labels[0]]
            for cell, labels in lists.items()
        }
        labels = [cells[cell] for cell in examples.labels]
        return replace(examples, labels=labels, label_type=kind, target="labels" if several else "class")

    def _as_trained(self, labels: set[str]) -> dict[str, str]:
        """Without the spaces around them, and with 1.0 as the class 1, unless training had both."""
        spellings: dict[str, list[str]] = {}
        for name in self.classes:
            spellings.setdefault(canonical(name.strip()), []).append(name)
        known, spelled = set(self.classes), {}
        for label in labels:
            plain = unicodedata.normalize("NFC", label.strip())
            alike = spellings.get(canonical(plain), [])
            spelled[label] = (
                label if label in known or self.format_1 else alike[0] if len(alike) == 1 else plain
            )
        return spelled

    def _is_table(self, lines: list[str]) -> bool:
        """Whether a file that is not named like a table is one all the same."""
        cells = [cell.strip('" ') for cell in re.split("[,;|\t]", lines[0])]
        like_training = self.schema and (
            (self.schema.has_header and self.schema.inputs[0] in cells) or _has_tabs(lines)
        )
        return bool(like_training) or lines[0].startswith(FASTTEXT_LABEL)

    def _table(self, data: Any, labelled: bool) -> Examples:
        options, schema = self.options, self.schema
        if schema and not schema.has_header and schema.layout == "text" and suffix(data) != ".csv":
            # Among texts alone, a header cannot be told from a short one.
            options = replace(options, header=bool(options.header))
        names = schema.inputs if schema else [*self.roles.target, *self.roles.inputs, *self.roles.id]
        table = read_table(data, options, names, trained=schema)
        try:
            schema = schema or find_schema(table, self.roles, labelled, self.format_1)
        except ElmanError as error:
            if not self.classes or self.roles.names:
                raise
            raise ElmanError(  # only training has the options that the error names
                f"The model was not trained on a table, and cannot tell what the columns of {table.source} "
                f"are for: {list_columns(table.names)}. Give data in the form that it was trained on, or a "
                "table of just the texts and a column named label."
            ) from error
        if (old := self.channels_of) and {old.layout, schema.layout} <= {"long", "file", "lists"}:
            schema = replace(schema, inputs=old.inputs, categories=old.categories, units=old.units)
        examples = Examples(*table_examples(table, schema, labelled, self.target == "number"))
        given = given_column(data, schema.targets[0]) if labelled and len(schema.targets) == 1 else None
        ids = {name: as_given(cells, data, table, name) for name, cells in examples.names.items()}
        return replace(examples, names=ids, label_type=_type_of(given or []))

    def _ts(self, path: Any) -> Examples:
        self._refuse_roles(path)
        series, labels = read_ts(path, self.options.encoding)
        return Examples(series, labels or [""] * len(series))

    def _folder(self, folder: Path, labelled: bool = True) -> Examples:
        self._refuse_roles(folder)
        files, nested = _class_files(folder)
        names = {label.casefold() for _, label in files}
        if labelled and "train" in names and len(names) > 1 and names <= _SPLITS:
            raise ElmanError(
                f"Expected classes in {folder}, but {list_columns(sorted(names))} look like the parts of a data set. "
                "Name the part to use, and give another to --valid."
            )
        clips = [(path, label) for path, label in files if is_audio(path)]
        if clips and (self.rate or 2 * len(clips) >= len(files)):
            if others := [str(path.relative_to(folder)) for path, _ in files if not is_audio(path)]:
                log.warning(f"Skipped in {folder}, as no sound: {list_columns(others, 10)}.")
            return self._clips(clips if nested or not labelled else _named_clips(clips), folder)
        paths = [path for path, _ in files]
        by_line = labelled or (
            all(_class_of(path) in self.classes for path in paths) and self._are_classes(paths)
        )
        return self._files(files, nested or not by_line, folder)

    def _files(self, files: list[tuple[Path, str]], whole: bool, folder: Path | None = None) -> Examples:
        """An example is a `whole` file, or else a line of one."""
        encoding, parts = self.options.encoding, []
        schema = next((one for one in (self.schema, self.channels_of) if one and one.layout == "file"), None)
        for path, label in files:
            inputs: list[Any]
            if suffix(path) == ".ts":
                inputs = read_ts(path, encoding)[0]
            elif named_as_table(path) and whole:
                table = read_table(path, self.options, trained=schema)
                schema = schema or schema_of_file(table)
                inputs = table_examples(table, schema, labelled=False).inputs
            elif whole:
                inputs = [read_text(path, encoding)]
            elif named_as_table(path) or _has_tabs(inputs := _filled_lines(path, encoding)):
                raise ElmanError(
                    f"A folder should hold a file of lines for each class, but {path} is a table. "
                    "To read tables, name the files rather than their folder."
                )
            names = {"file": [str(path.relative_to(folder) if folder else path)] * len(inputs)}
            parts.append(Examples(inputs, [label] * len(inputs), schema, names))
            parts[-1].check_like(parts[0].channels, str(path))
        return join(parts)

    def _clips(self, files: list[tuple[Path, str]], folder: Path | None = None) -> Examples:
        """In mono, and at one rate: the lowest that is usual, so that no clip is told by what others cannot hold."""
        if self.classes and not self.rate:
            raise ElmanError(f"The model was not trained on sound, but {files[0][0]} is a sound file.")
        sounds = [read_audio(path).mono() for path, _ in files]
        rate = self.rate or min(sorted(sound.rate for sound in sounds)[len(sounds) // 10], _MAX_RATE)
        names = {"file": [str(path.relative_to(folder) if folder else path) for path, _ in files]}
        inputs = [sound.at(rate).samples for sound in sounds]
        return Examples(inputs, [label for _, label in files], None, names, rate)

    def _are_classes(self, items: Sequence[Any]) -> bool:
        """Whether these are a file of lines for each class, as `names/*.txt` gives them."""
        if not all(is_path(item) and os.path.isfile(item) and not named_as_table(item) for item in items):
            return False
        known = all(_class_of(item) in self.classes for item in items)
        if not known and (len(items) < 2 or self.schema or self.roles.names):
            return False
        texts = (read_records(item, self.options.encoding) for item in items)
        return all(
            find_dialect(text).delimiter == NO_DELIMITER and FASTTEXT_LABEL not in text[:20] for text in texts
        )

    def _refuse_roles(self, path: Any) -> None:
        for role, names in self.roles._asdict().items():
            if names and not self.schema:
                raise ElmanError(f"--{role} names columns of a table, but {path} is not one.")


def _items(data: Any) -> Sequence[Any]:
    """As a list. The inputs and the labels may come apart, as scikit-learn takes them."""
    if isinstance(data, Iterator) and not is_file(data):
        return list(data)
    if not isinstance(data, list | tuple):
        return [data]
    listed = all(
        hasattr(one, "__len__") and not (is_file(one) or isinstance(one, Mapping) or is_frame(one))
        for one in data
    )
    if len(data) == 2 and listed and come_apart(data):
        if len(data[0]) != len(data[1]):
            raise ElmanError(
                f"Expected a label for each of {len(data[0]):,} inputs, but got {len(data[1]):,}."
            )
        return list(zip(*map(to_pandas, data), strict=True))
    return data


def _label(given: Any) -> str:
    if isinstance(given, str):
        return given
    if isinstance(given, list | tuple | set | frozenset | np.ndarray) and np.iterable(given):
        return json.dumps(list(map(_label, given)))
    import pandas as pd

    return "" if pd.isna(given) else str(given)


def _type_of(labels: list[Any]) -> str:
    """Of labels, and of those in lists of them."""
    each = (one if np.iterable(one) and not isinstance(one, str) else [one] for one in labels)
    return label_type(chain.from_iterable(each))


def is_finite(label: str) -> bool:
    try:
        return math.isfinite(float(label))
    except ValueError:
        return False


def _named_clips(files: list[tuple[Path, str]]) -> list[tuple[Path, str]]:
    """Clips whose names start with their class, as 7_jackson_32.wav and dog-01.wav do."""
    log.warning(
        f"The clips are in one folder, so each one's class is the start of its name, as in {files[0][0].name}."
    )
    return [(path, re.split(r"[_\-. ]|(?<=\D)\d+$", path.stem)[0]) for path, _ in files]


def _listed(items: list[Any]) -> list[Any]:
    """Texts as they are, or series as arrays."""
    if all(isinstance(item, str) for item in items):
        return items
    if any(isinstance(item, str) for item in items):
        odd = next(at for at, item in enumerate(items) if not isinstance(item, str))
        raise ElmanError(f"Expected texts, but item {odd} of the list is {items[odd]!r:.60}.")
    series = [as_series(item, f"Item {at} of the list") for at, item in enumerate(items)]
    note_channels_first(series)
    return join([Examples([one], [""]) for one in series]).inputs


def note_channels_first(series: Sequence[np.ndarray]) -> None:
    """A notice if series [T, D] are all equally short and far wider, as they are when given as [D, T]."""
    steps, channels = series[0].shape
    if channels > max(2 * steps, 8) and all(len(one) == steps for one in series):
        log.warning(
            f"Each series is read as [time, channels], so as {counted(steps, 'step')} of {channels:,} channels. "
            "If the channels come first, swap the last two axes."
        )


def _filled_lines(path: Path, encoding: str) -> list[str]:
    return [line for line in read_records(path, encoding).split("\n") if line.strip()]


def _has_tabs(lines: list[str]) -> bool:
    return 2 * sum("\t" in line.strip() for line in lines) > len(lines)


def _class_of(path: Any) -> str:
    return unpacked_name(path).stem


def _class_files(folder: Path) -> tuple[list[tuple[Path, str]], bool]:
    """Each file with its class, and whether the classes are subfolders rather than files."""
    entries = [path for path in sorted(folder.iterdir()) if not path.name.startswith(".")]
    skipped = [path for path in entries if _is_about(path)]
    entries = [path for path in entries if path not in skipped]
    folders = [path for path in entries if path.is_dir()]
    if folders:
        skipped += [path for path in entries if not path.is_dir()]
        files = [(path, one.name) for one in folders for path in files_under(one) if not _is_about(path)]
    else:
        files = [(path, _class_of(path)) for path in entries]
    empty = {path for path, _ in files if _is_empty(path)}
    files = [(path, label) for path, label in files if path not in empty]
    for why, paths in (("no class", skipped), ("empty", sorted(empty))):
        if paths:
            names = list_columns([str(path.relative_to(folder)) for path in paths], 10)
            log.warning(f"Skipped in {folder}, as {why}: {names}.")
    if not files:
        raise ElmanError(f"Expected a file or a subfolder for each class in {folder}, but found none.")
    return files, bool(folders)


def _is_empty(path: Path) -> bool:
    """An editor or a shell leaves a line end, or a byte-order mark, in a file with nothing in it."""
    return path.stat().st_size < 100 and not path.read_bytes().removeprefix(codecs.BOM_UTF8).strip()


def _is_about(path: Path) -> bool:
    """Whether it describes the folder. A subfolder named "desktop" or "license" may well be a class."""
    name = path.name.lower()
    if path.is_dir():
        return name == "__macosx"
    return name in ("thumbs.db", "desktop.ini") or path.stem.lower() == "readme" or path.stem in _NOTICES
