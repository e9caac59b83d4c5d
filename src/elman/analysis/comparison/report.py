"""A comparison's verdict in plain words, its tables and its page."""

from __future__ import annotations

import math
import os
from typing import Any

from elman.analysis.report.charts import Line, bar_chart, line_chart
from elman.analysis.report.page import Block, Section, Table, shown, write_page
from elman.models.config import BASELINE_BACKBONES
from elman.wording import joined

_CLOSE = 0.01  # of the best score
_UNEQUAL = 0.1  # of the weights wanted
_COSTS = {  # key: title, axis, and the factor that gives the axis's unit
    "training_seconds": ("Training: time per token", "microseconds, both passes", 1e6),
    "training_bytes": ("Training: memory per token", "kB kept for the backward pass", 1e-3),
    "streaming_seconds": ("Streaming: time per token", "microseconds per step", 1e6),
    "state_bytes": ("Streaming: size of the state", "kB", 1e-3),
}

Row = dict[str, Any]


def verdict(result: dict[str, Any]) -> list[str]:
    name, rows = result["ranked_by"], result["backbones"]
    scored = [row for row in rows if row["scores"] and math.isfinite(row["scores"].get(name, math.nan))]
    # One that was interrupted had less time than the others, and is not ranked with them.
    scored = [row for row in scored if row["ended"] != "interrupted"]
    scored.sort(key=lambda row: row["scores"][name], reverse=result["better"] == "higher")
    quality = _quality(result, scored) if scored else ["No backbone finished its training."]
    return [*quality, *_speed(scored, result["unit"]), *_costs(rows), *_cautions(result)]


def _quality(result: dict[str, Any], scored: list[Row]) -> list[str]:
    name, (best, *others) = result["ranked_by"], scored
    top, label = best["scores"][name], _label(name)
    tied = [row["name"] for row in scored if abs(row["scores"][name] - top) <= _CLOSE * abs(top)]
    against = joined([f"{_rounded(row['scores'][name])} for {row['name']}" for row in others])
    if not others:
        lines = [f"Only {best['name']} has a score: {label} {_rounded(top)}."]
    elif tied[1:]:
        lines = [
            f"{joined(tied)} are within {_CLOSE:.0%} of each other, which one run cannot tell apart: "
            f"{label} {_rounded(top)} for {best['name']}, against {against}."
        ]
    else:
        lines = [f"{best['name']} is best: {label} {_rounded(top)}, against {against}."]
    if baseline := result["baseline"]:
        theirs, sign = baseline["scores"][name], 1 if result["better"] == "higher" else -1
        ahead = [row["name"] for row in scored if sign * (row["scores"][name] - theirs) > 0]
        lines.append(
            f"{_who_beats(ahead, len(scored))} the {baseline['name']} baseline's {label} of {_rounded(theirs)}."
        )
    return lines


def _label(score_name: str) -> str:
    return f"validation {score_name.replace('_', ' ')}"


def _who_beats(ahead: list[str], among: int) -> str:
    if not ahead:
        return "None beats"
    if among == 1:
        return f"{ahead[0]} beats"
    if len(ahead) == among:
        return "All beat"
    return f"Only {joined(ahead)} {'beats' if len(ahead) == 1 else 'beat'}"


def _speed(rows: list[Row], unit: str) -> list[str]:
    rows = sorted((row for row in rows if row["speed"]), key=lambda row: row["speed"])
    if len(rows) < 2:
        return []
    slow, fast = rows[0], rows[-1]
    return [
        f"{fast['name']} trained fastest: {fast['speed']:,.0f} {unit} per second, "
        f"{fast['speed'] / slow['speed']:.1f} times as many as {slow['name']}."
    ]


def _costs(rows: list[Row]) -> list[str]:
    steps = f"{rows[0]['costs'][-1]['length']:,} steps"
    kept, times, growing = [], [], []
    for row in rows:
        name, first, last = row["name"], row["costs"][0], row["costs"][-1]
        if timed := "state_bytes" in last:
            size = f"{_in_bytes(last['state_bytes'])} for {name}"
            flat = first is not last and first["state_bytes"] == last["state_bytes"]
            kept.append(f"{size} (as at any length)" if flat else size)
            times.append(_in_seconds(last["streaming_seconds"]))
        if not timed or last["weights"] > 2 * first["weights"]:
            growing.append(f"{name} needs {last['weights']:,} weights to see {steps}.")
    if not kept:
        return growing
    line = f"With {steps} of context, a stream keeps {joined(kept)}; a token takes {joined(times)}."
    if any(row["name"] in BASELINE_BACKBONES for row in rows):
        line += (
            " Cells stream through compiled code, and the others through torch, with its fixed cost per step."
        )
    return [line, *growing]


