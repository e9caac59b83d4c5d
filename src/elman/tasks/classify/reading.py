"""Reads and splits a classifier's training data, and says what it found."""

from __future__ import annotations

import logging
from collections import Counter
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from elman.data.examples import ExampleReader, Examples
from elman.data.features import plain
from elman.data.tables import Roles, list_columns
from elman.errors import ElmanError
from elman.tasks.classify.options import MAX_CLASSES, ClassifyOptions
from elman.tasks.classify.saved import SavedClassifier
from elman.tasks.overlap import ExampleSplit, example_hashes
from elman.training.measured import resuming_format_1
from elman.training.splits import stratified_split

log = logging.getLogger("elman")


def read_split(
    data: Any, options: ClassifyOptions, init: SavedClassifier | None, target: str | None
) -> tuple[Examples, Examples]:
    """The examples to train on, and those to validate on."""
    reader = ExampleReader(options.reading, Roles.of(options), format_1=resuming_format_1(), target=target)
    if init:
        reader = replace(reader, rate=getattr(init.features, "rate", None), channels_of=init.schema)
    examples = reader.labelled(data)
    if examples.target != "number":
        _check_classes(examples)
    if examples.channels and (options.tokens or options.embeddings):
        raise ElmanError(
            f"--{'tokens' if options.tokens else 'embeddings'} is for texts, but the data holds none."
        )
    if init:
        examples.check_like(init.features.channels, "the data for --init")
        if examples.rate != reader.rate:
            raise ElmanError("Sound can only fine-tune a model of sound, and such a model needs sound.")
        # A class keeps its weights under its old spelling, as 1 does for 1.0.
        examples = replace(reader, classes=init.classes).with_targets(examples)
    if options.valid is not None:
        classes = sorted(examples.classes() | set(init.classes if init else ()))
        reader = replace(
            reader, schema=examples.schema, classes=classes, rate=examples.rate, target=examples.target
        )
        valid = reader.labelled(options.valid)
        valid.check_like(examples.channels, "the validation data")
        return examples, valid
    keys = example_hashes(examples.inputs).tolist()
    train, held_out = stratified_split(examples.numbered(), options.valid_fraction, options.seed, keys)
    return examples.take(train), examples.take(held_out)


def _check_classes(examples: Examples) -> None:
    labels = examples.classes()
    if len(labels) > MAX_CLASSES or len(labels) > max(20, 0.9 * len(examples)):
        raise ElmanError(
            f"There are {len(labels):,} different labels among {len(examples):,} examples, but a classifier takes "
            f"up to {MAX_CLASSES:,} that come more than once. See --target; to predict a number, use regress."
        )
    spellings: dict[str, list[str]] = {}
    for label in sorted(labels):
        spellings.setdefault(plain(label).casefold(), []).append(label)
    if alike := [label for group in spellings.values() if len(group) > 1 for label in group]:
        log.warning(
            "These labels differ only in case, blanks or Unicode form, and stay separate classes: "
            f"{list_columns(alike)}."
        )


def describe_data(train: Examples, valid: Examples, split: ExampleSplit) -> list[str]:
    lengths = [len(one) for one in train.inputs]
    span = " to ".join(f"{length:,}" for length in sorted({min(lengths), max(lengths)}))
    what = f"series ({span} rows of {train.channels})" if train.channels else f"texts ({span} characters)"
    if train.rate:
        seconds = " to ".join(f"{length / train.rate:.3g}" for length in sorted({min(lengths), max(lengths)}))
        what = f"clips ({seconds} s, as mono at {train.rate:,} Hz)"
    lines = [f"Read {len(train):,} {what} to train on and {len(valid):,} to validate on."]
    if schema := train.schema:
        roles = {
            "label": schema.targets,
            "inputs": schema.inputs,
            "id": schema.id,
            "time": schema.time,
        }
        parts = [f"{role} {list_columns(names, 8)}" for role, names in roles.items() if names]
        if unused := len(schema.file) - sum(map(len, roles.values())):
            parts.append(f"{unused} not used (see --inputs)")
        lines.append(f"Columns: {'; '.join(parts)}.")
    if train.target != "number":
        counts = Counter(chain.from_iterable(train.label_lists()))
        shown = ", ".join(f"{label!r:.40} {count:,}" for label, count in counts.most_common(8))
        kind = "classes" if train.target == "class" else "labels, of which an example may have any number"
        lines.append(f"{len(counts):,} {kind}: {shown}{', ...' if len(counts) > 8 else '.'}")
    if train.channels and (gaps := sum(np.isnan(one).sum() for one in train.inputs + valid.inputs)):
        lines.append(f"{gaps:,} missing values are filled in from their neighbours.")
    keys, overlap = split.train.tolist(), split.overlap
    different = len(set(keys))
    conflicts = len(set(zip(keys, train.labels, strict=True))) - different
    copies = (
        f"{len(keys) - different:,} training examples repeat another"
        + (f" ({conflicts:,} with a different label)" if conflicts else "")
        + f", and {overlap:,} validation examples are in the training data too"
        + (", which flatters the validation scores." if overlap > len(valid) / 20 else ".")
    )
    return [*lines, copies]
