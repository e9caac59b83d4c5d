"""The chart style, the charts that pages are made of, and the files that `--plot` writes."""

from __future__ import annotations

import io
import logging
import os
import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from elman.analysis.report.page import Chart
from elman.atomic import replace_file
from elman.errors import ElmanError

log = logging.getLogger("elman")
T = TypeVar("T")
_MISSING_GLYPH = "Glyph .* missing"
INK, MUTED = "#20262e", "#5b6572"
# Distinguishable with red-green colour blindness.
COLOURS = ("#0b6fb8", "#e07b1a", "#1a9674", "#b8508f", "#6b7480", "#56b4e9", "#8a6d00", "#c4372b")

_STYLE = {
    "text.parse_math": False,  # a name such as "cost in $" is not a formula
    "svg.fonttype": "none",  # the browser sets the text, so any script shows and can be searched
    "svg.hashsalt": "elman",
    "font.size": 10.5,
    "text.color": INK,
    "axes.prop_cycle": f"cycler(color={COLOURS})",
    "axes.edgecolor": MUTED,
    "axes.labelcolor": MUTED,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.titlelocation": "left",
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "grid.color": "#e6e9ed",
    "lines.linewidth": 1.8,
    "lines.markersize": 4,
    "legend.frameon": False,
    "legend.fontsize": 10,
    "legend.columnspacing": 1.2,
    "legend.handlelength": 1.6,
    "date.converter": "concise",
}
# In inches. A narrow chart's labels are still 10 pixels high on a phone.
_NARROW, _WIDE = 4.7, 9.8


@dataclass(frozen=True)
class Line:
    label: str  # empty keeps it out of the legend
    x: Any
    y: Any  # None and NaN leave gaps
    dashed: bool = False
    colour: int | None = None  # an index into COLOURS, for lines that belong together
    band: tuple[Any, Any] | None = None  # lower and upper values, shaded


@contextmanager
def style() -> Iterator[None]:
    """Make and save a matplotlib `Figure` within this. The user's own matplotlibrc does not reach it."""
    import matplotlib.style

    with matplotlib.style.context(["default", _STYLE]):
        yield


