"""Turn a text file in any encoding, with any line ending, into UTF-8 with line feeds.

The parsers work on those bytes: a size limit then means the same for every language, and a
bad byte spoils one record, not the file.
"""

import codecs
import re
from collections.abc import Iterable
from itertools import chain

from charset_normalizer import from_bytes
from charset_normalizer.utils import identify_sig_or_bom

from .faults import BadRecord, option
from .source import LARGE, Chunks, Source, peek

REMEDY = f'Name the encoding with {option("encoding")}, such as "cp1252", or save as UTF-8.'
_MARKED = ("utf_8", "utf_16", "utf_32")
_WIDE = ["utf_16_le", "utf_16_be"]
# Real text has a stray one now and then; a crash leaves whole blocks.
_MAX_NULS = 16
# Windows-1252 decodes almost anything, so UTF-8's accents, quotes and emoji must be looked for.
_UTF8_IN_TEXT = re.compile(
    rb"\xc3[\xa1-\xaa\xac-\xba\xbc]|\xe2\x80[\x90-\xa6]|\xf0\x9f[\x80-\xbf]{2}"
)
_TWO_BYTES = re.compile(rb"[\xc4-\xef]|\\u(?!00)")
_FOUR_BYTES = re.compile(rb"[\xf0-\xf4]|\\u[dD][89abAB]")


def to_utf8(chunks: Chunks, source: Source) -> Chunks:
    """UTF-8 without a byte-order mark, each line ending a line feed. Use `decode` on the parts:
    bad bytes in a UTF-8 file are passed on."""
    head, chunks = peek(chunks, lambda head: len(head) >= 8)
    marked, _ = identify_sig_or_bom(head)
    if marked == "utf_8":
        chunks = chain([next(chunks).removeprefix(codecs.BOM_UTF8)], chunks)
    encoding = marked if marked in _MARKED else source.options.encoding
    if encoding is None and head[:64].count(0) > len(head[:64]) // 4:
        encoding = _guess(head[: min(len(head), 4096) // 2 * 2], _WIDE, source)
    if encoding is None:
        chunks = _undeclared(chunks, source)
    elif codecs.lookup(encoding).name not in ("utf-8", "utf-8-sig"):
        chunks = _transcode(chunks, encoding, source)
    return _line_feeds(chunks)


def decode(data: bytes | bytearray) -> str:
    if 0 in data and data.count(0) > _MAX_NULS:
        raise BadRecord("encoding", "it holds many NUL bytes, so it is binary or damaged.", REMEDY)
    try:
        return data.decode("utf8")
    except UnicodeDecodeError as error:
        problem = f"the byte 0x{data[error.start]:02X} is not valid UTF-8."
        raise BadRecord("encoding", problem, REMEDY) from None


def decoding_bytes(data: bytes | bytearray) -> int:
    """The memory that decoding takes. One emoji makes each character of a string four bytes,
    and Python builds the narrower string first. Small data counts as free."""
    if len(data) <= LARGE:
        return 0
    if data.isascii() and b"\\u" not in data:
        return len(data)
    return len(data) * (6 if _FOUR_BYTES.search(data) else 3 if _TWO_BYTES.search(data) else 2)


def _guess(sample: bytes, encodings: list[str], source: Source) -> str | None:
    match = from_bytes(sample, cp_isolation=encodings, preemptive_behaviour=False).best()
    if match is None:
        return None
    name = match.encoding.upper().replace("CP", "Windows-").replace("_", "-")
    source.note(f"not UTF-8, so read as {name}. If not, set {option('encoding')}.")
    return match.encoding


def _undeclared(chunks: Chunks, source: Source) -> Chunks:
    """ASCII fits every encoding, so the choice waits for the first other byte, however late."""
    line = 1
    for chunk in chunks:
        if chunk.isascii():
            line += chunk.count(b"\n")
            yield chunk
            continue
        head, rest = peek(chain([chunk], chunks), lambda head: head[-1] < 0x80)
        n_ascii = len(head.decode("ascii", "ignore"))
        if 2 * len(head.decode("utf8", "ignore").encode()) >= len(head) + n_ascii:
            yield from rest
            return
        lines = head.split(b"\n")
        if not _guess(b"\n".join(x for x in lines if not x.isascii()), ["cp1252"], source):
            line += [x.isascii() for x in lines].index(False)
            raise source.error(line, "the text is neither UTF-8 nor Windows-1252.", REMEDY)
        yield from _transcode(rest, "cp1252", source, line, guessed=True)


def _transcode(
    chunks: Chunks, encoding: str, source: Source, line: int = 1, *, guessed: bool = False
) -> Chunks:
    decoder = codecs.getincrementaldecoder(encoding)()
    try:
        for chunk in chunks:
            if guessed and (match := _UTF8_IN_TEXT.search(chunk)):
                line += chunk.count(b"\n", 0, match.start())
                raise source.error(line, "this line is UTF-8, but others are not.", REMEDY)
            text = decoder.decode(chunk)
            line += text.count("\n")
            yield text.encode("utf8")
        yield decoder.decode(b"", final=True).encode("utf8")
    except UnicodeError as error:
        if isinstance(error, UnicodeDecodeError):
            line += error.object[: error.start].count(b"\n")
        raise source.error(line, f"not valid {encoding}, or cut off.", REMEDY) from error


def _line_feeds(chunks: Iterable[bytes]) -> Chunks:
    after_return = False
    for chunk in filter(None, chunks):
        rest = chunk.removeprefix(b"\n") if after_return else chunk
        after_return = chunk.endswith(b"\r")
        if b"\r" in rest:
            rest = rest.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        if rest:
            yield rest
