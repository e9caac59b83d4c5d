"""One self-contained HTML page: no script, no outside request, and every string escaped.

    with reserve_page(path, data):  # around the work, so that a bad path wastes none
        write_page(path, "Title", ["The finding.", "A detail."], [
            Section("Heading", ["A paragraph.", line_chart(...), Table(["a", "b"], [[1, 2.5]])]),
        ])

The charts come from `elman.analysis.report.charts`.
"""

from __future__ import annotations

import base64
import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import zip_longest
from numbers import Integral, Real
from typing import Any

from elman.atomic import replace_file
from elman.errors import ElmanError
from elman.outputs import reserve

_SUFFIX = re.compile(r"\.html?$", re.IGNORECASE)
_NUMBER = re.compile(r"-?\d[\d,.]*(e[-+]\d+)?")


@dataclass(frozen=True)
class Chart:
    """Consecutive narrow charts share a row on a wide screen. A wide one scrolls."""

    title: str
    svg: str  # the one string that is not escaped: only `charts.chart` makes it
    caption: str = ""
    wide: bool = False


@dataclass(frozen=True)
class Table:
    """Numbers are formatted and right-aligned, and None leaves a cell empty."""

    header: Sequence[str]
    rows: Sequence[Sequence[Any]]
    caption: str = ""
    narrow: bool = False  # it may stand beside a chart

    @property
    def numeric(self) -> list[bool]:
        """Which columns hold numbers, even as text."""
        columns = zip_longest(self.header, *self.rows)
        return [any(_NUMBER.fullmatch(shown(value)) for value in values) for _, *values in columns]


@dataclass(frozen=True)
class Code:
    text: str


@dataclass(frozen=True)
class Image:
    data: bytes
    caption: str = ""
    notes: Sequence[str] = ()  # smaller lines below the caption
    kind: str = "jpeg"

    @property
    def url(self) -> str:
        return f"data:image/{self.kind};base64,{base64.b64encode(self.data).decode()}"


@dataclass(frozen=True)
class Gallery:
    images: Sequence[Image]


@dataclass(frozen=True)
class Shaded:
    """Running text whose pieces are tinted: blue up to 1, and orange down to -1."""

    title: str
    pieces: Sequence[tuple[str, float]]
    caption: str = ""


Block = str | Chart | Table | Code | Gallery | Shaded  # a string is a paragraph


@dataclass(frozen=True)
class Section:
    heading: str
    blocks: Sequence[Block]


@contextmanager
def reserve_page(path: str | os.PathLike[str] | None, *inputs: Any) -> Iterator[None]:
    """Refuses now a page that could not be written after the work, and keeps other runs from it meanwhile.

    `inputs` are the files that it must not replace. A path of None reserves nothing.
    """
    if path is not None and not (isinstance(path, str | os.PathLike) and _SUFFIX.search(os.fspath(path))):
        raise ElmanError(f"--report takes a file name that ends in .html, not {path}.")
    with reserve(path, *inputs, flag="--report"):
        yield


def check_page(path: str | os.PathLike[str], *inputs: Any) -> None:
    """As `reserve_page`, without keeping the lock."""
    with reserve_page(path, *inputs):
        pass


def write_page(
    path: str | os.PathLike[str],
    title: str,
    verdict: str | Sequence[str],
    sections: Sequence[Section],
    *,
    subtitle: str = "",
    figures: Mapping[str, Any] | None = None,
) -> None:
    """Writes the page. The verdict's first sentence stands out; `figures` are a few headline numbers, by label."""
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader("elman.analysis.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"shown": shown, "kind": lambda block: type(block).__name__, "tint": _tint}
    page = environment.get_template("page.html").render(
        title=title,
        subtitle=subtitle,
        verdict=[verdict] if isinstance(verdict, str) else verdict,
        figures=figures or {},
        sections=sections,
    )
    replace_file(path, page.encode(errors="replace"))  # a file's name may hold bytes that are not valid text


def shown(value: Any) -> str:
    """A table's cell: whole numbers with commas, and others to three significant digits."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, Integral):
        return f"{value:,}"
    if isinstance(value, Real):
        number = float(value)
        if math.isnan(number):
            return ""
        if number == 0:
            return "0"
        return f"{number:,.0f}" if 99.95 <= abs(number) < 1e12 else f"{number:#.3g}"
    return "" if value is None else str(value)


def _tint(value: float) -> str:
    strength = min(abs(value), 1.0) if math.isfinite(value) else 0.0
    return f"#{'2f8fd8' if value >= 0 else 'ee8a2f'}{round(200 * strength):02x}"
