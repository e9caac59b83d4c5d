"""The first sheet of an Excel workbook that shows any data."""

from __future__ import annotations

import csv
import datetime as dt
import io
import logging
import re
import warnings
import zipfile
from typing import Any

from elman.data.sources import FilePath
from elman.errors import ElmanError

log = logging.getLogger("elman")
Rows = list[list[Any]]
MAX_BYTES = 1 << 30  # unpacked. A full sheet of a million rows and twenty columns takes less
# openpyxl tells of these only if it holds every cell as an object, or reads the sheet a second time.
_MERGED_DOWN = re.compile(rb'mergeCell ref="([A-Z]{1,3})([1-9][0-9]{0,6}):\1([0-9]{1,7})"')
_UNCOMPUTED = re.compile(rb'<c r="([A-Z]+[0-9]+)"(?: s="[0-9]+")?><f[^<>]*>[^<]*</f>(?:<v ?/>|<v></v>)?</c>')
_LINE_BREAK = re.compile(r"(_x000D_)?[\r\n]+|_x000D_")  # Excel's escape for a carriage return


def as_csv(path: FilePath) -> str:
    """A formula gives the value that was saved with it. A row keeps its number as its line's."""
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(part.file_size for part in archive.infolist())
        if size > MAX_BYTES:
            raise ElmanError(
                f"{path} unpacks to {size:,} bytes, and the limit is {MAX_BYTES:,}. Save it as CSV."
            )
        with warnings.catch_warnings(action="ignore"):  # of styles that openpyxl drops
            return _text(_read(path))
    except ElmanError:
        raise
    except OSError as error:
        raise ElmanError(f"Cannot read {path}: {error.strerror or error}.") from error
    except Exception as error:  # each layer of the format raises errors of its own
        raise ElmanError(
            f"{path} is not a workbook that can be read ({error!s:.80}). If it has a password, save it without; "
            "if it is text, end its name in .csv."
        ) from error


def _read(path: FilePath) -> Rows:
    from openpyxl import load_workbook

    with open(path, "rb") as file:
        sheets = [*filter(_shows_data, load_workbook(file, read_only=True, data_only=True).worksheets)]
        if not sheets:
            raise ElmanError(f"Expected rows of data in {path}, but it has none.")
        rows = list(map(_trimmed, sheets[0].iter_rows(values_only=True)))
        with sheets[0]._get_source() as part:
            xml = part.read()
    if len(sheets) > 1:
        log.warning(
            f"{path} has {len(sheets)} sheets, and only the first is read: {sheets[0].title!r:.80}. "
            "To use another, move it to the front."
        )
    if uncomputed := _UNCOMPUTED.search(xml):
        log.warning(
            f"{path} has formulas without values, as in {uncomputed[1].decode()}, and those cells are read as "
            "empty. To compute them, open it in a spreadsheet and save it."
        )
    _fill_merged(rows, xml)
    return rows


def _shows_data(sheet: Any) -> bool:
    sheet.reset_dimensions()  # some programs write a wrong size
    return sheet.sheet_state == "visible" and any(map(_trimmed, sheet.iter_rows(values_only=True)))


def _trimmed(row: tuple[Any, ...]) -> list[Any]:
    """Without the empty cells at its end: a colour can stretch a row to the sheet's last column."""
    cells = list(row)
    while cells and cells[-1] is None:
        cells.pop()
    return cells


def _fill_merged(rows: Rows, xml: bytes) -> None:
    """A cell that is merged down its column belongs to each row beside it, but only the first holds it."""
    from openpyxl.utils import column_index_from_string

    for letters, first, last in _MERGED_DOWN.findall(xml):
        at = column_index_from_string(letters.decode()) - 1
        top, *below = rows[int(first) - 1 : int(last)] or [[]]
        if at < len(top):
            for row in filter(None, below):
                row += [None] * (at + 1 - len(row))
                row[at] = top[at]


def _text(rows: Rows) -> str:
    # Excel has no dates without a time: a column has times only if one of them is not midnight.
    timed = {
        at
        for row in rows
        for at, cell in enumerate(row)
        if isinstance(cell, dt.datetime) and cell.time() != dt.time()
    }

    def written(at: int, cell: Any) -> Any:
        if isinstance(cell, str):
            return _LINE_BREAK.sub(" ", cell)
        return cell.date() if isinstance(cell, dt.datetime) and at not in timed else cell

    while not rows[-1]:
        rows.pop()
    width, text = max(map(len, rows)), io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [written(at, cell) for at, cell in enumerate(row)] + [None] * (width - len(row)) for row in rows
    )
    return text.getvalue()
