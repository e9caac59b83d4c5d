"""The files of a run: its model, checkpoint, log and report. No run costs the user earlier work.

Only rank 0 writes any. Importing this imports no torch, so that a bad path is refused at once.
"""

from __future__ import annotations

import json
import logging
import math
import os
import re
import shutil
import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any, TextIO

from elman.atomic import replace_file
from elman.data.sources import is_path
from elman.errors import ElmanError
from elman.outputs import InUseError, Kind, folder_holding, has_lock_file, numbered, reserve, unused_name
from elman.runtime.model_file import Bundle, read, write
from elman.runtime.serialize import Arrays
from elman.training.checkpoint import Checkpoint, CheckpointFile, Identity, checkpoints_of, read_checkpoint
from elman.training.options import Options
from elman.training.ranks import launched

PathLike = str | os.PathLike[str]
_log = logging.getLogger("elman")
_INTERVAL = 15.0  # seconds between checkpoints,
_WRITING_SHARE = 0.02  # or more, where writing one would take a larger share of the time


@dataclass(frozen=True)
class DefaultName:
    """An output that the user did not choose. If it is taken, the run takes NAME-2.elman, and so on."""

    path: Path

    def __fspath__(self) -> str:
        return str(self.path)


class Terminated(SystemExit):
    """A signal asked the run to stop, and its checkpoint is written."""

    def __init__(self, number: int) -> None:
        super().__init__(128 + number)
        self.number = number


@contextmanager
def open_files(
    output: PathLike | None,
    log: PathLike | None,
    report: PathLike | None,
    resume: bool,
    data: Any,
    keywords: dict[str, Any],
) -> Iterator[RunFiles]:
    """Checks and locks the outputs of a run on `data` with these options, for as long as the block lasts."""
    if resume and output is None:
        raise ElmanError("A checkpoint lies beside its model, so resume=True needs the run's output=.")
    try:
        with ExitStack() as stack:
            files = RunFiles(stack, output, resume, data, keywords)
            if launched().rank == 0:
                files.reserve(log, report)
            yield files
    except Terminated as stop:
        signal.raise_signal(stop.number)  # only now, with the locks gone. The caller's own handler may return
        raise


class RunFiles:
    """Call `reserve`, `start` and `save`, in that order."""

    def __init__(
        self, stack: ExitStack, output: PathLike | None, resume: bool, data: Any, keywords: dict[str, Any]
    ) -> None:
        self.output = None if output is None else Path(output)
        self.log: Path | None = None
        self.report: Path | None = None
        self._stack, self._resume = stack, resume
        self._default = output.path if isinstance(output, DefaultName) else None
        self._init = keywords["init"] if is_path(keywords.get("init")) else None
        self._data = data, keywords.get("valid")
        cell_file = str(keywords.get("cell")).rpartition(":")[0]
        self._inputs = *self._data, keywords.get("encoder"), keywords.get("embeddings"), cell_file
        self._after_kill = self._resumed = False
        self._checkpoint_file: CheckpointFile | None = None

    def reserve(self, log: PathLike | None, report: PathLike | None) -> None:
        if self.output and not self._default:
            self._reserve_model(self.output)
        self.log, self.report = (None if path is None else Path(path) for path in (log, report))
        for flag, path in (("--log", self.log), ("--report", self.report)):
            if path is None or (flag == "--log" and (path.is_fifo() or path.is_char_device())):
                continue
            kind: Kind | None = "text" if flag == "--log" else None
            self._stack.enter_context(reserve(path, *self._inputs, self._init, flag=flag, kind=kind))
            if folder := folder_holding(path, self._data):
                raise ElmanError(
                    f"{path} would be read as part of the data in {folder}. Give {flag} another place."
                )
            if self.output and os.path.realpath(path).startswith(
                f"{os.path.realpath(self.output)}.checkpoint"
            ):
                raise ElmanError(f"{path} is the name of the run's checkpoint. Give {flag} another name.")

    def start(self, identity: Identity, options: Options) -> Recorder:
        """Chooses a default name, and reads the checkpoint of a run that resumes."""
        record, resumed_from = Checkpoint(identity), None
        if self.output is None:
            return self._recorder(record)
        if self._resume and (found := self._find_checkpoint(self.output, identity, options)):
            self.output, resumed_from, record = found
            self._reserve_model(self.output)
        elif self._default:
            self.output = self._reserve_default(self._default)
        if self._resume and not resumed_from:
            # A finished run removes its checkpoint. So a model means that, unless a killed run left its lock.
            if (model := self._default or self.output).exists() and not self._after_kill:
                raise ElmanError(
                    f"There is no checkpoint to resume from, and the run that wrote {model} has finished. "
                    "Leave out --resume to train again, or give -o another name."
                )
            _log.warning(f"{self.output} has no checkpoint yet, so the run starts from the beginning.")
        self._resumed, self._checkpoint_file = bool(resumed_from), CheckpointFile(self.output, resumed_from)
        return self._recorder(record)

    def save(self, bundle: Bundle) -> Path | None:
        """Writes the model, if the run has an output, and returns where it went."""
        if not (self.output and self._checkpoint_file):
            return None
        ended = bundle.settings["training"]["ended"]
        try:
            path = self._make_way(self.output, ended) if self.output.exists() else self.output
            write(path, bundle)
        except ElmanError as error:
            raise ElmanError(
                f"{error} The run's checkpoint is intact: fix that, and run the same command with --resume."
            ) from error
        if path != self.output:
            _log.warning(f"{self.output} is left as it was. The weights kept are in {path}.")
        if ended != "interrupted":
            self._checkpoint_file.remove()
        return path

    def _recorder(self, record: Checkpoint) -> Recorder:
        recorder = Recorder(record, self._checkpoint_file, self.log)
        self._stack.callback(recorder.close_log)
        return recorder

    def _reserve_model(self, path: Path) -> None:
        had_lock_file = has_lock_file(path)
        self._stack.enter_context(reserve(path, *self._inputs, flag="-o", kind="model"))
        self._after_kill = had_lock_file

    def _reserve_default(self, default: Path) -> Path:
        """The first default name that no model, no checkpoint and no live run has."""
        for number in count(1):
            path = numbered(default, number)
            if not (os.path.lexists(path) or checkpoints_of(path)):
                with suppress(InUseError):
                    self._reserve_model(path)
                    break
        return path

    def _find_checkpoint(
        self, output: Path, identity: Identity, options: Options
    ) -> tuple[Path, Path, Checkpoint] | None:
        """The model's path, and the file and contents of this run's checkpoint: the furthest, if it has several."""
        models = {output}
        if self._default:
            later = re.compile(rf"({re.escape(output.stem)}-\d+{re.escape(output.suffix)})\.checkpoint")
            models |= {
                output.with_name(name[1]) for name in map(later.match, os.listdir(output.parent)) if name
            }
        found, refusals = [], []
        for model in sorted(models):
            for path in checkpoints_of(model):
                try:
                    found.append((model, path, read_checkpoint(path, identity, options)))
                except ElmanError as error:
                    refusals.append(error)
        if refusals and not found:
            raise refusals[0]
        return max(found, key=lambda one: (len(one[2].curve), one[2].seconds), default=None)

    def _make_way(self, output: Path, ended: str) -> Path:
        """Where the model goes when there is one already. Only a finished run may cost the user that one."""
        is_init = bool(self._init and os.path.exists(self._init) and output.samefile(self._init))
        if ended == "diverged" or (ended == "interrupted" and is_init):  # resuming needs the --init as it was
            return _beside(output, ended)
        if self._resumed and not is_init and _was_interrupted(output):
            return output
        if self._default:
            return self._reserve_default(self._default)
        if ended == "interrupted" or is_init:
            copy = _beside(output, "old")
            replace_file(copy, lambda draft: shutil.copyfile(output, draft))
            shutil.copystat(output, copy)
            _log.warning(f"The earlier {output} is kept as {copy.name}.")
        return output


