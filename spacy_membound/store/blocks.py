"""Tokens on disk: blocks that one positioned read turns back into attributes.

A token is two bytes. Below `COMMON_WORDS` it numbers a word in the store's one resident
table; from there on, a rare word that the block carries itself. A block is:

    CRC-32 of the rest | number of rare words | their rows | tokens | a bit per space | their text
"""

import struct
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy
from numpy.typing import NDArray

from ..tokens.arrays import ArrayTokens
from ..tokens.document import Tokens
from ..tokens.words import WIDTH, Rows, WordTable, select, word_keys, word_lengths

BLOCK_TOKENS = 4096
COMMON_WORDS = (1 << 16) - BLOCK_TOKENS
# Past this many, a word must come up twice to be called common.
_FREE_PLACES = 16_384
_LONGEST_COMMON = 64
_SEEN_SLOTS = 1 << 21

_NUMBER = struct.Struct("<I")
_ROW_BYTES = 8 * WIDTH


class BlockEncoder:
    """Turns tokens into blocks, and fills `common` as it goes."""

    def __init__(self) -> None:
        self.common = WordTable()
        self._ids: dict[int, int] = {}
        self._seen = numpy.full(_SEEN_SLOTS, False)
        self._count = 0

    def encode(self, tokens: ArrayTokens, sizes: Sequence[int]) -> Iterator[bytes]:
        """A block for each run of `sizes` tokens. `tokens` must be compact."""
        table = tokens.table
        codes = self._common_ids(tokens)[tokens.ids]
        rare = numpy.flatnonzero(codes < 0)
        stops = numpy.cumsum(sizes, dtype=numpy.int64)
        blocks = numpy.searchsorted(stops, rare, side="right")
        pairs, places = numpy.unique((blocks << 32) | tokens.ids[rare], return_inverse=True)
        firsts = numpy.searchsorted(pairs >> 32, numpy.arange(len(sizes) + 1))
        codes[rare] = COMMON_WORDS + places - firsts[blocks]

        words = pairs & 0xFFFFFFFF
        rows, texts = table.rows[words].tobytes(), table.spell(words)
        data = codes.astype(numpy.uint16).tobytes()
        for size, stop, low, high in zip(
            sizes, stops.tolist(), firsts.tolist(), firsts[1:].tolist()
        ):
            start = stop - size
            body = b"".join(
                (
                    _NUMBER.pack(high - low),
                    rows[low * _ROW_BYTES : high * _ROW_BYTES],
                    data[2 * start : 2 * stop],
                    numpy.packbits(tokens.spaces[start:stop]).tobytes(),
                    "".join(texts[low:high]).encode(),
                )
            )
            yield _NUMBER.pack(zlib.crc32(body, self._count)) + body
            self._count += 1

    def _common_ids(self, tokens: ArrayTokens) -> NDArray[numpy.int32]:
        """Each word's id among the common words, or -1."""
        table = tokens.table
        keys = word_keys(table.rows)
        ids = numpy.array([self._ids.get(key, -1) for key in keys.tolist()], dtype=numpy.int32)
        start = len(self.common)
        if start == COMMON_WORDS:
            return ids
        new = numpy.flatnonzero((ids < 0) & (word_lengths(table.rows) <= _LONGEST_COMMON))
        if start >= _FREE_PLACES:
            slots = keys[new] % numpy.uint64(_SEEN_SLOTS)
            again = self._seen[slots] | (numpy.bincount(tokens.ids, minlength=len(table))[new] > 1)
            self._seen[slots] = True
            new = new[again]
        new = new[: COMMON_WORDS - start]
        ids[new] = numpy.arange(start, start + len(new))
        self._ids.update(zip(keys[new].tolist(), ids[new].tolist()))
        self.common.extend(table.rows[new], table.spell(new))
        return ids


