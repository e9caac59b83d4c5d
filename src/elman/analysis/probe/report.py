"""The page of `elman probe`."""

from __future__ import annotations

import os
import unicodedata
from typing import Any

import numpy as np

from elman.analysis.probe.gradient import FADED
from elman.analysis.probe.recall import SURVIVES
from elman.analysis.probe.verdict import GUIDE, history_unit, remembered, shown_rate
from elman.analysis.report.charts import COLOURS, INK, Line, chart, clipped, label_axis, line_chart
from elman.analysis.report.page import Block, Chart, Section, Shaded, Table, write_page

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
        caption = (
            "How long a unit takes to lose half of its value through its forget gate, or the equivalent."
        )
        y_label = f"half-life in {result['unit']}s"
        blocks.append(line_chart("Half-lives", lines, "% of the units", y_label, log_y=True, caption=caption))
    if saturation:
        rows = [
            [one["layer"], one["gate"], one["mean"], 100 * one["shut"], 100 * one["open"]]
            for one in saturation
        ]
        caption = "Saturation: the share of all units and steps at which a gate is below 0.1, or above 0.9."
        blocks.append(Table(["layer", "gate", "mean", "% closed", "% open"], rows, caption, narrow=True))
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
    values = values if upright else values[:, :56]  # words stand on end, and need more space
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


_MAX_LINES, _MAX_COLUMNS = 6, 12


def write(path: str | os.PathLike[str], result: Result, subtitle: str = "") -> None:
    sections = [
        make(result) for make in (_recall, _use, _columns, _gradient, _item, gates_section, units_section)
    ]
    write_page(
        path,
        "What this model remembers",
        [*result["verdict"].split("\n"), GUIDE],
        [section for section in sections if section.blocks],
        subtitle=subtitle,
        figures=_headline(result),
    )


def _headline(result: Result) -> dict[str, Any]:
    def tile(value: int | str | None, label: str) -> dict[str, Any]:
        return {f"{result['unit']}{'' if value == 1 else 's'} {label}": value}

    def more(key: str) -> str:
        return "+" if use[key] == use["window"] else ""

    recall, use = result["recall"], result["use"]
    used = f"{use['context']:,}{more('context')}" if more("context") else use["context"]
    context = f"over {result['window']:,}" if result["outlasts_window"] else result["effective_context"]
    return {
        **(tile(remembered(result), f"back can be read from the {recall['of']}") if recall else {}),
        **tile(used, "that the answers rest on"),
        f"{history_unit(result)}s of history to give it": f"{result['history']:,}{more('needed')}",
        **tile("explodes" if result["explodes"] else context, "until the gradient is 1%"),
        "gamma, the gradient's decay per step": shown_rate(result["gamma"]),
    }


def _recall(result: Result) -> Section:
    recall, back = result["recall"], f"{result['unit']}s back"
    if recall is None:
        return Section("", [])
    kinds = dict(sorted(recall["kinds"].items(), key=lambda pair: -pair[1]["survives"]))
    each = [
        Line(clipped(name, 18), kind["distances"], 100 * np.array(kind["share"]))
        for name, kind in [*kinds.items()][:_MAX_LINES]
    ]
    by_what = "kind of token" if recall["bits_of"] == "token" else "column"
    blocks: list[Block] = [
        line_chart(
            "Recovered of one earlier input",
            [Line("", recall["distances"], recall["bits"])],
            back,
            f"bits per {recall['bits_of']}",
            log_x=True,
            y_range=(0, None if any(recall["bits"]) else 1),
            caption=f"By a linear read-out of {recall['features']:,} numbers of the {recall['of']}, scored on "
            "test steps that it was not fitted to. What the current input already tells of the past is not counted.",
        ),
        line_chart(
            f"What survives, by {by_what}",
            each or [Line("", recall["distances"], 100 * np.array(recall["share"]))],
            back,
            "% recovered",
            log_x=True,
            y_range=(-2, 103),
            levels={"": 100 * SURVIVES},
            caption="As a share of what there is to recover. An input is held well while half of that is left, "
            "and survives while a tenth is: the dotted level.",
        ),
    ]
    if len(kinds) > 1:
        rows = [[name, one["held"], one["survives"], one["bits"][0]] for name, one in kinds.items()]
        blocks.append(Table([by_what, "held well to", "survives to", "bits at 1 back"], rows))
    return Section(f"What the {recall['of']} holds", blocks)


def _use(result: Result) -> Section:
    use, unit = result["use"], result["unit"]

    def line(label: str, points: list[dict[str, float]]) -> Line:
        count, loss, error = (np.array([one[key] for one in points]) for key in ("last", "loss", "error"))
        return Line(label, count, loss, band=(loss - 2 * error, loss + 2 * error))

    chart = line_chart(
        "Loss with only the latest inputs intact",
        [line("older ones dropped", use["kept"]), line("older ones shuffled", use["shuffled"])],
        f"{unit}s kept",
        use["loss_name"],
        log_x=True,
        levels={"": use["loss"]} if np.isfinite(use["loss"]) else None,
        marks={f"rests on {use['context']:,}": use["context"]},
        caption=f"On {use['cases']:,} answers of the data given. The dotted level is the loss with "
        f"{use['window']:,} {unit}s, and a band is two standard errors of the rise from it.",
    )
    shuffled = {one["last"]: one["loss"] for one in use["shuffled"]}
    kept = [one for one in use["kept"] if one["last"].bit_count() == 1 and one["last"] < use["window"]]
    rows = [[one["last"], one["loss"], shuffled.get(one["last"])] for one in kept]
    table = Table(
        [f"{unit}s kept", "older dropped", "older shuffled"],
        [*rows, [use["window"], use["loss"], None]],
        narrow=True,
    )
    return Section("What the answers use", [chart, table])


