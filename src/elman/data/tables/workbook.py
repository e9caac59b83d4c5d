"""One sheet of an Excel workbook, as CSV, so that its titles, footers and dates are found as in any other file."""

from __future__ import annotations

import csv
import datetime as dt
import io
import logging
import re
import warnings
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from elman.data.sources import FilePath
from elman.data.tables.layout import NO_DELIMITER, SAMPLE_ROWS, lacking
from elman.data.tables.numbers import BadCell, read_numbers
from elman.data.tables.table import Table, list_columns
from elman.errors import ElmanError

log = logging.getLogger("elman")
Grid = list[list[Any]]
MAX_BYTES = 1 << 30  # unpacked. A full sheet of a million rows and twenty columns takes less
# openpyxl tells of these only if it holds every cell as an object, or reads the sheet a second time.
_MERGED_DOWN = re.compile(rb'mergeCell ref="([A-Z]{1,3})([1-9][0-9]{0,6}):\1([0-9]{1,7})"')
_FORMULA = re.compile(rb'<c r="([A-Z]+)([0-9]+)"([^<>]*)><f[^<>]*?(?:/>|>[^<]*</f>)(?:<v>([^<]*)</v>)?')
_LINE_BREAK = re.compile(r"[\r\n]+")
_MARKED = re.compile(r"[0-9][.,]|[.,][0-9]")
_STRICT = b"http://purl.oclc.org/ooxml/"
_EPOCH = dt.datetime(2000, 1, 1)


class Sheet(NamedTuple):
    csv: str  # a row keeps its number as its line's
    path: FilePath
    uncomputed: dict[int, str]  # by row, a cell whose formula has no value
    typed: set[str]  # the numbers with a decimal mark that are stored as text

    def restored(self, table: Table) -> Table:
        """The table that was read from `csv`, with the sheet's own numbers as floats, whose mark is in no doubt."""
        # Only the rows of data count: a total below them may well be left uncomputed.
        if rows := np.intersect1d(table.lines, list(self.uncomputed)).tolist():
            raise ElmanError(
                f"{self.path} has formulas that were not computed, as in {self.uncomputed[rows[0]]}. "
                "Open it in a spreadsheet and save it, which computes them."
            )
        columns = dict(table.columns)
        for name, cells in table.columns.items() if table.delimiter in (",", NO_DELIMITER) else ():
            if (np.strings.find(cells, ".") >= 0).any() and self.typed.isdisjoint(cells):
                with suppress(BadCell):
                    columns[name] = read_numbers(cells, ".", "", ())
        return replace(table, columns=columns)


def read_sheet(path: FilePath, name: str | None, columns: Sequence[str] = (), insist: bool = True) -> Sheet:
    """The sheet of this name, or else the only one that holds a table with these `columns`.

    A model's saved name need not be in a later workbook, and so does not `insist`.
    """
    try:
        with zipfile.ZipFile(path) as archive:
            _check_archive(archive, path)
        with (
            open(path, "rb") as file,
            warnings.catch_warnings(action="ignore"),
        ):  # of styles that openpyxl drops
            return _read(file, path, name, columns, insist)
    except ElmanError:
        raise
    except OSError as error:
        raise ElmanError(f"Cannot read {path}: {error.strerror or error}.") from error
    except Exception as error:  # each layer of the format raises errors of its own
        raise ElmanError(
            f"{path} is not a workbook that can be read ({error!s:.80}). If it has a password, save it without; "
            "if it is text, end its name in .csv."
        ) from error


def _check_archive(archive: zipfile.ZipFile, path: FilePath) -> None:
    if (size := sum(part.file_size for part in archive.infolist())) > MAX_BYTES:
        raise ElmanError(f"{path} unpacks to {size:,} bytes, and the limit is {MAX_BYTES:,}. Save it as CSV.")
    if _STRICT in archive.read("xl/workbook.xml"):
        raise ElmanError(
            f"{path} is saved as Strict Open XML, which is not read. Save it as an Excel Workbook."
        )


def _read(
    file: io.BufferedReader, path: FilePath, name: str | None, columns: Sequence[str], insist: bool
) -> Sheet:
    from openpyxl import load_workbook

    book = load_workbook(file, read_only=True, data_only=True)
    for sheet in book.worksheets:
        sheet.reset_dimensions()  # some programs write a wrong size
    named = [sheet for sheet in book.worksheets if name and sheet.title.casefold() == name.casefold()]
    if name and insist and not named:
        raise ElmanError(f"--sheet is {name!r:.80}, but {path} has {list_columns(book.sheetnames)}.")
    sheet = named[0] if named else _only_table(book.worksheets, path, columns)
    rows = list(map(_trimmed, sheet.iter_rows(values_only=True)))
    with sheet._get_source() as part:
        xml = part.read()
    formulas = _FORMULA.findall(xml)
    # XlsxWriter saves every formula with the value 0, and asks the spreadsheet to compute them.
    zeroed = book.calculation and book.calculation.fullCalcOnLoad and all(one[3] == b"0" for one in formulas)
    uncomputed = {}
    for column, row, attributes, value in formulas:
        if zeroed or not (value or b't="str"' in attributes):
            uncomputed[int(row)] = (column + row).decode()
    _fill_merged(rows, xml)
    texts = (cell for row in rows for cell in row if isinstance(cell, str))
    return Sheet(_as_csv(rows), path, uncomputed, {text.lstrip() for text in texts if _MARKED.search(text)})


