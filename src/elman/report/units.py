"""The parts of a probe's page that show gates and units."""

from __future__ import annotations

import unicodedata
from typing import Any

import numpy as np

from elman.report.charts import COLOURS, INK, Line, chart, clipped, label_axis, line_chart
from elman.report.page import Block, Chart, Section, Shaded, Table

Result = dict[str, Any]
_BLANKS = {" ": "\N{MIDDLE DOT}", "\n": "\N{PILCROW SIGN}", "\t": "\N{RIGHTWARDS ARROW}"}


def gates_section(result: Result) -> Section:
    forget, saturation = result["gates"]["forget"], result["gates"]["saturation"]
    blocks: list[Block] = []
    if forget:
        lines = [
            Line(
                f"layer {one['layer']} {one['state']}",
                np.linspace(0, 100, len(one["half_lives"])),
                one["half_lives"],
            )
            for one in forget[-8:]
        ]
        caption = "How long a unit takes to lose half of its value through its forget gate, or its like."
        y_label = f"half-life in {result['unit']}s"
        blocks.append(line_chart("Half-lives", lines, "% of the units", y_label, log_y=True, caption=caption))
    if saturation:
        rows = [
            [one["layer"], one["gate"], one["mean"], 100 * one["shut"], 100 * one["open"]]
            for one in saturation
        ]
        caption = "Saturation: the share of all units and steps at which a gate is below 0.1, or above 0.9."
        blocks.append(Table(["layer", "gate", "mean", "% shut", "% open"], rows, caption, narrow=True))
    return Section("Gates", blocks)


def units_section(result: Result) -> Section:
    units = result["units"]
    blocks: list[Block] = [
        f"Layer {units['layer']}, reading your data from step {units['at']:,}. A map's rows are {len(units['units'])} "
        "units, from the one that changes most slowly, at the top, to the quickest."
    ]
    for at, (unit, values) in enumerate(units["slowest"].items() if units["text"] else ()):
        centred = np.array(values) - np.median(values)
        pieces = list(zip(units["text"], (centred / (np.abs(centred).max() or 1)).tolist(), strict=True))
        if at == 0:
            caption = "Blue is above the unit's usual value, and orange below."
            blocks.append(Shaded(f"Unit {unit}, the slowest", pieces, caption))
        else:
            blocks.append(Shaded(f"Unit {unit}, the next slowest", pieces))
    if units["series"]:
        series = {name: np.array(values) for name, values in units["series"].items()}
        lines = [
            Line(name, units["at"] + np.arange(len(one)), (one - one.mean()) / (one.std() or 1))
            for name, one in series.items()
        ]
        blocks.append(line_chart("The input", lines, "step", "standardised", wide=True))
    return Section("Units at work", blocks + [_heat_map(one, units) for one in units["maps"]])


def _heat_map(one: dict[str, Any], units: dict[str, Any]) -> Chart:
    from matplotlib.colors import LinearSegmentedColormap

    values = np.nan_to_num(np.array(one["values"], float), posinf=0, neginf=0)
    names = [_visible(piece) for piece in (units["text"] or ())][: values.shape[1]]
    upright = all(len(name) == 1 for name in names)
    values = values if upright else values[:, :56]  # words stand on end, and need more room
    reach = float(np.quantile(np.abs(values), 0.99)) or 1.0
    if one["gate"]:
        title, low, high, shades = f"The gate {one['name']}", 0.0, 1.0, ["white", COLOURS[0]]
    else:
        title = "The values of the output" if one["name"] == "output" else f"The values of {one['name']}"
        low, high, shades = -reach, reach, [COLOURS[1], "white", COLOURS[0]]
    colours = LinearSegmentedColormap.from_list("", shades)
    (height, width), first = values.shape, units["at"]

    def draw(axes: Any) -> None:
        edges = (first - 0.5, first + width - 0.5, height, 0)
        image = axes.imshow(
            values, colours, vmin=low, vmax=high, aspect="auto", interpolation="none", extent=edges
        )
        axes.figure.colorbar(image, pad=0.01, fraction=0.025, aspect=14).outline.set_visible(False)
        axes.set(yticks=[], ylabel="units")
        if names:
            axes.set_xticks(
                first + np.arange(width),
                names[:width],
                rotation=0 if upright else 90,
                family="monospace",
                color=INK,
                size=9,
            )
            axes.tick_params(axis="x", length=0)
        else:
            label_axis(axes, "x", "step")

    return chart(title, draw, wide=True, height=2.0 if upright else 2.7)


def _visible(piece: str) -> str:
    text = piece.strip(" ") or " "
    return clipped("".join(_BLANKS.get(c, "?" if unicodedata.category(c) == "Cc" else c) for c in text), 12)
