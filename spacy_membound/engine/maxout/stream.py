"""Lays documents end to end, as stock's encoder does, and cuts that stream into tiles."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy
from numpy.typing import NDArray

from ...tokens.batch import TokenBatch
from ...tokens.documents import Documents
from ..tiles import Tile

# Floats in a cache line. Tiles are padded so that every row, and every half of one, starts on one.
LANES = 16
# Columns that are read at once. Reading takes many small calls, which would hold up other threads.
READ_COLUMNS = 1 << 13


@dataclass
class HaloTile(Tile):
    """A core of the stream, which the pools see, with a halo on each side. The further arrays
    have an entry for each column."""

    # A token's document in the stream, and its position in that document.
    owners: NDArray
    positions: NDArray
    is_token: NDArray
    # The columns that are tokens.
    tokens: TokenBatch


class _Core(NamedTuple):
    start: int
    stop: int
    docs: slice


class Stream:
    """Non-empty documents, with `halo` columns of padding between neighbours and endless
    padding at both ends."""

    def __init__(self, documents: Documents, *, halo: int, tile_size: int, even: bool) -> None:
        self.documents, self.lengths, self.halo = documents, documents.lengths, halo
        self.stops = (self.lengths + halo).cumsum() - halo
        self.starts = self.stops - self.lengths
        self.size = int(self.stops[-1])
        self.n_tiles = -(-self.size // tile_size)
        # An even number keeps two cores busy to the end. The rule can't look at the number of
        # threads, since the cuts decide how sums are rounded.
        if even and self.n_tiles % 2 and self.size >= (self.n_tiles + 1) * max(tile_size // 4, 1):
            self.n_tiles += 1
        self.max_width = _width(-(-self.size // self.n_tiles), halo)

    def tiles(self, attrs: Sequence[int], skip: int = 0) -> Iterator[HaloTile]:
        """All but the first `skip`. Each token is in the core of exactly one tile."""
        indices: Sequence[int] = range(self.n_tiles)
        if self.size // self.n_tiles <= self.halo:
            # A core can lie within the padding.
            indices = [i for i in indices if (docs := self._core(i).docs).start < docs.stop]
        step = max(READ_COLUMNS // self.max_width, 1)
        for i in range(skip, len(indices), step):
            yield from self._read(attrs, [self._core(index) for index in indices[i : i + step]])

    def _read(self, attrs: Sequence[int], cores: list[_Core]) -> Iterator[HaloTile]:
        """Consecutive tiles, as slices of one stretch of the stream."""
        halo = self.halo
        first = cores[0].start - halo
        last = cores[-1].start - halo + self.max_width
        places = numpy.arange(first, last)
        # Padding counts as the start of the next document, at negative positions.
        owners = self.starts.searchsorted(places + halo, side="right") - 1
        positions = places - self.starts.take(owners)
        lengths = self.lengths.take(owners)
        positions = numpy.where(positions >= lengths, positions - lengths - halo, positions)
        is_token = (positions >= 0) & (places < self.size)
        docs = self._docs(first, last)
        rows = numpy.arange(docs.start, docs.stop)
        tokens = self.documents.read(attrs, rows, *self._ranges(docs, first, last))
        n_before = numpy.concatenate([[0], is_token.cumsum()])
        for start, stop, docs in cores:
            left, width = start - halo, _width(stop - start, halo)
            own = slice(left - first, left - first + width)
            starts, stops = self._ranges(docs, start, stop)
            core = (docs, starts, stops, self.starts[docs] + starts - left, width)
            part = tokens.part(slice(n_before[own.start], n_before[own.stop]))
            yield HaloTile(*core, owners[own], positions[own], is_token[own], part)

    def _ranges(self, docs: slice, start: int, stop: int) -> tuple[NDArray, NDArray]:
        """Where each document's tokens among these columns start and stop."""
        offsets = self.starts[docs]
        return numpy.maximum(start - offsets, 0), numpy.minimum(stop - offsets, self.lengths[docs])

    def _core(self, index: int) -> _Core:
        start, stop = (i * self.size // self.n_tiles for i in (index, index + 1))
        return _Core(start, stop, self._docs(start, stop))

    def _docs(self, start: int, stop: int) -> slice:
        """Those that have a token among these columns. `searchsorted` would give up the GIL."""
        return slice(bisect_right(self.stops, start), bisect_left(self.starts, stop))


def _width(core: int, halo: int) -> int:
    return -(-(core + 2 * halo) // (2 * LANES)) * 2 * LANES
