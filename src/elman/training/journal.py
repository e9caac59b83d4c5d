"""What a run leaves as it goes: its learning curve, and checkpoints."""

from __future__ import annotations

import json
import logging
import math
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from elman.errors import ElmanError
from elman.runtime.serialize import Arrays
from elman.training.checkpoint import Checkpoint, CheckpointFile

log = logging.getLogger("elman")
_INTERVAL = 15.0  # seconds between checkpoints,
_WRITING_SHARE = 0.02  # or more, where writing one would take a larger share of the time


class Journal:
    """`record` is the run so far. With no files, as in every process but the first, it stays in memory."""

    def __init__(
        self,
        record: Checkpoint | None = None,
        checkpoints: CheckpointFile | None = None,
        curve: Path | None = None,
    ) -> None:
        self.record = record or Checkpoint({})
        self.checkpoints, self._curve = checkpoints, curve
        self.fold: int | None = None  # from 1, while one trains
        self._due = -math.inf  # the first comes at once, and so finds a full disk before the work is done
        self._log_rows(self.record.curve, "w")

    def note(self, row: dict[str, Any]) -> None:
        self.record.curve.append(row if self.fold is None else {"fold": self.fold} | row)
        try:
            self._log_rows(self.record.curve[-1:], "a")
        except ElmanError as error:
            log.warning(f"{error} Training goes on, without the log.")
            self._curve = None

    def checkpoint_is_due(self) -> bool:
        return self.checkpoints is not None and time.monotonic() >= self._due

    def checkpoint(self, run: dict[str, Any], arrays: Arrays) -> None:
        if self.checkpoints is None:
            return
        began = time.monotonic()
        try:
            seconds = self.record.seconds + run["seconds"]
            self.checkpoints.write(replace(self.record, seconds=seconds, run=run, arrays=arrays))
        except ElmanError as error:
            if self._due == -math.inf:
                raise
            log.warning(f"{error} The earlier checkpoint is whole.")
        now = time.monotonic()
        self._due = now + max(_INTERVAL, (now - began) / _WRITING_SHARE)

    def discard(self, finished: bool) -> None:
        """Removes the checkpoint of a run that has nothing left to do."""
        if self.checkpoints:
            self.checkpoints.remove(finished)

    def take_run(self) -> tuple[dict[str, Any], Arrays]:
        """The stage that was in hand when the run was broken off, once; and nothing in a new run."""
        record = self.record
        run, arrays, record.run, record.arrays = record.run, record.arrays, {}, {}
        record.seconds -= run.get("seconds") or 0.0
        return run, arrays

    def _log_rows(self, rows: list[dict[str, Any]], mode: str) -> None:
        if self._curve is None:
            return
        try:
            with self._curve.open(mode, encoding="utf-8") as file:
                for row in rows:
                    finite = {name: value if math.isfinite(value) else None for name, value in row.items()}
                    print(json.dumps(finite), file=file)
        except OSError as error:
            raise ElmanError(f"Cannot write {self._curve}: {error.strerror}.") from error
