"""`elman bench`."""

import statistics
from collections.abc import Iterator
from typing import Annotated, Any

import typer

from elman.cli.flags import Json
from elman.cli.output import notice, print_json, print_rows
from elman.errors import ElmanError
from elman.wording import counted

EXAMPLE = "--layer gru"
MAX_FLOATS = 1 << 28  # in the activations or the weights of one shape


def command(
    layer: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="rnn, gru or lstm; repeat it for more. All by default."),
    ] = None,
    shape: Annotated[
        list[str] | None,
        typer.Option(metavar="B,T,D,H", help="Batch, time, input and hidden sizes; repeat it for more."),
    ] = None,
    inference: Annotated[
        bool, typer.Option("--inference", help="Time a forward pass without gradients.")
    ] = False,
    rounds: Annotated[int, typer.Option(min=1, metavar="N", help="Turns that each layer takes.")] = 5,
    threads: Annotated[int | None, typer.Option(min=1, max=1024, metavar="N", help="Threads to use.")] = None,
    json: Json = False,
) -> None:
    """Time the layers beside torch.nn's on this machine: forward plus backward, in float32."""
    shapes = [_parse(text) for text in shape or ()]

    import torch
    from rich.progress import track

    from elman.analysis import bench
    from elman.training.progress import stderr_console

    layers = list(dict.fromkeys(name.upper() for name in layer or bench.LAYERS))
    if unknown := [name for name in layers if name not in bench.LAYERS]:
        raise ElmanError(f"Expected --layer to be rnn, gru or lstm, but got {unknown[0].lower()}.")
    if threads:
        torch.set_num_threads(threads)
    shapes = shapes or list(bench.SHAPES)
    work = "a forward pass" if inference else "forward plus backward"
    using = counted(torch.get_num_threads(), "thread")
    notice(f"Timing {work} on {using}. Other programs that are running will skew it.")
    console = stderr_console()
    timings, total = bench.compare(layers, shapes, rounds, train=not inference), len(layers) * len(shapes)
    hidden = not console.is_terminal
    # Refreshing from another thread would disturb the timings.
    rows = list(
        track(timings, "", total, auto_refresh=False, console=console, transient=True, disable=hidden)
    )
    if json:
        print_json(rows)
    else:
        print_rows(list(_table(layers, rows)))


def _table(layers: list[str], rows: list[dict[str, Any]]) -> Iterator[tuple[str, ...]]:
    yield "layer", "batch, time, input, hidden", "    elman", " torch.nn", "speed-up"
    for name in layers:
        own = [row for row in rows if row["layer"] == name]
        for row in own:
            sizes = ", ".join(str(row[key]) for key in ("batch", "time", "input", "hidden"))
            times = (f"{row[key]:6.1f} ms" for key in ("elman_ms", "torch_ms"))
            yield name, sizes, *times, f"{row['speedup']:7.1f}x"
        if len(own) > 1:
            mean = statistics.geometric_mean(row["speedup"] for row in own)
            yield name, "geometric mean", "", "", f"{mean:7.1f}x"


def _parse(text: str) -> tuple[int, int, int, int]:
    try:
        B, T, D, H = map(int, text.split(","))
    except ValueError:
        raise ElmanError(
            f"Expected --shape to be four sizes such as 32,200,64,128, but got {text}."
        ) from None
    if min(B, T, D, H) < 1 or max(B * T, H) * (D + H) > MAX_FLOATS:
        raise ElmanError(f"Expected --shape to have positive sizes that fit in memory, but got {text}.")
    return B, T, D, H
