"""`elman size`."""

import shutil
import sys
from itertools import accumulate, pairwise
from typing import Any

from elman.analysis.size import PARTS, SizeOptions, label, size, subtitle, tables, verdict
from elman.cli.flags import Json, declared_flags, with_flags
from elman.cli.output import notice, print_json, print_rows
from elman.cli.tables import Report, print_table

EXAMPLE = "--cell gru --hidden 128,256"


@with_flags(declared_flags(SizeOptions))
def command(report: Report = None, json: Json = False, **options: Any) -> None:
    """Count a next-token model's weights, operations and state at each hidden size."""
    rows = size(report=report, **options)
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
    width = max(20, min(100, shutil.get_terminal_size().columns) - max(map(len, labels)) - 3)
    scale = width / max(row["total"] for row in rows)
    bars = []
    for row in rows:
        edges = [round(scale * end) for end in accumulate((row[part] for part in PARTS), initial=0)]
        bars.append("".join(fill * (b - a) for fill, (a, b) in zip(fills, pairwise(edges), strict=True)))
    key = "  ".join(f"{fill} {part}" for fill, part in zip(fills, PARTS, strict=True))
    print()
    print_rows([*zip(labels, bars, strict=True), ("", key)])
