"""The page of `elman probe`."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from elman.memory.probe.gradient import FADED
from elman.memory.probe.recall import SURVIVES
from elman.memory.probe.verdict import GUIDE, remembered, shown_rate
from elman.report.charts import Line, clipped, line_chart
from elman.report.page import Block, Section, Shaded, Table, write_page
from elman.report.units import gates_section, units_section

Result = dict[str, Any]
_MAX_LINES = 6


def write(path: str | os.PathLike[str], result: Result, subtitle: str = "") -> None:
    sections = [make(result) for make in (_recall, _use, _gradient, _item, gates_section, units_section)]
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

    recall, use = result["recall"], result["use"]
    used = f"{use['context']:,}+" if use["context"] == use["window"] else use["context"]
    context = f"over {result['window']:,}" if result["outlasts_window"] else result["effective_context"]
    return {
        **(tile(remembered(result), f"back can be read from the {recall['of']}") if recall else {}),
        **tile(used, "that the answers rest on"),
        **tile("explodes" if result["explodes"] else context, "until the gradient is 1%"),
        "gamma, the gradient's decay a step": shown_rate(result["gamma"]),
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
            f"bits a {recall['bits_of']}",
            log_x=True,
            y_range=(0, None if any(recall["bits"]) else 1),
            caption=f"By a linear read-out of {recall['features']:,} numbers of the {recall['of']}, scored on "
            "held-out steps. What the current input already tells of the past is not counted.",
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
        caption=f"On {use['cases']:,} answers. The dotted level is the loss with {use['window']:,} {unit}s, "
        "and a band is two standard errors of the rise from it.",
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
        caption += " The paths past the state are those of pooling or attention."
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
