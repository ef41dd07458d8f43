"""Turn a text file in any encoding, with any line ending, into UTF-8 with line feeds.

The parsers work on those bytes: a size limit then means the same for every language, and a
bad byte spoils one record, not the file.
"""

import codecs
import re
from collections.abc import Iterable, Iterator

from ..errors import DataError
from .faults import BadRecord, option
from .source import CHUNK, Source, peek

_REMEDY = f'Name the encoding with {option("encoding")}, such as "cp1252", or save as UTF-8.'
# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
# Real text has a stray one now and then; a crash leaves whole blocks.
_MAX_NULS = 16
_HIGH = bytes(range(0x80, 0x100))
# Several accented letters in a row, or a symbol inside a word: some other code page.
_LETTER_RUN = re.compile(rb"[\x81-\x90\x98-\x9f\xa1-\xff]{4,}")
_IN_WORD = re.compile(
    rb"[a-z][\x80\x82\x84\x86-\x8c\x8e\x9f\xa1-\xa5\xb1\xb3\xb6\xb9\xbc-\xbf][a-z]"
)
_UTF8_IN_TEXT = re.compile(
    rb"\xc3[\xa1-\xaa\xac-\xba\xbc]|\xe2\x80[\x90-\xa6]|\xf0\x9f[\x80-\xbf]{2}"
)


def to_utf8(chunks: Iterator[bytes], source: Source) -> Iterator[bytes]:
    """UTF-8 without a byte-order mark, each line ending a line feed. Use `decode` on the parts:
    bad bytes in a UTF-8 file are passed on."""
    head, chunks = peek(chunks, lambda head: len(head) >= 8)
    marked = next((name for mark, name in _MARKS.items() if head.startswith(mark)), None)
    encoding = marked or source.options.encoding or _unmarked_utf16(head)
    if head.startswith(codecs.BOM_UTF8):
        chunks = _drop_mark(chunks)
    if encoding is None:
        chunks = _utf8_or_windows(chunks, source)
    elif codecs.lookup(encoding).name not in ("utf-8", "utf-8-sig"):
        chunks = _transcode(chunks, encoding, source)
    return _line_feeds(chunks)


def decode(data: bytes | bytearray) -> str:
    if 0 in data and data.count(0) > _MAX_NULS:
        raise BadRecord("encoding", "it holds many NUL bytes, so it is binary or damaged.", _REMEDY)
    try:
        return data.decode("utf8")
    except UnicodeDecodeError as error:
        problem = f"the byte 0x{data[error.start]:02X} is not valid UTF-8."
        raise BadRecord("encoding", problem, _REMEDY) from None


def _drop_mark(chunks: Iterator[bytes]) -> Iterator[bytes]:
    yield next(chunks).removeprefix(codecs.BOM_UTF8)
    yield from chunks


def _unmarked_utf16(head: bytes) -> str | None:
    even, odd = head[0:64:2].count(0), head[1:64:2].count(0)
    if max(even, odd) > max(len(head[:64]) // 4, 4 * min(even, odd)):
        return "utf-16-be" if even > odd else "utf-16-le"
    return None


def _transcode(chunks: Iterable[bytes], encoding: str, source: Source) -> Iterator[bytes]:
    decoder = codecs.getincrementaldecoder(encoding)()
    line = 1
    try:
        for chunk in chunks:
            text = decoder.decode(chunk)
            line += text.count("\n")
            yield text.encode("utf8")
        yield decoder.decode(b"", final=True).encode("utf8")
    except UnicodeError as error:
        if isinstance(error, UnicodeDecodeError):
            line += error.object[: error.start].count(b"\n")
        raise source.error(line, f"not valid {encoding}, or cut off.", _REMEDY) from error


def _utf8_or_windows(chunks: Iterator[bytes], source: Source) -> Iterator[bytes]:
    """ASCII is both, so the choice waits for the first other byte, however late it comes."""
    line = 1
    windows = False
    for chunk in chunks:
        if not chunk.isascii():
            if not windows:
                chunk = _whole_characters(chunk, chunks)
                if _mostly_utf8(chunk):
                    yield chunk
                    yield from chunks
                    return
                windows = True
                source.note(
                    f"not UTF-8, so read as Windows-1252. If not, set {option('encoding')}."
                )
            chunk = _from_windows(chunk, line, source)
        line += chunk.count(b"\n")
        yield chunk


def _whole_characters(chunk: bytes, chunks: Iterator[bytes]) -> bytes:
    while chunk[-1] >= 0x80 and len(chunk) < 8 * CHUNK and (more := next(chunks, b"")):
        chunk += more
    return chunk


def _mostly_utf8(chunk: bytes) -> bool:
    n_ascii = len(chunk.translate(None, _HIGH))
    n_valid = len(chunk.decode("utf8", "ignore").encode("utf8"))
    return n_valid - n_ascii >= len(chunk) - n_valid


def _from_windows(chunk: bytes, line: int, source: Source) -> bytes:
    def refuse(offset: int, problem: str) -> DataError:
        return source.error(line + chunk.count(b"\n", 0, offset), problem, _REMEDY)

    neither = "the text is neither UTF-8 nor Windows-1252."
    if match := _UTF8_IN_TEXT.search(chunk):
        raise refuse(match.start(), "this line is UTF-8, but others in the file are not.")
    n_high = len(chunk) - len(chunk.translate(None, _HIGH))
    for pattern, share in ((_LETTER_RUN, 0.3), (_IN_WORD, 0.2)):
        matches = list(pattern.finditer(chunk))
        if sum(len(match[0]) for match in matches) > share * n_high:
            raise refuse(matches[0].start(), neither)
    try:
        return chunk.decode("cp1252").encode("utf8")
    except UnicodeDecodeError as error:
        raise refuse(error.start, neither) from error


def _line_feeds(chunks: Iterable[bytes]) -> Iterator[bytes]:
    after_return = False
    for chunk in filter(None, chunks):
        rest = chunk.removeprefix(b"\n") if after_return else chunk
        after_return = chunk.endswith(b"\r")
        if b"\r" in rest:
            rest = rest.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        if rest:
            yield rest