def _cautions(result: dict[str, Any]) -> list[str]:
    lines, each, rows = [], result["seconds_each"], result["backbones"]
    for row in rows:
        if row["ended"] == "diverged":
            lines.append(f"{row['name']} diverged.")
        elif row["ended"] != "finished":
            lines.append(f"{row['name']} was {row['ended']}.")
        if abs(row["parameters"] / result["parameters"] - 1) > _UNEQUAL:
            lines.append(
                f"{row['name']} has {row['parameters']:,} parameters: no width comes nearer to "
                f"{result['parameters']:,}."
            )
    early = [row["name"] for row in rows if row.get("stopped_early")]
    if early:
        lines.append(f"{joined(early)} reached the task's limit on epochs with time to spare.")
    if not each:
        lines.append("Each got the same number of updates, not the same time.")
    return lines


def _rounded(value: float) -> str:
    return f"{value:#.4g}" if abs(value) < 999.9 else shown(value)


def _in_bytes(count: float) -> str:
    size, unit = next((size, unit) for size, unit in ((1e6, "MB"), (1e3, "kB"), (0, "B")) if count >= size)
    return f"{shown(count / size if size else count)} {unit}"


def _in_seconds(seconds: float) -> str:
    return f"{shown(seconds * 1e3)} ms" if seconds >= 1e-3 else f"{shown(seconds * 1e6)} µs"


def quality_table(result: dict[str, Any]) -> Table:
    rows, baseline = result["backbones"], result["baseline"]
    first = result["ranked_by"]
    names = list(dict.fromkeys([first, *(name for row in rows for name in row["scores"] or ())]))[:3]

    def scores(row: dict[str, Any]) -> list[str | None]:
        return [_rounded(row["scores"][name]) if name in (row["scores"] or ()) else None for name in names]

    header = ["backbone", *(name.replace("_", " ") for name in names), "size", "parameters"]
    header += ["steps", "seconds", f"{result['unit']} per second"]
    table = [
        [row["name"], *scores(row), f"{row['layers']} x {row['hidden']}", row["parameters"]]
        + [row.get(name) for name in ("steps", "seconds", "speed")]
        for row in rows
    ]
    if baseline:
        table.append([baseline["name"], *scores(baseline), *[None] * 5])
    held_out = f" on {result['validated_on']}" if result["validated_on"] else ""
    caption = (
        f"Validation scores{held_out}, not a test: that data also chose each model's weights. "
        f"A {result['better']} {header[1]} is better."
    )
    return Table(header, table, caption)


def cost_table(result: dict[str, Any]) -> Table:
    header = ["backbone", "length", "weights", "training time", "training memory", "streaming time", "state"]
    table = [
        [row["name"], cost["length"], cost["weights"]]
        + [
            (_in_bytes if "bytes" in key else _in_seconds)(cost[key]) if key in cost else None
            for key in _COSTS
        ]
        for row in result["backbones"]
        for cost in row["costs"]
    ]
    caption = "The cost per token of the backbone alone, with the whole length as its context."
    if any(None in row for row in table):
        caption += " A row is blank where there would be too many weights to compare."
    return Table(header, table, caption)


def write(path: str | os.PathLike[str], result: dict[str, Any]) -> None:
    each = f"{shown(result['seconds_each'])} seconds" if result["seconds_each"] else "the same updates"
    write_page(
        path,
        f"Backbones compared: {result['task']}",
        result["verdict"],
        [
            Section("Quality and speed", _quality_blocks(result)),
            Section("As length grows", _cost_blocks(result)),
        ],
        subtitle=f"About {result['parameters']:,} parameters and {each} for each, in one run.",
    )


def _quality_blocks(result: dict[str, Any]) -> list[Block]:
    rows, name = result["backbones"], result["ranked_by"]
    speeds = {row["name"]: row["speed"] for row in rows if row.get("curve")}
    if not speeds:
        return [quality_table(result)]
    scored = [row for row in (*rows, result["baseline"]) if row and row["scores"]]
    names, scores = [row["name"] for row in scored], [row["scores"][name] for row in scored]
    losses = _lines(rows, "curve", "seconds", "loss")
    return [
        quality_table(result),
        bar_chart("Quality", names, {"": scores}, f"{_label(name)}: {result['better']} is better"),
        bar_chart(
            "Training speed", list(speeds), {"": list(speeds.values())}, f"{result['unit']} per second"
        ),
        line_chart("Training loss", losses, "seconds", "loss", log_y=True, wide=True),
    ]


def _cost_blocks(result: dict[str, Any]) -> list[Block]:
    method = (
        "Each backbone is timed at the hidden size that it trained at, with any window set to the length."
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