class PackedWords:
    """Words as two buffers, a third of the size of a `WordTable`."""

    def __init__(self, rows: Rows, text: str) -> None:
        self.rows = rows
        self.text = text
        self.lengths = word_lengths(rows).astype(numpy.uint32)
        self.stops = numpy.cumsum(self.lengths, dtype=numpy.int64)

    def spell(self, ids: NDArray[Any]) -> list[str]:
        stops, text = self.stops[ids], self.text
        return [text[a:b] for a, b in zip((stops - self.lengths[ids]).tolist(), stops.tolist())]


def is_intact(data: bytes, number: int) -> bool:
    """Whether `data` is the store's block of that number. The number starts the checksum."""
    return data[:4] == _NUMBER.pack(zlib.crc32(memoryview(data)[4:], number))


class Block:
    """The `Tokens` of an intact block."""

    __slots__ = ("data", "size", "common", "n_rare", "codes")

    def __init__(self, data: bytes, size: int, common: PackedWords) -> None:
        self.data = data
        self.size = size
        self.common = common
        (self.n_rare,) = _NUMBER.unpack_from(data, 4)
        self.codes = numpy.frombuffer(data, numpy.uint16, size, 8 + self.n_rare * _ROW_BYTES)

    def __len__(self) -> int:
        return self.size

    def read(self, attrs: Sequence[int], start: int, stop: int) -> Rows:
        codes = self.codes[start:stop]
        rows = self.common.rows.take(codes, axis=0, mode="clip")
        if self.n_rare:
            rare = (codes >= COMMON_WORDS).nonzero()[0]
            rows[rare] = self._rare_rows().take(codes.take(rare) - COMMON_WORDS, axis=0)
        return select(rows, attrs, lambda: self._spaces()[start:stop])

    def words(self, start: int, stop: int) -> list[str]:
        codes = self.codes[start:stop]
        rare = numpy.flatnonzero(codes >= COMMON_WORDS)
        words = self.common.spell(numpy.where(codes >= COMMON_WORDS, 0, codes))
        if len(rare):
            text = self.data[self._spaces_offset() + (self.size + 7) // 8 :].decode()
            spelled = PackedWords(self._rare_rows(), text).spell(codes[rare] - COMMON_WORDS)
            for i, word in zip(rare.tolist(), spelled):
                words[i] = word
        return words

    def _rare_rows(self) -> Rows:
        return numpy.ndarray((self.n_rare, WIDTH), numpy.uint64, self.data, 8)

    def _spaces_offset(self) -> int:
        return 8 + self.n_rare * _ROW_BYTES + 2 * self.size

    def _spaces(self) -> NDArray[numpy.uint8]:
        bits = numpy.frombuffer(self.data, numpy.uint8, (self.size + 7) // 8, self._spaces_offset())
        return numpy.unpackbits(bits, count=self.size)


def read_together(docs: Sequence[Tokens], attrs: Sequence[int]) -> Rows:
    """Each document's `read`, whole and end to end. Blocks of one store are decoded at once,
    since a short one takes longer to ask for than to decode."""
    blocks = [doc for doc in docs if isinstance(doc, Block)]
    if len(blocks) < max(len(docs), 2) or any(b.common is not blocks[0].common for b in blocks):
        return numpy.concatenate([doc.read(attrs, 0, len(doc)) for doc in docs])
    codes = numpy.concatenate([block.codes for block in blocks])
    rows = blocks[0].common.rows.take(codes, axis=0, mode="clip")
    rare = (codes >= COMMON_WORDS).nonzero()[0]
    if len(rare):
        table = b"".join([block.data[8 : 8 + block.n_rare * _ROW_BYTES] for block in blocks])
        owners = numpy.cumsum([block.size for block in blocks]).searchsorted(rare, side="right")
        places = numpy.cumsum([0, *(block.n_rare for block in blocks)]).take(owners)
        places += codes.take(rare) - COMMON_WORDS
        rows[rare] = numpy.frombuffer(table, numpy.uint64).reshape(-1, WIDTH).take(places, axis=0)
    return select(rows, attrs, lambda: numpy.concatenate([block._spaces() for block in blocks]))
