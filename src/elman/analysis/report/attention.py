"""Draws where in its source a model looked as it wrote each token."""

from __future__ import annotations

import logging
import math
import os
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from elman.analysis.report.charts import COLOURS, figure_writer

if TYPE_CHECKING:
    from elman.tasks.translate.translator import AttentionMap

log = logging.getLogger("elman")
_CELL, _WIDEST = 0.19, 20  # inches
_MOST_LABELS = 60


def attention_plotter(path: str | os.PathLike[str]) -> Callable[[list[AttentionMap]], None]:
    """What draws attention maps into this file."""
    write = figure_writer(path, _figure)

    def draw(maps: list[AttentionMap]) -> None:
        with warnings.catch_warnings(record=True) as caught:  # matplotlib gives one for each character
            warnings.simplefilter("always")
            write(maps)
        if any("missing from font" in str(one.message) for one in caught) and str(path)[-3:].lower() != "svg":
            log.warning(f"The font in {path} lacks some of these characters. An .svg file shows any script.")

    return draw


def _figure(maps: list[AttentionMap]) -> Any:
    from matplotlib.colors import LinearSegmentedColormap, PowerNorm
    from matplotlib.figure import Figure

    rows, columns = (min(_MOST_LABELS, max(one.weights.shape[axis] for one in maps)) for axis in (0, 1))
    width, height = 1.3 + _CELL * max(columns, 8), 1.5 + _CELL * max(rows, 8)
    down = math.ceil(len(maps) / min(3, max(1, _WIDEST // width)))
    across = math.ceil(len(maps) / down)
    figure = Figure((1 + across * width, down * height), dpi=120, layout="constrained")
    shades = LinearSegmentedColormap.from_list("attention", ["white", COLOURS[0], "#04243d"])
    scale = PowerNorm(0.6, 0, 1)  # a long line spreads its attention thinly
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
    places = range(0, len(tokens), math.ceil(len(tokens) / _MOST_LABELS))
    return places, ["".join(filter(str.isprintable, tokens[at]))[:20] for at in places]
