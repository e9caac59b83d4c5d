"""Draws forecasts: history, forecast and interval."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

import numpy as np

from elman.analysis.report.charts import COLOURS, INK, plotter

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from elman.tasks.forecast.prediction import Chart

_PAST, _FUTURE = INK, COLOURS[0]
_FEW_POINTS = 20  # below this, each has a dot
_MAX_NAMED_BANDS = 4


def forecast_plotter(path: str | os.PathLike[str]) -> Callable[[list[Chart]], None]:
    """Returns a function that draws forecasts into this file."""
    return plotter(path, _figure)


def _figure(charts: list[Chart]) -> Any:
    from matplotlib.figure import Figure

    across = 1 if len(charts) < 4 else 2
    down = math.ceil(len(charts) / across)
    figure = Figure((9 + 4 * (across - 1), 1.6 + 2.2 * down), dpi=120, layout="constrained")
    events = list(dict.fromkeys(name for chart in charts for name, _ in chart.events))
    for at, chart in enumerate(charts):
        _draw(figure.add_subplot(down, across, at + 1), chart, events)
    entries = (zip(*axes.get_legend_handles_labels(), strict=True) for axes in figure.axes)
    legend = {label: handle for each in entries for handle, label in each}
    figure.legend(legend.values(), legend, loc="outside lower center", ncols=6)
    return figure


def _draw(axes: Axes, chart: Chart, events: Sequence[str] = ()) -> None:
    """`events` are the names of all the figure's, so that each has one colour throughout."""
    past, future = (_local_times(times) for times in (chart.past_times, chart.future_times))
    _draw_line(
        axes, past, chart.history, color=_PAST, linewidth=1.1, label="actual" if chart.backtest else "history"
    )
    _draw_line(axes, future, chart.forecast, color=_FUTURE, linewidth=1.6, label="forecast")
    _draw_bands(axes, future, {0.5: chart.forecast} | chart.quantiles)
    if not chart.backtest:
        axes.axvline(past[-1], color=_PAST, linewidth=0.6, linestyle=":")
    for row, (name, times) in enumerate(chart.events):
        colour = COLOURS[1 + events.index(name) % (len(COLOURS) - 1)]
        look: dict[str, Any] = {"color": colour, "transform": axes.get_xaxis_transform()}
        axes.plot(
            _local_times(times),
            [0.03 + 0.05 * row] * len(times),
            "^",
            markersize=5,
            label=f" {name:.30}",
            **look,
        )
        axes.vlines(_local_times(times), 0, 1, linewidth=0.6, alpha=0.35, zorder=0.5, **look)
    axes.set_title(chart.title[:80], fontsize=11)
    axes.grid(axis="y")
    axes.margins(x=0.01, y=0.05 + 0.05 * len(chart.events))


def _draw_line(axes: Axes, times: Any, values: np.ndarray, **look: Any) -> None:
    """A value between two gaps has no line to show it, and so has a dot."""
    gaps = np.pad(np.isnan(values), 1, constant_values=True)
    dotted = ~gaps[1:-1] & ((gaps[:-2] & gaps[2:]) | (len(values) < _FEW_POINTS))
    axes.plot(times, values, marker="." if dotted.any() else "", markevery=dotted, **look)


def _draw_bands(axes: Axes, times: Any, curves: dict[float, np.ndarray]) -> None:
    """From the outside in, each darker than the last. A quantile without a partner is paired with the median."""
    from matplotlib.colors import to_rgb

    lows = sorted(level for level in curves if level < 0.5)
    highs = sorted((level for level in curves if level > 0.5), reverse=True)
    bands = list(zip_longest(lows, highs, fillvalue=0.5))
    for at, (low, high) in enumerate(bands):
        # Solid tints, under the grid: where transparent ones overlap, they no longer match the legend.
        tint = 1 - (0.18 + 0.4 * at / len(bands)) * (1 - np.array(to_rgb(_FUTURE)))
        named = at % math.ceil(len(bands) / _MAX_NAMED_BANDS) == 0
        label = f"{100 * low:g}% to {100 * high:g}%" if named else None
        look: dict[str, Any] = {"color": tuple(tint), "zorder": 0, "label": label}
        if len(times) == 1:
            axes.vlines(times, curves[low], curves[high], linewidth=6, **look)
        else:
            axes.fill_between(times, curves[low], curves[high], linewidth=0, **look)


def _local_times(times: Any) -> Any:
    """matplotlib would label zoned times in UTC."""
    return times.tz_localize(None) if getattr(times, "tz", None) else times
