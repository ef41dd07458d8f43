"""One sheet of an Excel workbook, a row at a time. Needs openpyxl."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any
from zipfile import ZipFile

from ..compat.optional import require
from ..errors import DataError
from .cells import Dialect, Row
from .columns import fold
from .faults import Fault, option, show, show_all
from .layout import SAMPLE_ROWS, TableLayout, choose_layout
from .packed import read_member
from .record import Record
from .source import MAX_COPIES, Source
from .table import read_rows

WORKBOOK = "xl/workbook.xml"
_CELLS = Dialect(",", quote=None)
_MAX_ROWS = 1 << 20
_LOOKED_AT = 300
_ITEM = re.compile(rb"<(?:\w+:)?(?:row|si)[ >]")
_ROW_STYLE = re.compile(rb' (?:ht|customFormat|hidden)="')
# What openpyxl keeps until the end: each shared string, each row's empty element and its style.
_ITEM_BYTES = 150
_ROW_STYLE_BYTES = 250


def read_excel(archive: ZipFile, source: Source) -> Iterator[Record | Fault]:
    openpyxl = require("openpyxl", extra="excel", purpose="Reading an Excel workbook")
    remedy = "Or save the sheet as CSV, which is read in flat memory."
    source.reserve(_cost(archive, source), "its workbook", remedy)
    with _opening(source):
        book = openpyxl.load_workbook(archive.fp, read_only=True, data_only=True, keep_links=False)
    sheets = {sheet.title: sheet for sheet in book.worksheets}
    if wanted := source.options.sheet:
        names = [n for n in sheets if n == wanted] or [n for n in sheets if fold(n) == fold(wanted)]
        if not names:
            raise DataError(
                f"{source.name}: no sheet {show(wanted)} among {show_all(list(sheets))}.",
                f"Name the right one with {option('sheet')}.",
            )
    else:
        names = sorted(sheets, key=lambda name: sheets[name].sheet_state != "visible")
    layouts = {name: _layout(sheets[name], source) for name in names}
    filled = [name for name in names if layouts[name].names]
    if not filled:
        return
    name = max(filled, key=lambda name: (layouts[name].recognised, layouts[name].certain))
    if others := [other for other in filled if other != name]:
        source.note(
            f"the sheet {show(name)} is read, and not {show_all(others)}. "
            f"To choose another, set {option('sheet')}."
        )
    layout = layouts[name]
    rows = _rows(sheets[name], len(layout.names), source)
    below = (row for row in rows if row[0] > layout.header_line)
    yield from read_rows(below, layout, source, "row")


def _cost(archive: ZipFile, source: Source) -> int:
    """The most that openpyxl will hold. Refuses a row or a string that is over the limit."""
    kept = longest = 0
    for info in archive.infolist():
        if not info.filename.endswith((".xml", ".rels")) or "pivotCache" in info.filename:
            continue
        run = 0
        for chunk in read_member(archive, info.filename, source):
            n_items = len(_ITEM.findall(chunk))
            run = len(chunk) + (0 if n_items else run)
            if "calcChain" not in info.filename:
                source.admit(run - len(chunk), f"in {info.filename}")
                longest = max(longest, run)
            kept += _ITEM_BYTES * n_items + _ROW_STYLE_BYTES * len(_ROW_STYLE.findall(chunk))
            if "sharedStrings" in info.filename:
                kept += len(chunk) * (1 if chunk.isascii() else 2)
    return kept + MAX_COPIES * longest


@contextmanager
def _opening(source: Source) -> Iterator[None]:
    with source.parsing("it is damaged, or is not an Excel workbook"), warnings.catch_warnings():
        # It warns of styles and extensions that it would lose when saving.
        warnings.simplefilter("ignore")
        yield


def _layout(sheet: Any, source: Source) -> TableLayout:
    first = islice(_rows(sheet, 0, source), SAMPLE_ROWS)
    rows = [(number, [cell[:_LOOKED_AT] for cell in cells]) for number, cells in first]
    width = max((len(cells) for _, cells in rows), default=0)
    sample: list[Row] = [(n, cells + [""] * (width - len(cells))) for n, cells in rows]
    return choose_layout([(_CELLS, sample)], source)


def _rows(sheet: Any, width: int, source: Source) -> Iterator[tuple[int, list[str]]]:
    """The rows that aren't empty, as text, each at least `width` wide."""
    # Some writers state a wrong size, and openpyxl would leave out what lies beyond it.
    sheet.reset_dimensions()
    rows = sheet.iter_rows(values_only=True)
    for number in range(1, _MAX_ROWS + 2):
        with _opening(source):
            values = next(rows, None)
        if values is None:
            return
        cells = list(map(_text, values))
        while cells and not cells[-1].strip():
            cells.pop()
        if cells:
            yield number, cells + [""] * (width - len(cells))
    raise source.damaged("it has more rows than a sheet can have")


def _text(value: Any) -> str:
    if isinstance(value, str):
        # Excel spells control characters like _x000D_.
        value = re.sub("_x(00[0-9A-F]{2})_", lambda code: chr(int(code[1], 16)), value)
        return value.replace("\r\n", "\n").replace("\r", "\n")
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else str(value)
