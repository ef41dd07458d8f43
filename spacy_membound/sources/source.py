"""One file being read: its bytes, in small chunks, and what every format needs to know."""

import os
import sys
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, Any

from ..errors import DataError
from ..units import KiB, MiB, format_bytes
from .faults import Faults
from .files import STDIN
from .record import ReadOptions

CHUNK = 64 * KiB
GZIP = 16 + zlib.MAX_WBITS


def printable(path: str | Path) -> str:
    """A path as text that can be printed and stored, even if its bytes aren't UTF-8."""
    return os.fsencode(path).decode("utf8", "backslashreplace")


@dataclass
class Source:
    path: Path
    options: ReadOptions
    labelled: bool
    faults: Faults
    max_record_bytes: int
    scratch_dir: Path | None
    # How far into the file the records yielded so far reach.
    position: int = 0

    def __post_init__(self) -> None:
        self.is_stdin = str(self.path) == STDIN
        self.name = "standard input" if self.is_stdin else printable(self.path)

    def chunks(self) -> Generator[bytes, None, None]:
        """The file's bytes, none read before it is asked for."""
        file: Any
        with nullcontext(sys.stdin.buffer) if self.is_stdin else self.path.open("rb") as file:
            while chunk := file.read1(CHUNK):
                self.position += len(chunk)
                yield chunk

    def inflate(self, chunks: Iterable[bytes], wbits: int) -> Iterator[bytes]:
        """Decompress zlib or gzip streams, however far a chunk expands."""
        stream = zlib.decompressobj(wbits)
        try:
            for chunk in chunks:
                while chunk := (chunk.lstrip(b"\0") if stream.eof else chunk):
                    if stream.eof:
                        stream = zlib.decompressobj(wbits)
                    if data := stream.decompress(chunk, 4 * CHUNK):
                        yield data
                    chunk = stream.unused_data if stream.eof else stream.unconsumed_tail
            if data := stream.flush():
                yield data
        except zlib.error as error:
            raise self.damaged("its compressed data is corrupt") from error
        if not stream.eof:
            raise self.damaged("it is cut off")

    def scratch(self) -> IO[bytes]:
        """A nameless file, which stays in memory while it is small."""
        if self.scratch_dir is None:
            return SpooledTemporaryFile(MiB)
        self.scratch_dir.mkdir(parents=True, exist_ok=True)
        return SpooledTemporaryFile(MiB, dir=str(self.scratch_dir))

    def note(self, text: str) -> None:
        """What is true of many files in a folder is said of the first, and counted."""
        if any(note.endswith(f": {text}") for note in self.faults.notes):
            self.faults.tallies[
                f"More files like that ({text.partition('. ')[0].rstrip('.')})"
            ] += 1
        else:
            self.faults.note(f"{self.name}: {text}")

    def error(self, line: int, problem: str, remedy: str = "") -> DataError:
        return DataError(f"{self.name}, line {line}: {problem}", remedy)

    def damaged(self, reason: str) -> DataError:
        return DataError(
            f"{self.name} can't be read: {reason}.", "Copy, download or export the file again."
        )

    def too_large(self, place: str, hint: str = "") -> DataError:
        return DataError(
            f"{self.name}, {place}: a record is larger than the limit of "
            f"{format_bytes(self.max_record_bytes)}.",
            f"{hint} If the document is really that long, split it.".strip(),
        )


def peek(chunks: Iterator[bytes], enough: Callable[[bytes], Any]) -> tuple[bytes, Iterator[bytes]]:
    """The start of a stream, once it is `enough` or a few chunks long, and the whole stream."""
    head = b""
    for chunk in chunks:
        head += chunk
        if len(head) >= 4 * CHUNK or enough(head):
            break
    return head, chain([head], chunks)


def split_lines(chunks: Iterable[bytes], source: Source) -> Iterator[tuple[int, bytes]]:
    """Each line's number, from 1, and its bytes without the line feed."""
    limit = source.max_record_bytes
    number = 1
    parts: list[bytes] = []
    size = 0
    for chunk in chunks:
        *lines, rest = chunk.split(b"\n")
        if lines and parts:
            lines[0] = b"".join([*parts, lines[0]])
            parts, size = [], 0
        for line in lines:
            if len(line) > limit:
                raise source.too_large(f"line {number}")
            yield number, line
            number += 1
        parts.append(rest)
        size += len(rest)
        if size > limit:
            raise source.too_large(f"line {number}")
    if size:
        line = b"".join(parts)
        parts.clear()
        yield number, line
