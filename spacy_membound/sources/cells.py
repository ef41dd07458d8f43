"""Cut the lines of a CSV or TSV file into rows of cells.

The csv module would do, but its size limit is global to the process, it holds four bytes for
each character of a cell, and it reads misplaced quotes without a word.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from .encoding import decode
from .faults import BadRecord
from .source import Source

Lines = Iterator[tuple[int, bytes]]
Row = tuple[int, list[str] | BadRecord]

MAX_COLUMNS = 100_000
_OPENING = re.compile(rb' *"')
_SPACES = re.compile(rb" *")
_UNCLOSED = "Look there for a quote that is never closed."


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    # Many TSV files are written with no quoting at all: their quotes are just text.
    quoting: bool = True


def split_rows(lines: Lines, dialect: Dialect, source: Source) -> Iterator[Row]:
    """Each row's first line, and its cells or what is wrong with it. Blank rows are left out."""
    delimiter = dialect.delimiter.encode("utf8")
    for number, line in lines:
        try:
            if dialect.quoting and b'"' in line:
                cells = _quoted_row(number, line, lines, delimiter, source)
            else:
                cells = decode(line).split(dialect.delimiter, MAX_COLUMNS)
            if len(cells) > MAX_COLUMNS:
                raise source.error(number, f"a row has more than {MAX_COLUMNS:,} cells.")
        except BadRecord as bad:
            yield number, bad
            continue
        # Ctrl-Z ends the files of some old Windows programs.
        if any(cell and not cell.isspace() for cell in cells) and line != b"\x1a":
            yield number, cells


def _quoted_row(
    first: int, line: bytes, lines: Lines, delimiter: bytes, source: Source
) -> list[str]:
    cells: list[bytes | bytearray] = []
    number, size, start = first, len(line), 0
    while len(cells) <= MAX_COLUMNS:
        opening = None if line.startswith(delimiter, start) else _OPENING.match(line, start)
        if opening:
            opened_on, inside, cell = number, opening.end(), bytearray()
            while (end := _closing_quote(line, inside)) < 0:
                cell += line[inside:] + b"\n"
                following = next(lines, None)
                if following is None:
                    raise source.error(opened_on, "the file ends inside a quoted cell.", _UNCLOSED)
                (number, line), inside = following, 0
                size += len(line) + 1
                if size > source.max_record_bytes:
                    raise source.too_large(f"line {opened_on}", _UNCLOSED)
            cell += line[inside:end]
            end += 1
            if delimiter != b" " and (spaces := _SPACES.match(line, end)):
                end = spaces.end()
            if end == len(line) or line.startswith(delimiter, end):
                cells.append(cell.replace(b'""', b'"') if b'"' in cell else cell)
            elif delimiter == b"\t" and number == opened_on:
                opening = None  # "Hello," she said: an unquoted cell that starts with a quote
            else:
                raise _stray_quote(first, number)
        if not opening:
            end = line.find(delimiter, start)
            end = len(line) if end < 0 else end
            cells.append(line[start:end])
        if end == len(line):
            break
        start = end + len(delimiter)
    return [decode(cell) for cell in cells]


def _closing_quote(line: bytes, start: int) -> int:
    end = line.find(b'"', start)
    while end >= 0 and line.startswith(b'""', end):
        end = line.find(b'"', end + 2)
    return end


def _stray_quote(first: int, last: int) -> BadRecord:
    span = f", in a row that takes in every line up to {last}" if last > first else ""
    return BadRecord(
        "stray quote",
        f"a quoted cell is followed by more text{span}.",
        'Close every quoted cell, and write each quote inside one twice ("").',
    )
