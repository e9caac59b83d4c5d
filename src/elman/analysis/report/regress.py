"""Draws a regression model's predictions over the true values."""

from __future__ import annotations

import math
import os
from collections.abc import Callable
from itertools import product
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from elman.analysis.report.charts import COLOURS, INK, plotter

if TYPE_CHECKING:
    from elman.data.tables import Rows
    from elman.tasks.regress.regressor import Data

_MAX_PANELS = 6
_MAX_ROWS = 1_500  # in a panel: the latest, since more would be a blur


class Panel(NamedTuple):
    title: str
    times: np.ndarray
    predicted: np.ndarray
    actual: np.ndarray | None


def panel_plotter(path: str | os.PathLike[str]) -> Callable[[list[Panel]], None]:
    return plotter(path, _figure)


def series_plotter(path: str | os.PathLike[str]) -> Callable[[list[str], Data, np.ndarray, Rows], None]:
    """Returns a function that draws a table's first few series and targets, each from its place in `firsts`."""
    save = panel_plotter(path)

    def draw(targets: list[str], data: Data, outputs: np.ndarray, firsts: Rows) -> None:
        line, panels = data.line, []
        shown = np.flatnonzero(firsts < line.bounds[1:])[:_MAX_PANELS]
        for series, at in [*product(shown, range(len(targets)))][:_MAX_PANELS]:
            places = np.arange(firsts[series], line.bounds[series + 1])
            cut = f", the last {_MAX_ROWS:,} of {len(places):,} rows" * (len(places) > _MAX_ROWS)
            places = places[-_MAX_ROWS:]
            times = line.times.values[line.rows[places]] if line.times else places - line.starts[series] + 1
            title = (targets[at] + f" in series {line.name(series)}" * bool(line.ids[series]))[:60] + cut
            actual = data.actual[places, at] if data.actual.size else None
            panels.append(Panel(title, times, outputs[places, at], actual))
        save(panels)

    return draw


def _figure(panels: list[Panel]) -> Any:
    from matplotlib.figure import Figure

    across = 1 if len(panels) < 4 else 2
    down = math.ceil(len(panels) / across)
    figure = Figure((9 + 4 * (across - 1), 1.6 + 2.2 * down), dpi=120, layout="constrained")
    for at, (title, times, predicted, actual) in enumerate(panels, 1):
        axes = figure.add_subplot(down, across, at)
        if actual is not None:
            gaps = np.pad(np.isnan(actual), 1, constant_values=True)
            alone = ~gaps[1:-1] & gaps[:-2] & gaps[2:]  # no line would show these
            look = {"marker": "." if alone.any() else "", "markevery": alone, "markersize": 7}
            axes.plot(times, actual, color=INK, linewidth=1.0, label="actual", **look)
        axes.plot(times, predicted, color=COLOURS[1], linewidth=1.4, label="predicted")
        axes.set_title(title, fontsize=11)
        axes.grid(axis="y")
        axes.margins(x=0.01)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    return figure