def _columns(result: Result) -> Section:
    columns = (result["columns"] or [])[:_MAX_COLUMNS]
    if len(columns) < 2:
        return Section("", [])

    def draw(axes: Any) -> None:
        places = np.arange(len(columns))
        sizes, errors = (
            np.nan_to_num([one[key] for one in columns], posinf=0) for key in ("importance", "error")
        )
        axes.barh(places, sizes.clip(0), 0.7, xerr=2 * errors, color=COLOURS[0], ecolor=INK)
        axes.set_yticks(places, [clipped(one["name"], 24) for one in columns], parse_math=False)
        axes.set(
            ylim=(len(columns) - 0.5, -0.5), xlim=(0, None), xlabel=f"rise in {result['use']['loss_name']}"
        )
        axes.grid(False, axis="y")

    rows = [[one["name"], 100 * one["share"], one["reach"]] for one in columns]
    caption = (
        "A column's values are swapped with those of another stretch of the data. Columns that move together stand "
        "in for one another, so each may seem to matter little. Swapping it further back does under 5% of that harm."
    )
    table = Table(
        ["column", "% of the rise", f"used up to {result['unit']}s back"], rows, caption, narrow=True
    )
    return Section("Which columns matter", [chart("Permutation importance", draw), table])


def _gradient(result: Result) -> Section:
    gradient, back = result["gradient"], f"{result['unit']}s back"
    context, norm = result["effective_context"], np.array(gradient["norm"])
    count = len(norm) if context is None else min(len(norm), max(9, 2 * context))
    k, norm = np.arange(count), norm[:count]
    lines = [Line("measured", k, norm, band=(gradient["low"][:count], gradient["high"][:count]))]
    states = {name: np.array(curve[:count]) for name, curve in gradient["by_state"].items()}
    gamma, bound = result["gamma"], gradient["bound"]
    with np.errstate(over="ignore"):
        if gamma and result["decay"] != "cliff":
            fitted = (norm > 0) & (k < (context or count))
            start = np.exp(np.mean(np.log(norm[fitted]) - k[fitted] * np.log(gamma)))
            lines.append(Line(f"fit, gamma = {shown_rate(gamma)}", k, start * gamma**k, dashed=True))
        if bound:
            start = list(states.values())[-1][0]
            lines.append(Line("Elman bound", k, start * bound["rate"] ** k, dashed=True, colour=2))
    if gradient["any_path"]:
        lines.append(Line("by any path", k, gradient["any_path"][:count], colour=3))
    caption = _gradient_caption(gradient)
    highest = max(1.0, *norm, *(gradient["any_path"] or ())[:count])
    options: dict[str, Any] = {
        "log_y": True,
        "y_range": (min(3e-3, max(1e-6, norm.min() / 3)), highest * (10 if bound else 2)),
        "levels": {f"{FADED:.0%}": FADED},
    }
    title, size = f"The gradient that reaches the {gradient['of']}", "norm, against 0 back"
    marks = {f"{context:,}": context} if context and context < count else None
    blocks: list[Block] = [line_chart(title, lines, back, size, marks=marks, caption=caption, **options)]
    if len(states) > 1:
        each = [Line(name, k, curve) for name, curve in [*states.items()][-8:]]
        blocks.append(line_chart("In each state", each, back, size, **options))
    return Section("How far the gradient reaches", blocks)


def _gradient_caption(gradient: Result) -> str:
    caption = f"The mean of {gradient['cases']:,} answers; the band holds 8 in 10 of them."
    if bound := gradient["bound"]:
        caption += (
            f" The bound on layer {bound['layer']} falls each step by its matrix's largest singular value, "
            f"{bound['sigma_max']:.3g}, times the steepest slope, {bound['slope']:g}. On this data the mean slope "
            f"is {bound['mean_slope']:.2f}."
        )
    if gradient["any_path"]:
        caption += " Pooling and attention are the paths that bypass the state."
    return caption


def _item(result: Result) -> Section:
    item = result["item"]
    old, effect = f"{item['item']!r:.40}", np.array(item["effect"])
    change = f"{old} becomes {item['to']!r:.40}" if item["to"] else f"{old} is raised by a standard deviation"
    shown = effect[: max(16, 2 * item["lasts"])]
    blocks: list[Block] = [
        line_chart(
            f"Its effect on {item['on']}",
            [Line("", np.arange(len(shown)), shown)],
            f"{result['unit']}s later",
            item["measure"],
            y_range=(0, None if item["peak"] else 1),
            caption=f"At step {item['at']:,}, {change}. All else stays as it was.",
        )
    ]
    if item["text"]:
        first, end = item["text_item"]
        tints = [0.0] * first + [-1.0] * (end - first) + np.sqrt(effect[1:] / (item["peak"] or 1)).tolist()
        caption = f"The item is orange. The bluer a later {result['unit']}, the more {item['on']} moves on reading it."
        blocks.append(Shaded("Where it is felt", list(zip(item["text"], tints, strict=False)), caption))
    return Section("One changed input", blocks)
