"""Find a file's format, from its first bytes and its name, and hand it to that format's reader."""

from collections.abc import Iterator

from .docbin import read_docbin
from .encoding import to_utf8
from .faults import Fault
from .files import format_of
from .json_records import read_json
from .record import Record
from .source import GZIP, Source, peek


def read_file(chunks: Iterator[bytes], source: Source, root) -> Iterator[Record | Fault]:
    head, chunks = peek(chunks, lambda head: len(head) >= 8)
    if head.startswith(b"\x1f\x8b"):
        chunks = source.inflate(chunks, GZIP)
    if format_of(source.path) == "spacy":
        return read_docbin(chunks, source)
    return read_json(to_utf8(chunks, source), source)
