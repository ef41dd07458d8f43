"""Find a file's format, from its first bytes and its name, and hand it to that format's reader."""

import re
from collections.abc import Iterator
from pathlib import Path

from ..errors import DataError
from .docbin import read_docbin
from .encoding import to_utf8
from .faults import Fault, option
from .files import format_of
from .json_records import read_json
from .layout import TableLayout
from .parquet import read_parquet
from .plain import read_document, read_lines
from .record import Record
from .source import GZIP, Source, peek
from .table import peek_layout, read_table

_EXPORT = "Export its data as CSV or JSONL, or unpack it."
_UNSUPPORTED = {
    b"PK\x03\x04": "a zip archive or an Excel workbook",
    b"\xd0\xcf\x11\xe0": "an old Excel or Word file",
    b"%PDF-": "a PDF",
    b"BZh91AY": "compressed with bzip2",
    b"\xfd7zXZ": "compressed with xz",
    b"\x28\xb5\x2f\xfd": "compressed with Zstandard",
    b"SQLite format": "an SQLite database",
    b"version https://git-lfs": "a Git LFS pointer to the data",
}
_ZLIB = (b"\x78\x01", b"\x78\x9c", b"\x78\xda")
_JSON = re.compile(rb'\s*(\{\s*["}]|\[\s*(\{|"|\]\s*$))')
_JSON_LINE = re.compile(rb'\A(.*\n){1,3}\{".*\}\n')


def read_file(chunks: Iterator[bytes], source: Source, root: Path) -> Iterator[Record | Fault]:
    """The records of one file. `root` is the path that the user gave."""
    head, chunks = peek(chunks, lambda head: len(head) >= 4)
    compressed = head.startswith(b"\x1f\x8b")
    if compressed:
        head, chunks = peek(source.inflate(chunks, GZIP), lambda head: len(head) >= 4)
    for magic, what in _UNSUPPORTED.items():
        if head.startswith(magic):
            raise DataError(f"{source.name} is {what}, which can't be read.", _EXPORT)
    named = format_of(source.path)
    if named == "spacy" or (named is None and head.startswith(_ZLIB)):
        return read_docbin(chunks, source)
    if named == "parquet" or head.startswith(b"PAR1\x15"):
        seekable = not (compressed or source.is_stdin) and source.path.is_file()
        return read_parquet(None if seekable else chunks, source)
    chunks = to_utf8(chunks, source)
    if named == "json":
        return read_json(chunks, source)
    if named == "txt" and source.path != root:
        return read_document(chunks, source, root)
    head, chunks = peek(chunks, lambda head: len(head.strip()) >= 8)
    if named in (None, "txt") and _JSON.match(head):
        return read_json(chunks, source)
    layout, chunks = peek_layout(chunks, source)
    if named in ("csv", "tsv") or _is_table(layout, source):
        return read_table(chunks, layout, source)
    if named == "txt":
        return read_document(chunks, source, root)
    if _JSON_LINE.search(head):  # JSON Lines with a bad first line, which must be reported
        return read_json(chunks, source)
    source.note(f"read as one document to a line. If it is a table, set {option('text_field')}.")
    return read_lines(chunks, source)


def _is_table(layout: TableLayout, source: Source) -> bool:
    """For input that might also be plain text."""
    options = source.options
    if source.labelled or options.text_field or options.id_field or options.delimiter:
        return True
    if format_of(source.path) == "txt":
        return layout.recognised and layout.regular
    return layout.regular or (layout.recognised and not layout.n_titles)
