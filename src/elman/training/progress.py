"""Shows a run on standard error: live on a terminal, and as plain lines anywhere else.

Progress is never worth a run, so a closed pipe, a lost terminal or a full disk only silences it.
"""

from __future__ import annotations

import logging
import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, TextIO, cast

from rich.console import Console, Group
from rich.live import Live
from rich.padding import Padding
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from elman.training.ranks import ranks

_SAMPLE_LINES = 5


@dataclass(frozen=True)
class Status:
    spent: float  # share of the budget
    seconds: float
    loss: float  # on recent training batches
    valid_loss: float | None  # at the latest validation
    speed: float
    unit: str
    score: str = "loss"  # what `valid_loss` measures

    def __str__(self) -> str:
        left = round(self.seconds * (1 - self.spent) / max(self.spent, 1e-9))
        label = "valid" if self.score == "loss" else f"valid {self.score}"
        valid = "" if self.valid_loss is None else f"  {label} {self.valid_loss:.3f}"
        return (
            f"{self.spent:4.0%}  loss {self.loss:.3f}{valid}  "
            f"{self.speed:,.0f} {self.unit}/s  {left // 60}:{left % 60:02} left"
        )


class Progress:
    """Shows nothing."""

    def say(self, line: str) -> None:
        pass

    def update(self, status: Status, sample: Callable[[], str]) -> None:
        pass


class _Lines(Progress):
    def __init__(self, console: Console) -> None:
        self._console = console
        self._shown = time.monotonic()

    def say(self, line: str) -> None:
        self._console.print(Text(line), soft_wrap=True)

    def update(self, status: Status, sample: Callable[[], str]) -> None:
        if status.spent == 1 or time.monotonic() - self._shown > max(10, status.seconds / 10):
            text = sample()
            self.say(f"{status}  {text[-60:]!r}" if text else str(status))
            self._shown = time.monotonic()


class _Bar(_Lines):
    def __init__(self, live: Live) -> None:
        super().__init__(live.console)
        self._live = live
        self._shown = self._next_sample = -math.inf
        self._sample = ""

    def update(self, status: Status, sample: Callable[[], str]) -> None:
        now = time.monotonic()
        if now - self._shown < 0.5:
            return
        if now > self._next_sample:
            # A model can write escape codes if its text held any, and they must not reach the terminal.
            self._sample = "".join(c if c.isprintable() or c == "\n" else " " for c in sample())
            self._next_sample = now + min(15, max(3, 100 * (time.monotonic() - now)))
        row = Table.grid(padding=(0, 1), expand=True)
        row.add_column(ratio=1)
        row.add_column(no_wrap=True)
        row.add_row(ProgressBar(total=1, completed=status.spent), Text(str(status)))
        lines = Text(self._sample.strip(), "dim").wrap(self._console, max(1, self._console.width - 6))
        shown = Padding(Group(*lines[:_SAMPLE_LINES]), (1, 0, 0, 2), expand=False)
        self._live.update(Group(row, shown) if self._sample else row, refresh=True)
        self._shown = now


class _BestEffort:
    """Wraps a text stream, and drops what cannot be written."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        with suppress(OSError):
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with suppress(OSError):
            self._stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def stderr_console() -> Console:
    """A console on standard error whose writes never fail."""
    return Console(file=sys.stderr and cast(TextIO, _BestEffort(sys.stderr)), stderr=True, highlight=False)


@contextmanager
def open_progress(wanted: bool) -> Iterator[Progress]:
    """Among several processes, only the first shows anything."""
    console = stderr_console()
    if not wanted or ranks().rank:
        yield Progress()
    elif console.is_interactive:
        # Refreshed from the loop: a thread of its own would take a core from training.
        with Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False) as live:
            yield _Bar(live)
    else:
        yield _Lines(console)


@contextmanager
def silence() -> Iterator[None]:
    """Turns off the logger `elman`."""
    log = logging.getLogger("elman")
    was, log.disabled = log.disabled, True
    try:
        yield
    finally:
        log.disabled = was
