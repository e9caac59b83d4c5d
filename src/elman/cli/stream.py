"""`elman stream`."""

import json
import os
import signal
import sys
from io import BufferedIOBase
from pathlib import Path
from typing import Annotated, Any, cast

import typer

from elman.cli import usage
from elman.cli.flags import ModelFile, with_reading
from elman.cli.output import is_closed_pipe, notice
from elman.data.arriving import read_pieces
from elman.data.tables import BadRow
from elman.errors import ElmanError
from elman.outputs import reserve
from elman.runtime.watching import Answer, Watcher, resume_from, save_progress
from elman.tasks import load
from elman.wording import counted

EXAMPLE = "load.elman < load.csv"


class Command(usage.Command):
    """Leaves the arguments as strings. To convert them Typer would import pydantic, a third of the start-up."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        values, extra, _ = self.make_parser(ctx).parse_args(list(args))
        if extra and "help" not in values:
            raise ElmanError(
                f"Got an extra argument, {extra[0]}. Data goes to standard input: elman stream MODEL < FILE"
            )
        if "help" in values or not isinstance(values.get("model"), str):
            return super().parse_args(ctx, args)
        ctx.params = {str(param.name): param.default for param in self.params} | values
        return []


@with_reading("encoding", "decimal", "date_format", "missing")
def command(
    model: ModelFile,
    state: Annotated[
        str | None, typer.Option(metavar="FILE", help="Go on from this file, and keep it for the next run.")
    ] = None,
    predicts_next: Annotated[
        bool, typer.Option("--predicts-next", help="Each output predicts the next row: give the surprise.")
    ] = False,
    inputs: Annotated[
        str | None, typer.Option(metavar="A,B", help="The columns to read, by name or by number from 1.")
    ] = None,
    **reading: Any,
) -> None:
    """Read characters, words or CSV rows from standard input, and write a JSON line for each as it arrives."""
    loaded = load(model)
    options: dict[str, Any] = {"predicts_next": predicts_next or None, "inputs": inputs}
    watcher, encoding = loaded.watcher(**options, **reading), reading["encoding"] or "utf-8"
    if sys.stdin is None or sys.stdout is None:
        raise ElmanError("elman stream needs a standard input and a standard output, but one is closed.")
    with reserve(state, model, sys.stdin, flag="--state", kind="text"):
        if state:
            resume_from(Path(state), watcher)
            save_progress(Path(state), watcher.progress)  # a file that cannot be written is better found now
        if sys.stdin.isatty():
            notice("Reading what you type. Ctrl-D ends it.")
        with _Stop() as stop:
            skipped = _answer_all(watcher, encoding, state, stop)
    if stop.signal:
        raise typer.Exit(128 + stop.signal)
    if skipped:
        raise ElmanError(f"Skipped {counted(skipped, 'bad row')}, named above.")


def _answer_all(watcher: Watcher, encoding: str, state: str | None, stop: "_Stop") -> int:
    """Returns how many bad rows were skipped. A run that is stopped, or whose reader has left, has not failed."""
    skipped, kept = 0, watcher.progress
    try:
        for line, item in watcher.items(read_pieces(cast(BufferedIOBase, sys.stdin.buffer), encoding)):
            if stop.signal:
                break
            try:
                if answer := watcher.answer(item, line):
                    _write(answer)
                kept = watcher.progress  # only now, so that the state never runs ahead of the output
            except BadRow as error:
                skipped += 1
                notice(f"Line {line} is skipped: {error}.")
    except (OSError, ElmanError) as error:
        if stop.signal or is_closed_pipe(error):
            return 0
        raise
    finally:
        if state:
            save_progress(Path(state), kept)
    return skipped


def _write(answer: Answer) -> None:
    """Returns only once the whole line is out. Unbuffered, sys.stdout itself would pass over a partial write."""
    line, output = json.dumps(answer, allow_nan=False).encode() + b"\n", sys.stdout.buffer
    try:
        while line:
            line = line[output.write(line) :]
        output.flush()
    except OSError:
        _point_at_nothing(sys.stdout.fileno(), os.O_WRONLY)  # or Python would try again as it exits
        raise


class _Stop:
    """Ends the run between two items.

    An exception from a signal handler could fall between writing a line and counting it. So this handler
    only takes the input and output away, which ends a read or a write that is waiting.
    """

    def __enter__(self) -> "_Stop":
        self.signal = 0
        self._earlier = {
            number: signal.signal(number, self._handle)
            for number in signal.Signals
            if number.name in ("SIGINT", "SIGTERM", "SIGHUP")
            and signal.getsignal(number) != signal.SIG_IGN  # as under nohup
        }
        return self

    def __exit__(self, *error: object) -> None:
        for number, handler in self._earlier.items():
            signal.signal(number, handler)

    def _handle(self, number: int, frame: object) -> None:
        self.signal = number
        for file in (sys.stdin, sys.stdout):
            _point_at_nothing(file.fileno(), os.O_RDONLY)


def _point_at_nothing(descriptor: int, mode: int) -> None:
    nothing = os.open(os.devnull, mode)
    os.dup2(nothing, descriptor)
    os.close(nothing)
