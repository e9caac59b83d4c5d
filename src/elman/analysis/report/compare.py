"""The tables and the page of `elman compare`."""

from __future__ import annotations

import os
from typing import Any

from elman.analysis.report.charts import Line, bar_chart, line_chart
from elman.analysis.report.page import Block, Section, Table, shown, write_page

_COSTS = {  # key: title, axis, and the factor that gives the axis's unit
    "training_seconds": ("Training: time a token", "microseconds, both passes", 1e6),
    "training_bytes": ("Training: memory a token", "kB kept for the backward pass", 1e-3),
    "streaming_seconds": ("Streaming: time a token", "microseconds a step", 1e6),
    "state_bytes": ("Streaming: size of the state", "kB", 1e-3),
}


def score(value: float) -> str:
    return f"{value:#.4g}" if abs(value) < 999.9 else shown(value)


def in_bytes(count: float) -> str:
    size, unit = next((size, unit) for size, unit in ((1e6, "MB"), (1e3, "kB"), (0, "B")) if count >= size)
    return f"{shown(count / size if size else count)} {unit}"


def in_seconds(seconds: float) -> str:
    return f"{shown(seconds * 1e3)} ms" if seconds >= 1e-3 else f"{shown(seconds * 1e6)} µs"


def quality_table(result: dict[str, Any]) -> Table:
    rows, baseline = result["backbones"], result["baseline"]
    first = result["ranked_by"]
    names = list(dict.fromkeys([first, *(name for row in rows for name in row["scores"] or ())]))[:3]

    def scores(row: dict[str, Any]) -> list[str | None]:
        return [score(row["scores"][name]) if name in (row["scores"] or ()) else None for name in names]

    header = ["backbone", *(name.replace("_", " ") for name in names), "size", "parameters"]
    header += ["steps", "seconds", f"{result['unit']} a second"]
    table = [
        [row["name"], *scores(row), f"{row['layers']} x {row['hidden']}", row["parameters"]]
        + [row.get(name) for name in ("steps", "seconds", "speed")]
        for row in rows
    ]
    if baseline:
        table.append([baseline["name"], *scores(baseline), *[None] * 5])
    caption = f"A {result['better']} {header[1]} is better."
    if result["validated_on"]:
        caption = f"Scored on {result['validated_on']} held out for validation. {caption}"
    return Table(header, table, caption)


def cost_table(result: dict[str, Any]) -> Table:
    header = ["backbone", "length", "weights", "training time", "training memory", "streaming time", "state"]
    table = [
        [row["name"], cost["length"], cost["weights"]]
        + [(in_bytes if "bytes" in key else in_seconds)(cost[key]) if key in cost else None for key in _COSTS]
        for row in result["backbones"]
        for cost in row["costs"]
    ]
    caption = "A token's cost in the backbone alone, when it sees the whole length."
    if any(None in row for row in table):
        caption += " A row is blank where the weights grow too many to compare."
    return Table(header, table, caption)


def write(path: str | os.PathLike[str], result: dict[str, Any]) -> None:
    each = f"{shown(result['seconds_each'])} seconds" if result["seconds_each"] else "the same updates"
    write_page(
        path,
        f"Backbones compared: {result['task']}",
        result["verdict"],
        [Section("Quality and speed", _quality(result)), Section("As length grows", _costs(result))],
        subtitle=f"About {result['parameters']:,} parameters and {each} for each, in one run.",
    )


def _quality(result: dict[str, Any]) -> list[Block]:
    rows, name = result["backbones"], result["ranked_by"]
    speeds = {row["name"]: row["speed"] for row in rows if row.get("curve")}
    if not speeds:
        return [quality_table(result)]
    scored = [row for row in (*rows, result["baseline"]) if row and row["scores"]]
    names, scores = [row["name"] for row in scored], [row["scores"][name] for row in scored]
    losses = _lines(rows, "curve", "seconds", "loss")
    return [
        quality_table(result),
        bar_chart("Quality", names, {"": scores}, f"{name.replace('_', ' ')}: {result['better']} is better"),
        bar_chart("Training speed", list(speeds), {"": list(speeds.values())}, f"{result['unit']} a second"),
        line_chart("Training loss", losses, "seconds", "loss", log_y=True, wide=True),
    ]


def _costs(result: dict[str, Any]) -> list[Block]:
    method = (
        "Each backbone is timed at the width that it trained at, with a rival's window set to the length."
    )
    charts = [
        line_chart(title, lines, "length", axis, log_x=True, log_y=True)
        for key, (title, axis, factor) in _COSTS.items()
        if (lines := _lines(result["backbones"], "costs", "length", key, factor))
    ]
    return [method, *charts, cost_table(result)]


def _lines(rows: list[dict[str, Any]], part: str, x: str, y: str, factor: float = 1.0) -> list[Line]:
    """A line for each backbone that has such points, in that backbone's own colour."""
    return [
        Line(row["name"], [point[x] for point in own], [point[y] * factor for point in own], colour=at)
        for at, row in enumerate(rows)
        if (own := [point for point in row.get(part, ()) if y in point])
    ]
