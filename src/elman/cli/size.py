"""`elman size`."""

import shutil
import sys
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Annotated, Any

import typer

from elman.analysis.experiments import size
from elman.analysis.report.size import label, subtitle, tables
from elman.analysis.size import PARTS, verdict
from elman.cli.flags import Json
from elman.cli.output import notice, print_json, print_rows
from elman.cli.tables import print_table

EXAMPLE = "--cell gru --hidden 128,256"


def command(
    cell: Annotated[
        list[str] | None,
        typer.Option(metavar="A,B", help="Built-in cells, or yours as FILE.py:NAME. Default: lstm."),
    ] = None,
    hidden: Annotated[
        list[str] | None, typer.Option(metavar="N,M", help="Units a layer. Default: 64,128,256,512,1024.")
    ] = None,
    input: Annotated[
        int | None, typer.Option(metavar="N", help="The embedding's width. Default: the hidden size.")
    ] = None,
    vocab: Annotated[int, typer.Option(metavar="N", help="Tokens in the vocabulary.")] = 10_000,
    layers: Annotated[int, typer.Option(metavar="N", help="Layers.")] = 1,
    tie: Annotated[bool, typer.Option(help="One table for the embedding and the output.")] = False,
    budget: Annotated[
        str | None,
        typer.Option(
            metavar="N",
            help="Find the largest size within N weights, such as 5M, embedding apart.",
        ),
    ] = None,
    length: Annotated[
        int, typer.Option(metavar="N", help="Tokens in the sequence whose bits are shown.")
    ] = 1000,
    report: Annotated[Path | None, typer.Option(metavar="FILE.html", help="Write a page of charts.")] = None,
    json: Json = False,
) -> None:
    """Count a next-token model's weights, operations and state at each hidden size."""
    rows = size(
        cell or "lstm",
        hidden=hidden,
        input=input,
        vocab=vocab,
        layers=layers,
        tie=tie,
        budget=budget,
        length=length,
        report=report,
    )
    if json:
        print_json(rows)
    else:
        _print_sizes(rows)
    if report:
        notice(f"Wrote {report}.")


def _print_sizes(rows: list[dict[str, Any]]) -> None:
    print(subtitle(rows))
    weights, costs = tables(rows)
    print_table(weights)
    _print_bars(rows)
    print_table(costs)
    print("", *verdict(rows), sep="\n")


def _print_bars(rows: list[dict[str, Any]]) -> None:
    fills = "█▓▒░" if (sys.stdout.encoding or "").lower().startswith("utf") else "#=+."
    labels = [label(row, rows) for row in rows]
    room = max(20, min(100, shutil.get_terminal_size().columns) - max(map(len, labels)) - 3)
    scale = room / max(row["total"] for row in rows)
    bars = []
    for row in rows:
        edges = [round(scale * end) for end in accumulate((row[part] for part in PARTS), initial=0)]
        bars.append("".join(fill * (b - a) for fill, (a, b) in zip(fills, pairwise(edges), strict=True)))
    key = "  ".join(f"{fill} {part}" for fill, part in zip(fills, PARTS, strict=True))
    print()
    print_rows([*zip(labels, bars, strict=True), ("", key)])