def chart(
    title: str, draw: Callable[[Any], object], *, caption: str = "", wide: bool = False, height: float = 3.1
) -> Chart:
    """Any chart: `draw` is given matplotlib's axes. `height` is in inches."""
    from matplotlib.figure import Figure

    with style(), warnings.catch_warnings():
        # It is missing from matplotlib's font, not from the browser's.
        warnings.filterwarnings("ignore", _MISSING_GLYPH)
        figure = Figure((_WIDE if wide else _NARROW, height), layout="constrained")
        draw(figure.add_subplot())
        image = io.StringIO()
        figure.savefig(image, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    svg = image.getvalue()
    # Every chart numbers its groups from 1, and a page's ids must differ.
    return Chart(title, re.sub(r'<g id="\w+_\d+"', "<g", svg[svg.index("<svg") :]), caption, wide)


def line_chart(
    title: str,
    lines: Sequence[Line],
    x_label: str,
    y_label: str,
    *,
    log_x: bool = False,
    log_y: bool = False,
    y_range: tuple[float | None, float | None] | None = None,
    levels: Mapping[str, float] | None = None,
    marks: Mapping[str, float] | None = None,
    caption: str = "",
    wide: bool = False,
) -> Chart:
    """`levels` are labelled horizontal rules, such as chance, and `marks` are vertical ones."""

    def draw(axes: Any) -> None:
        drawn = [_draw_line(axes, line, at, log_y) for at, line in enumerate(lines)]
        rule = {"color": MUTED, "linewidth": 0.8, "linestyle": ":"}
        note = {"color": MUTED, "textcoords": "offset points", "fontsize": 10}
        for label, y in (levels or {}).items():
            axes.axhline(y, **rule)
            axes.annotate(label, (1, y), (0, 3), axes.get_yaxis_transform(), ha="right", **note)
        for label, x in (marks or {}).items():
            axes.axvline(x, **rule)
            axes.annotate(label, (x, 1), (0, 2), axes.get_xaxis_transform(), ha="center", **note)
        if y_range:
            axes.set_ylim(*y_range)
        # Last, since the ticks follow the range.
        xs = np.concatenate([[], *(line.x for line in lines)])
        wide_range = len(xs) > 0 and xs.max() > 4 * xs.min()
        label_axis(axes, "x", x_label, log_x and wide_range, whole=not np.mod(xs, 1).any())
        label_axis(axes, "y", y_label, log_y)
        axes.grid(axis="y")
        legend(axes, {line.label: handle for line, handle in zip(lines, drawn, strict=True) if line.label})

    return chart(title, draw, caption=caption, wide=wide, height=3.0 + 0.1 * len(lines))


def bar_chart(
    title: str,
    labels: Sequence[str],
    series: Mapping[str, Sequence[float]],
    value_label: str,
    *,
    stacked: bool = False,
    caption: str = "",
    wide: bool = False,
) -> Chart:
    """Horizontal bars: for each label, a bar of each series, grouped or stacked. Each ends in its value."""
    across = 1 if stacked else max(len(series), 1)

    def draw(axes: Any) -> None:
        rows, ends, drawn = np.arange(len(labels)), np.zeros(len(labels)), {}
        for at, (name, given) in enumerate(series.items()):
            values = np.array(given, float)
            places = rows if stacked else rows + 0.75 * ((at + 0.5) / across - 0.5)
            drawn[name] = axes.barh(places, np.nan_to_num(values), 0.75 / across, ends if stacked else 0)
            ends = ends + np.nan_to_num(values) if stacked else values
            if not stacked or at == len(series) - 1:
                texts = ["" if np.isnan(end) else _tick(float(f"{end:.3g}")) for end in ends]
                axes.bar_label(drawn[name], texts, padding=3, fontsize=10)
        axes.set_yticks(rows, [clipped(label) for label in labels], color=INK)
        axes.tick_params(axis="y", length=0)
        axes.invert_yaxis()
        axes.set_xlim(right=axes.get_xlim()[1] * 1.12)
        label_axis(axes, "x", value_label)
        axes.grid(axis="x")
        legend(axes, drawn if len(drawn) > 1 else {})

    height = 0.9 + len(labels) * (0.12 + 0.2 * across) + 0.15 * len(series)
    return chart(title, draw, caption=caption, wide=wide, height=height)


def label_axis(axes: Any, which: str, label: str, log: bool = False, whole: bool = False) -> None:
    """Names the "x" or "y" axis and gives it plain numbers: matplotlib's own for a log scale are formulas."""
    from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

    axis = getattr(axes, f"{which}axis")
    axis.set_label_text(label)
    if log:
        axes.set(**{f"{which}scale": "log"})
        low, high = axis.get_view_interval()
        if high < 200 * low:
            axis.set_major_locator(LogLocator(subs=(1, 2, 5)) if high > 4 * low else MaxNLocator(5))
        axis.set_minor_formatter(NullFormatter())
    else:
        axis.set_major_locator(
            MaxNLocator(6, steps=[1, 2, 5, 10], integer=whole, min_n_ticks=1 if whole else 2)
        )
    axis.set_major_formatter(FuncFormatter(lambda value, _: _tick(value)))


def legend(axes: Any, handles: Mapping[str, Any]) -> None:
    """A legend below the chart, where it hides no data, in as many columns as fit."""
    if handles:
        labels = [clipped(label, 44) for label in handles]
        columns = max(1, int(axes.figure.get_figwidth() * 12) // (max(map(len, labels)) + 7))
        axes.figure.legend(list(handles.values()), labels, loc="outside lower center", ncols=columns)


def clipped(label: str, length: int = 24) -> str:
    return label if len(label) <= length else label[: length - 1] + "…"


def _draw_line(axes: Any, line: Line, place: int, log_y: bool) -> Any:
    y = np.array(line.y, float)
    y[~np.isfinite(y) | (log_y & (y <= 0))] = np.nan
    colour = COLOURS[(place if line.colour is None else line.colour) % len(COLOURS)]
    if line.band:
        low, high = (np.array(edge, float) for edge in line.band)
        axes.fill_between(line.x, low, high, color=colour, alpha=0.15, linewidth=0)
    marker = "o" if np.isfinite(y).sum() <= 20 and not line.dashed else ""
    return axes.plot(line.x, y, "--" if line.dashed else "-", color=colour, marker=marker)[0]


def _tick(value: float) -> str:
    if abs(value) >= 1e12:
        return f"{value:g}"
    for least, size, letter in ((1e9, 1e9, "G"), (1e6, 1e6, "M"), (1e4, 1e3, "k")):
        if abs(value) >= least:
            return f"{value / size:g}{letter}"
    return f"{value:,g}".replace("e-0", "e-")


def plotter(path: str | os.PathLike[str], make: Callable[[T], Any]) -> Callable[[T], None]:
    """Returns a function that saves the matplotlib figure from `make`, for --plot. A bad suffix is refused now."""
    kind = Path(path).suffix.lower().removeprefix(".")
    if kind not in ("png", "svg", "pdf"):
        raise ElmanError(f"--plot takes a file name that ends in .png, .svg or .pdf, not {path}.")

    def save(content: T) -> None:
        image = io.BytesIO()
        with style(), warnings.catch_warnings(record=True) as caught:
            warnings.filterwarnings("always", _MISSING_GLYPH)  # matplotlib gives one for each character
            make(content).savefig(image, format=kind)
        replace_file(path, image.getvalue())
        if kind != "svg" and any(re.match(_MISSING_GLYPH, str(one.message)) for one in caught):
            log.warning(f"The font in {path} lacks some of these characters. An .svg file shows any script.")

    return save
