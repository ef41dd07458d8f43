"""CSV and TSV files."""

from collections.abc import Iterator
from itertools import chain, dropwhile

from ..units import MiB, count
from .cells import Row, split_rows
from .columns import Columns, find_columns
from .faults import BadRecord, Fault, option, show
from .layout import SAMPLE_ROWS, TableLayout, find_layout
from .record import Record
from .rows import RowReader
from .source import Source, peek, split_lines

_NO_HEADER = (
    f"If the columns aren't told apart, set {option('delimiter')}. "
    'If there is no header, give the fields as numbers, such as "#1".'
)


def peek_layout(chunks: Iterator[bytes], source: Source) -> tuple[TableLayout, Iterator[bytes]]:
    """The layout of a table, and all of its chunks."""
    head, chunks = peek(chunks, lambda head: head.count(b"\n") > SAMPLE_ROWS)
    return find_layout(head, source), chunks


def read_table(
    chunks: Iterator[bytes], layout: TableLayout, source: Source
) -> Iterator[Record | Fault]:
    lines = dropwhile(lambda line: line[0] <= layout.header_line, split_lines(chunks, source))
    rows = split_rows(lines, layout.dialect, source)
    sample = _take_sample(rows)
    if not sample and (layout.recognised or not layout.header_line):
        return
    names = layout.names
    columns = _find_columns(layout, sample, source)
    if layout.n_titles:
        source.note(f"{count(layout.n_titles, 'row')} above the header left out.")
    # Spreadsheets pad the header, the rows or both with empty cells.
    n_named = max(i + 1 for i, name in enumerate(names) if name)
    widths = {n_named, len(names), *[len(c) for _, c in sample[:1] if isinstance(c, list)]}
    used = {name: names.index(name) for name in columns.used}
    reader = RowReader(source, "line")
    for number, cells in chain(sample, rows):
        try:
            if isinstance(cells, BadRecord):
                raise cells
            if len(cells) != n_named and (
                len(cells) < n_named or len(cells) not in widths or "".join(cells[n_named:]).strip()
            ):
                raise _ragged(len(cells), n_named, layout)
            if layout.padded:
                cells[1:] = [cell.removeprefix(" ") for cell in cells[1:]]
            row = {name: cells[index] for name, index in used.items()}
            if (
                n_named > 1
                and row[columns.text].endswith(columns.text)
                and _is_header(cells, names)
            ):
                source.faults.tallies["Repeated header rows left out"] += 1
            elif record := reader.record(row, columns, number):
                yield record
        except BadRecord as bad:
            yield bad.at(f"{source.name}, line {number}")


def _take_sample(rows: Iterator[Row]) -> list[Row]:
    sample = []
    size = 0
    for row in rows:
        sample.append(row)
        size += sum(len(cell) + 8 for cell in row[1]) if isinstance(row[1], list) else 0
        if len(sample) >= SAMPLE_ROWS // 5 or size > MiB:
            break
    return sample


def _find_columns(layout: TableLayout, sample: list[Row], source: Source) -> Columns:
    rows = [dict(zip(layout.names, cells)) for _, cells in sample if isinstance(cells, list)]
    try:
        return find_columns(layout.names, rows, source.options, source.labelled)
    except BadRecord as bad:
        place = f"{source.name}, line {max(layout.header_line, 1)}"
        raise bad.fatal(place, "" if layout.recognised else _NO_HEADER) from None


def _is_header(cells: list[str], names: list[str]) -> bool:
    return all(cell.lstrip("\ufeff").strip() == name for cell, name in zip(cells, names))


def _ragged(n_cells: int, n_columns: int, layout: TableLayout) -> BadRecord:
    return BadRecord(
        "wrong number of cells",
        f"{count(n_cells, 'cell')}, but the table has {count(n_columns, 'column')}.",
        f"Put quotes around a cell that holds {show(layout.dialect.delimiter)} or a line break. "
        f"If that is not the delimiter, set {option('delimiter')}.",
    )
