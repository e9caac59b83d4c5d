"""How far back a cell can learn to look: the smallest tasks whose answers depend on an early step."""

from __future__ import annotations

import logging
import sys
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from elman.analysis.trip.options import TripOptions
from elman.analysis.trip.summary import Row, describe
from elman.errors import ElmanError

log = logging.getLogger("elman")


def trip(task: Any = "recall", *, progress: bool = True, **options: Any) -> list[Row]:
    """A row for each run that has ended."""
    return collect(TripOptions.from_keywords({"task": task} | options), progress)[0]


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
    """Each run's row as it ends. Without given distances, whoever solves one goes on to the next."""
    deadline, trials = options.deadline(), options.trials()

    from elman.analysis.trip.job import run, scheme_for

    waiting = deque(
        dict.fromkeys(replace(one, initialize=scheme_for(one.cell, one.initialize)) for one in trials)
    )
    while waiting:
        # An equal share of what is left: no slow cell starves the others, and time not used passes on.
        now = time.monotonic()
        until = now + (deadline - now) / len(waiting)
        trial = waiting.popleft()
        row = run(trial, until, progress and sys.stderr.isatty())
        if progress:
            print(describe(row), file=sys.stderr, flush=True)
        yield row
        if row["verdict"] == "solved" and (further := options.rung_after(trial.distance)):
            waiting.append(replace(trial, distance=further))
