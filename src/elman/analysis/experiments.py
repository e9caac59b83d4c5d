"""`size` and `trip` as users call them: the rows, and a page if one is asked for."""

from __future__ import annotations

import os
from inspect import signature
from typing import Any

from elman.analysis.report.page import check_page
from elman.options import check_keywords

Rows = list[dict[str, Any]]


def size(cell: Any = "lstm", *, report: str | os.PathLike[str] | None = None, **options: Any) -> Rows:
    """Count a next-token model's weights, operations and state: a row for each cell and hidden size.

        rows = elman.size("rnn", input=128, vocab=10_000, hidden=[64, 128, 256])
        rows[0]["total"]  # 662352

    The options are those of `elman size`, as keywords. This builds no model and imports no torch.
    """
    from elman.analysis.report.size import write
    from elman.analysis.size import size as count

    check_keywords("elman.size", options, list(signature(count).parameters))
    if report is not None:
        check_page(report)
    rows = count(cell, **{name: value for name, value in options.items() if value is not None})
    if report is not None:
        write(report, rows)
    return rows


def trip(task: Any = "recall", *, report: str | os.PathLike[str] | None = None, **options: Any) -> Rows:
    """Train small networks at growing distances, and give a row for each run.

        rows = elman.trip("recall", cell=["rnn", "lstm"], distances=[10, 100])
        rows[0]["verdict"]  # "solved", "failed" or "out of time"

    The options are those of `elman trip`, as keywords. A task may be a generator, and a cell a `Cell`.
    Ctrl-C, or an error in a later run, gives the runs that have ended, with a notice.
    """
    from elman.analysis.report.trip import write
    from elman.analysis.trip import trip as run

    if report is not None:
        check_page(report)
    rows = run(task, **options)
    if report is not None and rows:
        write(report, rows)
    return rows
