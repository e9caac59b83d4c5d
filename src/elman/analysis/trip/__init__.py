"""How far back a cell can learn to look: the smallest tasks whose answers depend on an early step."""

from __future__ import annotations

import logging
import os
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from elman.analysis.report.page import reserve_page
from elman.analysis.trip.options import TripOptions
from elman.analysis.trip.report import Row, describe, write
from elman.errors import ElmanError

log = logging.getLogger("elman")


def trip(
    task: Any = "recall",
    *,
    report: str | os.PathLike[str] | None = None,
    progress: bool = True,
    **options: Any,
) -> list[Row]:
    """Train small networks at growing distances between an input and its answer, and return a row for each run.

        rows = elman.trip("recall", cell=["rnn", "lstm"], distances=[10, 100])
        rows[0]["verdict"]  # "solved", "failed" or "out of time"

    After Ctrl-C, or an error in a later run, it returns the runs that have ended, with a notice.

    Args:
        task: A built-in task's name or a generator function, or a list of them.
        report: Where to write an HTML page of charts.
        progress: Whether to print a line for each run on standard error.
        options: The flags of `elman trip --help`, as keywords. A cell may be given as a `Cell`.
    """
    settings = TripOptions.from_keywords({"task": task} | options)
    with reserve_page(report):
        rows, _ = collect(settings, progress)
        if report is not None and rows:
            write(report, rows)
    return rows


def collect(options: TripOptions, progress: bool) -> tuple[list[Row], BaseException | None]:
    """The rows, and the Ctrl-C or error that cut them short. Neither loses the runs that had ended."""
    rows = []
    try:
        for row in _runs(options, progress):
            rows.append(row)
    except KeyboardInterrupt as interrupt:
        log.warning(f"Interrupted. Runs that had ended: {len(rows)}.")
        return rows, interrupt
    except ElmanError as error:
        if not rows:
            raise
        log.warning(f"error: {error} Runs that had ended: {len(rows)}.")
        return rows, error
    return rows, None


def _runs(options: TripOptions, progress: bool) -> Iterator[Row]:
    """Each run's row as it ends. Without given distances, a configuration that solves one goes on to the next."""
    deadline, trials = options.deadline(), options.trials()

    from elman.analysis.trip.run import run, scheme_for
    from elman.training.progress import stderr_console

    console = stderr_console()
    waiting = deque(
        dict.fromkeys(replace(one, initialize=scheme_for(one.cell, one.initialize)) for one in trials)
    )
    while waiting:
        # An equal share of what is left: no slow cell starves the others, and time not used passes on.
        now = time.monotonic()
        until = now + (deadline - now) / len(waiting)
        trial = waiting.popleft()
        row = run(trial, until, progress and console.is_terminal)
        if progress:
            console.out(describe(row))
        yield row
        if row["verdict"] == "solved" and (further := options.rung_after(trial.distance)):
            waiting.append(replace(trial, distance=further))
