"""Where a run's model goes, so that no work is lost and nothing good is overwritten."""

from __future__ import annotations

import logging
import os
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import combinations, count
from pathlib import Path
from typing import Any

from elman.errors import ElmanError

_log = logging.getLogger("elman")
_EXPORTED = (".onnx", ".c", ".h")


@dataclass(frozen=True)
class Files:
    """Where a run writes."""

    output: Path | None
    log: Path | None
    report: Path | None
    resume: bool

    @classmethod
    def of(cls, output: Any, log: Any, report: Any, resume: bool) -> Files:
        if resume and output is None:
            raise ElmanError("A checkpoint lies beside its model, so resume=True needs the run's output=.")
        model, curve, page = (None if path is None else Path(path) for path in (output, log, report))
        return cls(model, curve, page, bool(resume))

    def check(self, *inputs: Any) -> None:
        if self.output:
            note_if_export(self.output)
        given = {"-o": self.output, "--log": self.log, "--report": self.report}
        paths = {flag: path for flag, path in given.items() if path}
        for (flag, path), (other, same) in combinations(paths.items(), 2):
            if path.resolve() == same.resolve():
                raise ElmanError(f"{flag} and {other} both name {path}. Give each a file of its own.")
        for flag, path in paths.items():
            check_destination(path, *inputs, flag=flag)
            for source in _paths(inputs) if flag != "-o" else ():
                if source.resolve() in path.resolve().parents:
                    raise ElmanError(
                        f"{path} would be read as part of the data in {source}. Give {flag} another place."
                    )


def note_if_export(output: Path) -> None:
    if output.suffix.lower() in _EXPORTED:
        _log.warning(
            f"{output} will be an elman model, whatever its name. "
            f"`elman export` turns that into a real {output.suffix} file."
        )


def check_destination(output: Path, *inputs: Any, flag: str = "-o") -> None:
    """Raises now what saving would raise after training. `inputs` are the run's data, in any form."""
    if output.exists():
        if not output.is_file():
            raise ElmanError(f"Cannot write {output}: it is a folder or a device. Give a file's name.")
        if any(map(output.samefile, _paths(inputs))):
            raise ElmanError(f"That would overwrite the data in {output}. Give {flag} another name.")
    try:
        tempfile.TemporaryFile(dir=output.resolve().parent).close()
    except OSError as error:
        raise ElmanError(f"Cannot write {output}: {error.strerror}. Give {flag} another place.") from error


def check_rereadable(*inputs: Any) -> None:
    if any(isinstance(item, Iterator) for item in _items(inputs)) or any(map(Path.is_fifo, _paths(inputs))):
        raise ElmanError(
            "The data is read several times, which a pipe or an open file cannot be. Give a path."
        )


def spare_name(output: Path, ended: str) -> Path:
    """A run that did not finish saves at `output` only if that replaces nothing."""
    if ended == "finished" or not output.exists():
        return output
    return unused(lambda number: output.with_stem(f"{output.stem}.{ended}{number}"))


def unused(name: Callable[[str], Path]) -> Path:
    """The first path that does not exist, of those named with "", "2", "3" and so on."""
    paths = (name(str(n) if n > 1 else "") for n in count(1))
    return next(path for path in paths if not path.exists())


def _items(inputs: tuple[Any, ...]) -> Iterator[Any]:
    return (item for given in inputs for item in (given if isinstance(given, list | tuple) else [given]))


def _paths(inputs: tuple[Any, ...]) -> list[Path]:
    return [Path(one) for one in _items(inputs) if isinstance(one, str | os.PathLike) and os.path.exists(one)]
