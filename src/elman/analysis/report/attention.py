"""Draws attention maps: the weight on each source token as each output token was decoded."""

from __future__ import annotations

import math
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from elman.analysis.report.charts import COLOURS, plotter

if TYPE_CHECKING:
    from elman.tasks.translate.translator import AttentionMap

_CELL, _WIDEST = 0.19, 20  # inches
_MAX_LABELS = 60


def attention_plotter(path: str | os.PathLike[str]) -> Callable[[list[AttentionMap]], None]:
    """Returns a function that draws attention maps into this file."""
    return plotter(path, _figure)


def _figure(maps: list[AttentionMap]) -> Any:
    from matplotlib.colors import LinearSegmentedColormap, PowerNorm
    from matplotlib.figure import Figure

    rows, columns = (min(_MAX_LABELS, max(one.weights.shape[axis] for one in maps)) for axis in (0, 1))
    width, height = 1.3 + _CELL * max(columns, 8), 1.5 + _CELL * max(rows, 8)
    down = math.ceil(len(maps) / min(3, max(1, _WIDEST // width)))
    across = math.ceil(len(maps) / down)
    figure = Figure((1 + across * width, down * height), dpi=120, layout="constrained")
    shades = LinearSegmentedColormap.from_list("attention", ["white", COLOURS[0], "#04243d"])
    scale = PowerNorm(0.6, 0, 1)  # a long line's weights are all small
    for at, one in enumerate(maps):
        axes = figure.add_subplot(down, across, at + 1)
        image = axes.imshow(one.weights, cmap=shades, norm=scale, aspect="auto", interpolation="nearest")
        upright = max(map(len, one.source[:-1]), default=0) <= 2
        axes.set_xticks(*_ticks(one.source), rotation=0 if upright else 90)
        axes.set_yticks(*_ticks(one.output))
        axes.tick_params(length=0, labelsize=9.5)
        axes.spines[:].set(visible=True, color="#c9ced6")
        axes.set(title=f"Line {one.line}", xlabel="source", ylabel="output")
    figure.colorbar(image, ax=figure.axes, shrink=0.7 / down, aspect=15, label="share of attention")
    return figure


def _ticks(tokens: list[str]) -> tuple[range, list[str]]:
    if any(
        len(token) > 1 and token[0] == " " for token in tokens
    ):  # subwords: a hyphen marks a word's later ones
        tokens = [tokens[0], *("-" + token if token[:1].isalnum() else token for token in tokens[1:])]
    places = range(0, len(tokens), math.ceil(len(tokens) / _MAX_LABELS))
    return places, ["".join(filter(str.isprintable, tokens[at]))[:20] for at in places]
