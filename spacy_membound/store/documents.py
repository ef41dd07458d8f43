"""A store's tokens: one positioned read for each block, and no other work for each document."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy
from numpy.typing import NDArray

from ..batching import cut
from ..tokens.batch import TokenBatch
from ..tokens.documents import Documents
from ..tokens.ranges import Ints, split_at
from ..tokens.words import WIDTH
from ..units import MiB
from .blocks import PackedWords, are_intact, decode
from .files import Input

# Blocks held at once. Short windows each bring a whole block with them.
_READ_BYTES = 2 * MiB


class StoredDocuments(Documents):
    """The documents of a `blocks` file. `column` loads one of the store's other files."""

    def __init__(
        self, file: Input, lengths: NDArray[Any], column: Callable[[str], NDArray[Any]]
    ) -> None:
        self._file = file
        self._lengths = lengths
        self._first_blocks = column("first_blocks")
        # Where each block starts: in the file, and among all of the store's tokens.
        self._block_starts = column("block_starts")
        self._block_tokens = column("block_tokens")
        rows = numpy.ascontiguousarray(column("common_rows").reshape(WIDTH, -1).T)
        self._common = PackedWords(rows, column("common_text").tobytes().decode())

    def __len__(self) -> int:
        return len(self._lengths)

    def lengths_of(self, docs: Ints) -> Ints:
        return self._lengths.take(docs).astype(numpy.int64)

    def read_ranges(
        self, attrs: Sequence[int], docs: Ints, starts: Ints, stops: Ints
    ) -> TokenBatch:
        firsts = self._block_tokens.take(self._first_blocks.take(docs))
        blocks, lows, lengths = split_at(self._block_tokens, firsts + starts, firsts + stops)
        offsets = self._block_starts.take(blocks)
        n_bytes = self._block_starts.take(blocks + 1) - offsets

        def read(part: slice) -> TokenBatch:
            numbers, sizes = blocks[part], n_bytes[part]
            # Neighbouring windows share their block.
            is_new = numpy.ones(len(numbers), dtype=bool)
            numpy.not_equal(numbers[1:], numbers[:-1], out=is_new[1:])
            data = self._file.read_many(offsets[part][is_new].tolist(), sizes[is_new].tolist())
            if not are_intact(data, numbers[is_new].tolist()):
                raise self._file.report_damage()
            return decode(
                b"".join(data),
                self._common,
                attrs,
                offsets=(sizes * is_new).cumsum() - sizes,
                sizes=self._block_tokens.take(numbers + 1) - self._block_tokens.take(numbers),
                starts=lows[part],
                lengths=lengths[part],
            )

        if n_bytes.sum() > _READ_BYTES:
            return TokenBatch.join(map(read, cut(n_bytes, _READ_BYTES)), stops - starts)
        batch = read(slice(None))
        batch.lengths = stops - starts
        return batch
