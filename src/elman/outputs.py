"""Guards every file that a command writes, so that no run costs the user earlier work.

Call `reserve` around the work, and write with `atomic.replace_file`.
"""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from itertools import count
from pathlib import Path
from typing import Any, Literal

from elman.atomic import remove_drafts, saved_kind, scratch_path
from elman.errors import ElmanError

Kind = Literal["model", "text"]
_log = logging.getLogger("elman")
_EXPORT_SUFFIXES = (".onnx", ".c", ".h")
# Each lock, and the flag that took it.
_reserved: ContextVar[Mapping[Path, str | None]] = ContextVar("reserved")


class InUseError(ElmanError):
    """Another run has reserved the output."""


@contextmanager
def reserve(
    path: str | os.PathLike[str] | None, *inputs: Any, flag: str | None = None, kind: Kind | None = None
) -> Iterator[None]:
    """Refuse an output that cannot or must not be written, and keep other runs from it until the block ends.

        with reserve(output, model_path, data, flag="-o", kind="text"):
            replace_file(output, predictions())

    The output is not touched. The lock is a hidden file beside it, which goes when the block ends. After a
    kill it stays, but blocks nothing, and the next run removes it. Blocks on one output may be nested.

    Args:
        path: The output. None reserves nothing.
        inputs: All that the run reads: paths, open files, or lists of them. Anything else is ignored.
        flag: The option that named the output, for messages.
        kind: "model" for a model file, and "text" for a text file that may have any name. Leave it out where
            the name's suffix sets the format.
    """
    if path is None:
        yield
        return
    output, advice = Path(path), f"Give {flag} another name." if flag else "Give another name."
    if os.path.exists(output):
        _check_replaceable(output, inputs, kind, advice)
    lock, reserved = scratch_path(output, "lock"), _reserved.get({})
    if lock in reserved:
        if flag and reserved[lock] not in (flag, None):
            raise ElmanError(f"{reserved[lock]} and {flag} both name {path}. Give each a file of its own.")
        yield
        return
    if kind == "model" and output.suffix.lower() in _EXPORT_SUFFIXES:
        _log.warning(
            f"{output} will be an elman model, whatever its name. "
            f"`elman export` turns that into a real {output.suffix} file."
        )
    with _locked(lock, output, advice):
        remove_drafts(output)
        token = _reserved.set({**reserved, lock: flag})
        try:
            yield
        finally:
            _reserved.reset(token)


def check_output(
    path: str | os.PathLike[str] | None, *inputs: Any, flag: str | None = None, kind: Kind | None = None
) -> None:
    """Refuse what `reserve` refuses, and keep no lock. It suits work that takes only a moment."""
    with reserve(path, *inputs, flag=flag, kind=kind):
        pass


def has_lock_file(path: Path) -> bool:
    """Whether a run has reserved this output, and is either still alive or was killed."""
    return os.path.exists(scratch_path(path, "lock"))


def numbered(path: Path, number: int) -> Path:
    """The default names in order: load.elman, load-2.elman, load-3.elman."""
    return path if number == 1 else path.with_stem(f"{path.stem}-{number}")


def unused_name(path: Path, name: Callable[[Path, int], Path] = numbered) -> Path:
    """The first of `name(path, 1)`, `name(path, 2)` and so on that does not exist."""
    return next(one for number in count(1) if not os.path.lexists(one := name(path, number)))


def input_paths(inputs: Iterable[Any]) -> list[Path]:
    """Those of the inputs, and of the items of any list among them, that name a file or a folder."""
    named = (one for one in each_input(inputs) if isinstance(one, str | os.PathLike))
    return [Path(one) for one in named if os.path.exists(one)]


def each_input(inputs: Iterable[Any]) -> Iterator[Any]:
    return (item for given in inputs for item in (given if isinstance(given, list | tuple) else [given]))


def folder_holding(path: Path, inputs: Iterable[Any]) -> Path | None:
    """The input that is a folder with `path` somewhere in it, if any is."""
    parents = {
        *Path(os.path.realpath(path)).parents,
        *(Path(os.path.realpath(path.parent)) / path.name).parents,
    }
    return next((one for one in input_paths(inputs) if one.resolve() in parents), None)


def _check_replaceable(output: Path, inputs: tuple[Any, ...], kind: Kind | None, advice: str) -> None:
    if not output.is_file():
        raise ElmanError(f"Cannot write {output}: it is a folder or a device. Give a file's name.")
    status = output.stat()
    holds = saved_kind(output) or ("model" if output.suffix == ".elman" and status.st_size else None)
    if any(os.path.samestat(status, one) for one in _statuses(inputs)):
        raise ElmanError(
            f"That would overwrite the {holds or 'data'} in {output}, which is an input. {advice}"
        )
    if holds and holds != kind:
        raise ElmanError(f"That would overwrite the {holds} in {output}. {advice}")
    if not holds and status.st_size:
        if folder := folder_holding(output, inputs):
            raise ElmanError(
                f"That would overwrite {output}, which is part of the data in {folder}. {advice}"
            )
        # These also protect the inputs that only a data file names, such as a caption table's images.
        if kind == "model" or (kind == "text" and _is_binary(output)):
            raise ElmanError(f"That would overwrite {output}, which is not a {kind} file. {advice}")
    if not os.access(output, os.W_OK):
        raise ElmanError(f"Cannot write {output}: it is read-only. {advice}")


def _statuses(inputs: tuple[Any, ...]) -> Iterator[os.stat_result]:
    for one in each_input(inputs):
        with suppress(OSError, ValueError):  # a text that names no file, or a file that is only in memory
            if isinstance(one, str | os.PathLike):
                yield os.stat(one)
            elif hasattr(type(one), "fileno"):
                yield os.fstat(one.fileno())


def _is_binary(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return b"\0" in file.read(1024)
    return False


@contextmanager
def _locked(path: Path, output: Path, advice: str) -> Iterator[None]:
    """Making the lock file is also the test that the folder can be written."""
    import portalocker  # here, since it takes a tenth of `elman stream`'s start-up

    lock = portalocker.TemporaryFileLock(path)
    try:
        lock.acquire()
    except portalocker.AlreadyLocked as error:
        raise InUseError(f"{output} is in use by another run, which has not ended. {advice}") from error
    except portalocker.LockException:  # some network file systems have no locks, and must not stop the work
        path.unlink(missing_ok=True)
    except OSError as error:
        raise ElmanError(f"Cannot write {output}: {error.strerror}. {advice}") from error
    try:
        yield
    finally:
        lock.release()