def _only_table(sheets: list[Any], path: FilePath, columns: Sequence[str]) -> Any:
    """Sheets that are hidden or empty never count, and nor do notes beside a table."""
    tops = {sheet: _top(sheet) for sheet in sheets if sheet.sheet_state == "visible"}
    shown = left = [sheet for sheet, rows in tops.items() if rows]
    for test in (
        lambda rows: sum(len(row) > 1 or not isinstance(row[0], str) for row in rows) > 1,
        lambda rows: any(not lacking(columns, list(map(str, row))) for row in rows),
    ):
        left = [sheet for sheet in left if test(tops[sheet])] or left
    if not left:
        raise ElmanError(f"Expected rows of data in {path}, but it has none.")
    if len(left) > 1:
        titles = list_columns([sheet.title for sheet in left])
        raise ElmanError(f"{path} has tables on several sheets: {titles}. Name the one to read with --sheet.")
    if len(shown) > 1:
        log.warning(f"Of the {len(shown)} sheets in {path}, {left[0].title!r:.80} is read. See --sheet.")
    return left[0]


def _top(sheet: Any) -> Grid:
    rows = ([cell for cell in row if cell is not None] for row in sheet.iter_rows(values_only=True))
    return list(islice(filter(None, rows), SAMPLE_ROWS))


def _trimmed(row: tuple[Any, ...]) -> list[Any]:
    """Without the empty cells at its end: a colour can stretch a row to the sheet's last column."""
    cells = list(row)
    while cells and cells[-1] is None:
        cells.pop()
    return cells


def _fill_merged(rows: Grid, xml: bytes) -> None:
    """A cell that is merged down its column belongs to each row beside it, but only the first holds it."""
    from openpyxl.utils import column_index_from_string

    for letters, first, last in _MERGED_DOWN.findall(xml):
        at = column_index_from_string(letters.decode()) - 1
        top, *below = rows[int(first) - 1 : int(last)] or [[]]
        if at < len(top):
            for row in filter(None, below):
                row += [None] * (at + 1 - len(row))
                row[at] = top[at]


def _as_csv(rows: Grid) -> str:
    width, text = max(map(len, rows), default=0), io.StringIO()
    columns = [_written([row[at] if at < len(row) else None for row in rows]) for at in range(width)]
    csv.writer(text, lineterminator="\n").writerows(
        cells if row or width > 1 else ()
        for row, cells in zip(rows, zip(*columns, strict=True), strict=False)
    )
    return text.getvalue() or "\n"


def _written(column: list[Any]) -> list[Any]:
    from openpyxl.utils.escape import unescape

    times = [cell for cell in column if isinstance(cell, dt.datetime)]
    # A time is a fraction of a day, and one that is added up row by row drifts off its whole seconds.
    rounded = {cell: _to_second(cell) for cell in times}
    near = all(abs((cell - second).total_seconds()) < 0.25 for cell, second in rounded.items())
    if not near or len(set(rounded.values())) < len(rounded) / 2:
        rounded = {cell: cell for cell in times}
    # Excel has no dates without a time.
    dated = all(cell.time() == dt.time() for cell in rounded.values())
    # Durations are seconds, unless they can all be times of day.
    spans = [cell.total_seconds() for cell in column if isinstance(cell, dt.timedelta)]
    clock = all(0 <= span <= 86_400 and span % 1 == 0 for span in spans)

    def written(cell: Any) -> Any:
        if isinstance(cell, str):
            return _LINE_BREAK.sub(" ", unescape(cell).replace("\0", ""))
        if isinstance(cell, dt.datetime):
            return rounded[cell].date() if dated else rounded[cell]
        if isinstance(cell, dt.timedelta):
            minutes, second = divmod(round(cell.total_seconds()), 60)
            return f"{minutes // 60:02}:{minutes % 60:02}:{second:02}" if clock else cell.total_seconds()
        return cell

    return list(map(written, column))


def _to_second(time: dt.datetime) -> dt.datetime:
    return _EPOCH + dt.timedelta(seconds=round((time - _EPOCH).total_seconds()))