def _beside(model: Path, word: str) -> Path:
    """An unused name such as NAME.old.elman, or else NAME.old2.elman."""
    return unused_name(model, lambda _, n: model.with_stem(f"{model.stem}.{word}{n if n > 1 else ''}"))


def _was_interrupted(model: Path) -> bool:
    try:
        training = read(model).settings.get("training")
    except ElmanError:
        return False
    return isinstance(training, dict) and training.get("ended") == "interrupted"


class Recorder:
    """Keeps the `record` of a run as it trains, and writes it out as checkpoints and as the log, if it has those."""

    def __init__(
        self,
        record: Checkpoint | None = None,
        checkpoint_file: CheckpointFile | None = None,
        log: Path | None = None,
    ) -> None:
        self.record, self.checkpoint_file = record or Checkpoint({}), checkpoint_file
        self.fold: int | None = None  # from 1, while one trains
        self.adds_points = True
        self._due = -math.inf  # the first checkpoint comes at once, and so finds a full disk early
        self._log, self._logged = log, 0
        self._log_file: TextIO | None = None

    def take_stage(self) -> tuple[dict[str, Any], Arrays]:
        """The counters and tensors of the stage that a resumed run had reached. It gives them only once."""
        record = self.record
        counters, arrays, record.run, record.arrays = record.run, record.arrays, {}, {}
        record.seconds -= counters.get("seconds") or 0.0
        return counters, arrays

    def add_point(self, row: dict[str, Any]) -> None:
        if self.adds_points:
            self.record.curve.append(row if self.fold is None else {"fold": self.fold} | row)

    def write_log(self) -> None:
        """Writes the curve's new rows. The file is opened only then, so a refused run leaves an earlier log alone."""
        if self._log is None or self._logged == len(self.record.curve):
            return
        try:
            self._log_file = self._log_file or self._log.open("w", encoding="utf-8", buffering=1)
            for row in self.record.curve[self._logged :]:
                finite = {name: value if math.isfinite(value) else None for name, value in row.items()}
                self._log_file.write(json.dumps(finite) + "\n")
            self._logged = len(self.record.curve)
        except OSError as error:
            _log.warning(f"Cannot write {self._log}: {error.strerror}. Training goes on, without the log.")
            self._log = None

    def close_log(self) -> None:
        if self._log_file:
            with suppress(OSError):  # `write_log` has reported it
                self._log_file.close()

    def checkpoint_is_due(self) -> bool:
        return self.checkpoint_file is not None and time.monotonic() >= self._due

    def checkpoint(self, counters: dict[str, Any], arrays: Arrays) -> None:
        if self.checkpoint_file is None:
            return
        began = time.monotonic()
        try:
            seconds = self.record.seconds + counters["seconds"]
            self.checkpoint_file.write(replace(self.record, seconds=seconds, run=counters, arrays=arrays))
        except ElmanError as error:
            if self._due == -math.inf:
                raise
            _log.warning(f"{error} The earlier checkpoint is intact.")
        now = time.monotonic()
        self._due = now + max(_INTERVAL, (now - began) / _WRITING_SHARE)

    def discard_checkpoint(self) -> None:
        if self.checkpoint_file:
            self.checkpoint_file.remove()
