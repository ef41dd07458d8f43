"""Cut a JSON array, or values that follow one another, into values, without parsing it whole."""

import re
from collections.abc import Iterator

from .faults import show
from .source import Source

MAX_DEPTH = 100
_NOT_SPACE = re.compile(rb"\S")
_STRUCTURE = re.compile(rb'["\[\]{}]')
_SCALAR_END = re.compile(rb"[\s,\]]")
_QUOTE, _BACKSLASH = b'"\\'


def split_values(chunks: Iterator[bytes], source: Source) -> Iterator[tuple[int, bytearray]]:
    """The line and the bytes of each item of a top-level array, or of each top-level value."""
    scanner = _Scanner(chunks, source)
    while mark := scanner.next_mark():
        if mark != b"[":
            yield scanner.line, scanner.take_value()
            continue
        scanner.take(1)
        while (mark := scanner.next_mark()) != b"]":
            if not mark:
                raise source.error(scanner.line, "the array never ends: the file is cut off.")
            yield scanner.line, scanner.take_value()
            mark = scanner.next_mark()
            if mark == b",":
                scanner.take(1)
            elif mark not in (b"]", b""):
                found = show(scanner.buffer[:20].decode("utf8", "replace"))
                raise source.error(scanner.line, f"expected a comma or ], but found {found}.")
        scanner.take(1)


class _Scanner:
    """`buffer` always starts at the first byte not yet taken, which is on `line`."""

    def __init__(self, chunks: Iterator[bytes], source: Source) -> None:
        self.chunks = chunks
        self.source = source
        self.buffer = bytearray()
        self.line = 1

    def take(self, size: int) -> bytearray:
        data = self.buffer[:size]
        del self.buffer[:size]
        self.line += data.count(b"\n")
        return data

    def next_mark(self) -> bytes:
        """Skip white space, and show the next byte. Empty at the end of the file."""
        while not (match := _NOT_SPACE.search(self.buffer)):
            self.take(len(self.buffer))
            self.buffer += next(self.chunks, b"")
            if not self.buffer:
                return b""
        self.take(match.start())
        return bytes(self.buffer[:1])

    def take_value(self) -> bytearray:
        if self.buffer[0] not in b'"[{':
            return self.take(self._find(_SCALAR_END, 1))
        depth = end = 0
        while depth or not end:
            end = self._find(_STRUCTURE, end) + 1
            byte = self.buffer[end - 1]
            if byte == _QUOTE:
                end = self._string_end(end)
            else:
                depth += 1 if byte in b"[{" else -1
                if depth > MAX_DEPTH:
                    problem = f"a record is nested more than {MAX_DEPTH} levels deep."
                    raise self.source.error(self.line, problem)
        if end > self.source.max_record_bytes:
            raise self.source.too_large(f"line {self.line}")
        return self.take(end)

    def _string_end(self, start: int) -> int:
        while True:
            quote = self.buffer.find(_QUOTE, start)
            if quote < 0:
                start = len(self.buffer)
                self._fill()
                continue
            escapes = 0
            while self.buffer[quote - escapes - 1] == _BACKSLASH:
                escapes += 1
            start = quote + 1
            if escapes % 2 == 0:
                return start

    def _find(self, pattern: re.Pattern[bytes], start: int) -> int:
        while not (match := pattern.search(self.buffer, start)):
            start = len(self.buffer)
            self._fill()
        return match.start()

    def _fill(self) -> None:
        hint = "Look there for a quote or a bracket that is never closed."
        if len(self.buffer) > self.source.max_record_bytes:
            hint += " Records must be the items of one top-level array, or one to a line."
            raise self.source.too_large(f"line {self.line}", hint)
        chunk = next(self.chunks, b"")
        if not chunk:
            raise self.source.error(self.line, "the file ends inside this record.", hint)
        self.buffer += chunk
