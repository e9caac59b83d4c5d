"""A comparison's findings in plain words."""

from __future__ import annotations

import math
from typing import Any

from elman.analysis.report.compare import in_bytes, in_seconds, score
from elman.models.config import BASELINE_BACKBONES
from elman.wording import joined

_CLOSE = 0.01  # of the best score
_UNEQUAL = 0.1  # of the weights wanted

Row = dict[str, Any]


def verdict(result: dict[str, Any]) -> list[str]:
    name, rows = result["ranked_by"], result["backbones"]
    scored = [row for row in rows if row["scores"] and math.isfinite(row["scores"].get(name, math.nan))]
    # One that was broken off had less time than the others, and is not ranked with them.
    scored = [row for row in scored if row["ended"] != "interrupted"]
    scored.sort(key=lambda row: row["scores"][name], reverse=result["better"] == "higher")
    quality = _quality(result, scored) if scored else ["No backbone finished its training."]
    return [*quality, *_speed(scored, result["unit"]), *_costs(rows), *_cautions(result)]


def _quality(result: dict[str, Any], scored: list[Row]) -> list[str]:
    name, (best, *others) = result["ranked_by"], scored
    top, label = best["scores"][name], name.replace("_", " ")
    level = [row["name"] for row in scored if abs(row["scores"][name] - top) <= _CLOSE * abs(top)]
    against = joined([f"{score(row['scores'][name])} for {row['name']}" for row in others])
    if not others:
        lines = [f"Only {best['name']} has a score: {label} {score(top)}."]
    elif level[1:]:
        lines = [
            f"{joined(level)} are within {_CLOSE:.0%} of each other, which one run cannot tell apart: "
            f"{label} {score(top)} for {best['name']}, against {against}."
        ]
    else:
        lines = [f"{best['name']} is best: {label} {score(top)}, against {against}."]
    if baseline := result["baseline"]:
        theirs, sign = baseline["scores"][name], 1 if result["better"] == "higher" else -1
        ahead = [row["name"] for row in scored if sign * (row["scores"][name] - theirs) > 0]
        lines.append(f"{_who_beats(ahead, len(scored))} the {baseline['name']} baseline, at {score(theirs)}.")
    return lines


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
        f"{fast['name']} trained fastest: {fast['speed']:,.0f} {unit} a second, "
        f"{fast['speed'] / slow['speed']:.1f} times as many as {slow['name']}."
    ]


def _costs(rows: list[Row]) -> list[str]:
    steps = f"{rows[0]['costs'][-1]['length']:,} steps"
    kept, times, growing = [], [], []
    for row in rows:
        name, first, last = row["name"], row["costs"][0], row["costs"][-1]
        if timed := "state_bytes" in last:
            size = f"{in_bytes(last['state_bytes'])} for {name}"
            flat = first is not last and first["state_bytes"] == last["state_bytes"]
            kept.append(f"{size} (as at any length)" if flat else size)
            times.append(in_seconds(last["streaming_seconds"]))
        if not timed or last["weights"] > 2 * first["weights"]:
            growing.append(f"{name} needs {last['weights']:,} weights to see {steps}.")
    if not kept:
        return growing
    line = f"Seeing {steps}, a stream keeps {joined(kept)}; a token takes {joined(times)}."
    if any(row["name"] in BASELINE_BACKBONES for row in rows):
        line += " Cells stream through compiled code and rivals through torch, which has a fixed cost at every step."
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
