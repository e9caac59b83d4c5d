"""What was read, and what came of it, in words and tables."""

from __future__ import annotations

from collections import Counter
from typing import Any

import numpy as np

from elman.data.table import list_columns
from elman.tasks.classify.examples import Examples

_LARGEST_MATRIX = 20  # classes


def describe_data(train: Examples, valid: Examples) -> list[str]:
    lengths = [len(one) for one in train.inputs]
    span = " to ".join(f"{length:,}" for length in sorted({min(lengths), max(lengths)}))
    what = f"series ({span} rows of {train.channels})" if train.channels else f"texts ({span} characters)"
    lines = [f"Read {len(train):,} {what} to train on and {len(valid):,} to validate on."]
    if columns := train.columns:
        roles = {
            "label": [columns.target] if columns.target else [],
            "inputs": columns.inputs,
            "id": columns.id,
            "time": columns.time,
        }
        parts = [f"{role} {list_columns(names, 8)}" for role, names in roles.items() if names]
        if unused := columns.width - sum(map(len, roles.values())):
            parts.append(f"{unused} not used (see --inputs)")
        lines.append(f"Columns: {'; '.join(parts)}.")
    counts = Counter(train.labels)
    shown = ", ".join(f"{label!r:.40} {count:,}" for label, count in counts.most_common(8))
    lines.append(f"{len(counts):,} classes: {shown}{', ...' if len(counts) > 8 else '.'}")
    if train.channels and (gaps := sum(np.isnan(one).sum() for one in train.inputs + valid.inputs)):
        lines.append(f"{gaps:,} missing values are filled in from their neighbours.")
    return [*lines, _repeats(train, valid)]


def _repeats(train: Examples, valid: Examples) -> str:
    keys = train.hashes()
    different = set(keys)
    conflicts = len(set(zip(keys, train.labels, strict=True))) - len(different)
    overlap = sum(key in different for key in valid.hashes())
    return (
        f"{len(keys) - len(different):,} training examples repeat another"
        + (f" ({conflicts:,} with a different label)" if conflicts else "")
        + f", and {overlap:,} validation examples are in the training data too"
        + (", which flatters the validation scores." if overlap > len(valid) / 20 else ".")
    )


def confusion_rows(figures: dict[str, Any]) -> list[list[str]]:
    """The matrix or, where that is too wide to read, the commonest mistakes."""
    if "confusion" not in figures:
        return []
    # A label can hold line ends and escape codes, which must not reach the terminal.
    names = [(name if name.isprintable() else repr(name))[:30] for name in figures["classes"]]
    matrix = np.array(figures["confusion"])
    if len(names) > _LARGEST_MATRIX:
        np.fill_diagonal(matrix, 0)
        worst = [divmod(int(at), len(names)) for at in np.argsort(-matrix, None, "stable")[:10]]
        rows = [[names[true], names[given], str(matrix[true, given])] for true, given in worst]
        return [["true class", "taken for", "times"], *(row for row in rows if row[2] != "0")]
    heads = names
    if sum(map(len, names)) + 2 * len(names) > 80:
        heads = [str(number) for number in range(1, len(names) + 1)]
        names = [f"{head} {name}" for head, name in zip(heads, names, strict=True)]
    rows = [[name, *map(str, row)] for name, row in zip(names, matrix, strict=True)]
    return [["true \\ predicted", *heads], *rows]
