"""The tables and the page of `elman size`."""

from __future__ import annotations

import os

from elman.analysis.report.charts import Line, bar_chart, line_chart
from elman.analysis.report.page import Section, Table, write_page
from elman.analysis.size import PARTS, Row, verdict
from elman.wording import counted


def write(path: str | os.PathLike[str], rows: list[Row]) -> None:
    weights, costs = tables(rows)
    parts = {part: [row[part] for row in rows] for part in PARTS}
    bars = bar_chart("Weights by part", [label(row, rows) for row in rows], parts, "weights", stacked=True)
    lines = []
    for name in dict.fromkeys(row["cell"] for row in rows):
        points = sorted((row["hidden"], row["state_bits"]) for row in rows if row["cell"] == name)
        lines.append(Line(name, [hidden for hidden, _ in points], [bits for _, bits in points]))
    sequence = {f"{rows[0]['length']:,} tokens": rows[0]["sequence_bits"]} if rows[0]["vocab"] > 1 else {}
    bits = line_chart(
        "Bits in the state", lines, "hidden size", "bits", log_x=True, log_y=True, levels=sequence
    )
    sections = [
        Section("By hidden size", [bars, bits]),
        Section("Weights", [weights]),
        Section("Costs", [costs]),
    ]
    write_page(path, "Model sizes", verdict(rows), sections, subtitle=subtitle(rows))


def subtitle(rows: list[Row]) -> str:
    first, widths = rows[0], {row["input_size"] for row in rows}
    embedding = f"of {first['input_size']:,}" if len(widths) == 1 else "as wide as the layer"
    return (
        f"{counted(first['layers'], 'layer')}, a vocabulary of {first['vocab']:,}, "
        f"{'a tied' if first['tied'] else 'an'} embedding {embedding}"
    )


def label(row: Row, rows: list[Row]) -> str:
    several = any(other["cell"] != row["cell"] for other in rows)
    return f"{row['cell']} {row['hidden']:,}" if several else f"{row['hidden']:,}"


def tables(rows: list[Row]) -> tuple[Table, Table]:
    """The weights, and what else a size costs."""
    weights = ["cell", "hidden", *PARTS, "total", "embedding"]
    costs = {
        "cell": "cell",
        "hidden": "hidden",
        "tie_saves": "tying saves",
        "operations": "operations",
        "state_bytes": "state bytes",
        "state_bits": "state bits",
        "sequence_bits": "sequence bits",
    }
    return (
        Table(
            weights, [[row[key] for key in weights] for row in rows], "The embedding is outside the total."
        ),
        Table(
            list(costs.values()),
            [[row[key] for key in costs] for row in rows],
            "Operations are for one token. The state is one stream's, in float32.",
        ),
    )
